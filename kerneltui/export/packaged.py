"""A kernel for a GPU and a range, as a package keeps it: in its own folder, with its verdict."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from pydantic import ValidationError

from kerneltui.compile.nvrtc import Binary, Kernel
from kerneltui.export.blueprint import Blueprint, make_blueprint
from kerneltui.export.cards import sm_counts
from kerneltui.export.destination import Manifest
from kerneltui.export.recompiling import build_differs, sentry_cubin
from kerneltui.export.rendering import encoded, identifier
from kerneltui.export.verified import Verified
from kerneltui.judge.compiler import Compiled
from kerneltui.plan.lower import lower
from kerneltui.plan.parse import parse_plan
from kerneltui.plan.resolve import Lowered
from kerneltui.problem.sharing.sources import used_part
from kerneltui.records.base import Record, digest
from kerneltui.records.card import Card
from kerneltui.records.comparison import compared
from kerneltui.records.errors import UserError
from kerneltui.records.files import decode, read_bytes
from kerneltui.records.measurement import Measurement, Setup, TunedValues
from kerneltui.records.problem import ProblemSource

_FACTS = "kernel.json"
_FILES = ("kernel.cu", "kernel.cubin", "sentry.cubin", _FACTS)


class Facts(Record):
    """What is stored beside a kernel, so that it can be judged again or gain a neighbour."""

    problem: ProblemSource  # only the definitions that it uses
    tuned: TunedValues
    setup: Setup
    measurement: Measurement
    origin: str
    signatures: dict[str, Kernel]
    sm_counts: tuple[int, ...]  # of the cards of its architecture that may run it
    build_differs: bool  # from the one that was judged


@dataclass(frozen=True)
class Packaged:
    """One of a package's kernels."""

    facts: Facts
    source: str
    cubin: bytes
    sentry: bytes  # the cubin that checks its packed weights and tables

    @cached_property
    def verified(self) -> Verified:
        facts = self.facts
        return Verified(
            facts.problem, self.source, facts.tuned, facts.setup, facts.measurement, facts.origin
        )

    @cached_property
    def plan(self) -> Lowered:
        setup = self.facts.setup
        return lower(parse_plan(self.source), self.facts.tuned, setup.problem, setup.card)

    @cached_property
    def blueprint(self) -> Blueprint:
        return make_blueprint(self.plan, Binary(self.cubin, "", self.facts.signatures, (), 0))

    @property
    def title(self) -> str:
        """Its GPU and its range."""
        dynamic = self.facts.setup.problem.dynamic
        limits = (*map(str, dynamic.ranges), *dynamic.bounds) if dynamic else ()
        listed = ["at the listed points"] if dynamic and dynamic.listed_only else []
        return ", ".join((self.facts.setup.card.name, *limits, *listed))

    @property
    def folder(self) -> str:
        """The same for two kernels of which one replaces the other."""
        card, dynamic = self.facts.setup.card, self.facts.setup.problem.dynamic
        words = [card.name.removeprefix("NVIDIA "), f"{card.sm_count}sm"]
        if dynamic:
            words += sorted(map(str, dynamic.ranges))
            listed = map(str, dynamic.timed if dynamic.listed_only else ())
            if limits := [*sorted(dynamic.bounds), *listed]:
                words.append(digest(*limits)[:6])
        return f"kernels/{identifier(' '.join(words)).lower()}"

    @property
    def breadth(self) -> int:
        """How many points its ranges span."""
        return math.prod(size.high - size.low + 1 for size in self.blueprint.dynamic)

    def runs_on(self, card: Card) -> bool:
        is_alike = card.capability == self.facts.setup.card.capability
        return is_alike and card.sm_count in self.facts.sm_counts

    def files(self) -> dict[str, bytes]:
        facts = self.facts.model_dump_json().encode() + b"\n"
        contents = (encoded(self.source), self.cubin, self.sentry, facts)
        return {f"{self.folder}/{name}": data for name, data in zip(_FILES, contents, strict=True)}


def packaged(verified: Verified, compiled: Compiled) -> Packaged:
    setup, binary = verified.setup, compiled.job.build.binary
    measurement = compared(verified.measurement, setup)
    facts = Facts(
        problem=used_part(verified.problem),
        tuned=verified.tuned,
        setup=setup.model_copy(update={"by_card": {}}),  # a pool's ids name its machines
        measurement=measurement.model_copy(update={"card_id": ""}),
        origin=verified.origin,
        signatures=binary.kernels,
        sm_counts=sm_counts(compiled),
        build_differs=build_differs(verified.measurement, compiled),
    )
    return Packaged(facts, verified.source, binary.cubin, sentry_cubin(setup.card.capability))


def stored_kernels(package: Path, manifest: Manifest) -> list[Packaged]:
    """Without any whose folder was deleted."""
    folders = [PurePosixPath(name).parent for name in manifest.files if name.endswith(_FACTS)]
    return [_read(package / folder) for folder in folders if (package / folder / _FACTS).exists()]


def check_unedited(package: Path, manifest: Manifest, kernels: Iterable[Packaged]) -> None:
    for name in (name for kernel in kernels for name in kernel.files()):
        if manifest.is_edited(package, name):
            raise UserError(
                f"{package / name} was edited after it was verified. Undo that, export that kernel "
                "again, or delete its folder."
            )


def _read(folder: Path) -> Packaged:
    source, cubin, sentry, stored = (read_bytes(folder / name) for name in _FILES)
    try:
        facts = Facts.model_validate_json(stored)
    except ValidationError:
        raise UserError(
            f"{folder / _FACTS} is damaged, or a newer kerneltui wrote it. Upgrade, or delete its "
            "folder and export that kernel again."
        ) from None
    return Packaged(facts, decode(source, folder / _FILES[0]), cubin, sentry)
