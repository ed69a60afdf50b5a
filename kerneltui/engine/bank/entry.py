"""A kernel of the bank, with what is known of the problem that it was written for."""

import json
import re

from kerneltui.records.base import Record, digest
from kerneltui.records.graph import Graph, literal
from kerneltui.records.measurement import JUDGE_VERSION, UNSTAMPED, TunedValues
from kerneltui.records.problem import ProblemInfo
from kerneltui.records.search import BANK


class Signature(Record):
    """What a problem computes, and what its plans call things. It holds none of its code."""

    ops: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = ()  # of the inputs
    inputs: tuple[str, ...] = ()
    parameters: tuple[str, ...] = ()
    scalars: tuple[str, ...] = ()  # a tuple such as self.conv.stride is one name
    # The first release stored none of these.
    graph: Graph | None = None
    shapes: dict[str, tuple[int, ...]] = {}
    values: dict[str, str] = {}  # of each scalar, and of each item of a tuple, as Python literals

    @classmethod
    def of(cls, info: ProblemInfo) -> "Signature":
        return cls(
            ops=info.ops,
            dtypes=tuple(tensor.dtype for tensor in info.inputs),
            inputs=tuple(tensor.name for tensor in info.inputs),
            parameters=tuple(tensor.name for tensor in info.parameters),
            scalars=tuple(dict.fromkeys(re.sub(r"(\[\d+\])+$", "", name) for name in info.scalars)),
            graph=info.graph,
            shapes={tensor.name: tensor.shape for tensor in (*info.inputs, *info.parameters)},
            values={name: literal(value) for name, value in info.scalars.items()},
        )


class BankEntry(Record):
    """A kernel that can seed searches of problems like its own."""

    name: str  # PROBLEM/KERNEL
    source: str
    signature: Signature
    author: str  # "bank" if it is bundled, else who wrote it
    tuned: TunedValues = {}
    note: str = ""  # such as where it won, and by how much
    session: str = ""  # the id of the session that it won
    judge_version: int = UNSTAMPED  # of the verdict that `note` reports
    device: str = ""  # where that verdict was given
    # The file or folder that it came from, if it is someone else's. Then every field is their word.
    taken_from: str = ""

    @property
    def is_outdated(self) -> bool:
        return self.judge_version < JUDGE_VERSION

    @property
    def bundled(self) -> bool:
        return self.author == BANK and not self.taken_from

    @property
    def is_chosen(self) -> bool:
        """Whether it is bundled or the user added it, unlike a winner or someone else's kernel."""
        return not (self.session or self.taken_from)

    @property
    def key(self) -> str:
        """The same for copies of one entry, whatever their names."""
        signature = self.signature.model_dump()
        return digest(self.source, json.dumps([self.tuned, signature], sort_keys=True))
