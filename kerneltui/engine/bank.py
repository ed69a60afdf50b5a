"""Known good kernels: those that ship with the product, and the user's own and past winners."""

import functools
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from kerneltui.present.figures import format_percent
from kerneltui.records.base import Record, digest
from kerneltui.records.card import ASSUMED_GPU
from kerneltui.records.errors import UserError
from kerneltui.records.files import write_whole
from kerneltui.records.measurement import (
    JUDGE_VERSION,
    UNSTAMPED,
    Measurement,
    TunedValues,
    Verdict,
)
from kerneltui.records.paths import bundled_kernels, data_dir
from kerneltui.records.problem import ProblemInfo
from kerneltui.records.search import BANK
from kerneltui.store.session import Session

BUNDLED_SIGNATURES = Path(__file__).with_name("bundled_signatures.json")
_PLAN = re.compile(r"/\*\s*plan\b.*?\*/", re.S)
_LONGEST_EXAMPLE = 10_000  # characters
# Ops whose kernels share technique. A convolution is also a matrix product.
_FAMILIES = {
    "product": re.compile(r"mm\b|matmul|linear|conv|attention"),
    "convolution": re.compile(r"conv"),
    "attention": re.compile(r"attention"),
    "pooling": re.compile(r"pool"),
    "reduction": re.compile(r"softmax|norm|sum|mean|var|std|\ba?m(ax|in)\b|argm"),
    "normalisation": re.compile(r"norm|var|std"),
}


class Signature(Record):
    """What a problem computes, and what its plans call things."""

    ops: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = ()  # of the inputs
    inputs: tuple[str, ...] = ()
    parameters: tuple[str, ...] = ()
    scalars: tuple[str, ...] = ()  # a tuple such as self.conv.stride is one name

    @classmethod
    def of(cls, info: ProblemInfo) -> "Signature":
        return cls(
            ops=info.ops,
            dtypes=tuple(tensor.dtype for tensor in info.inputs),
            inputs=tuple(tensor.name for tensor in info.inputs),
            parameters=tuple(tensor.name for tensor in info.parameters),
            scalars=tuple(dict.fromkeys(re.sub(r"(\[\d+\])+$", "", name) for name in info.scalars)),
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

    @property
    def is_outdated(self) -> bool:
        return self.judge_version < JUDGE_VERSION

    @property
    def bundled(self) -> bool:
        return self.author == BANK

    def computes(self, info: ProblemInfo) -> bool:
        """Whether its problem has the same traced ops. Only the judge can say that it is right."""
        ours, theirs = self.signature, Signature.of(info)
        return bool(ours.ops) and (ours.ops, ours.dtypes) == (theirs.ops, theirs.dtypes)

    def seeds(self, info: ProblemInfo) -> bool:
        """Whether it is worth judging there. One that was written for fixed shapes may not be."""
        from kerneltui.engine.tuning import serves_range  # it would delay the first paint

        return self.computes(info) and serves_range(
            self.source_for(info), self.tuned, info, ASSUMED_GPU
        )

    def source_for(self, info: ProblemInfo) -> str:
        """The source, with the plan's names changed by position to those of this problem."""
        names = _name_map(self.signature, Signature.of(info))
        if not names:
            return self.source
        spelled = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
        name = re.compile(rf"(?<![\w.])(?:{spelled})(?!\w)")

        def in_string(string: re.Match[str]) -> str:
            return string[0] if string[1] else name.sub(lambda found: names[found[0]], string[0])

        def in_plan(plan: re.Match[str]) -> str:
            return re.sub(r"""(\bkernel\s*=\s*)?(?:"[^"\n]*"|'[^'\n]*')""", in_string, plan[0])

        return _PLAN.sub(in_plan, self.source, count=1)


def bank_entries() -> list[BankEntry]:
    return [*_bundled_entries(), *(entry for _, entry in _user_entries())]


def entries_from(name: str) -> Iterator[BankEntry]:
    """The user's entry of that name comes first, so that finding it reads no other."""
    with suppress(OSError, ValidationError):
        yield BankEntry.model_validate_json(_path_of(name).read_bytes())
    yield from bank_entries()


def find_entry(name: str) -> BankEntry:
    for entry in bank_entries():
        if entry.name == name:
            return entry
    raise UserError(f"The bank has no kernel named {name}. `kerneltui bank` lists them.")


def related_entry(info: ProblemInfo) -> BankEntry | None:
    """A kernel that is no seed here, which a model could learn from. The fullest of the nearest."""
    wanted = Signature.of(info)
    families = _families(wanted.ops)

    def nearness(entry: BankEntry) -> tuple[float, bool, int, int]:
        its = _families(entry.signature.ops)
        same_type = entry.signature.dtypes[:1] == wanted.dtypes[:1]
        alike_in_length = -abs(len(entry.signature.ops) - len(wanted.ops))
        return (
            len(its & families) / len(its | families),
            same_type,
            alike_in_length,
            len(entry.source),
        )

    related = (
        entry
        for entry in bank_entries()
        if families & _families(entry.signature.ops)
        and len(entry.source) <= _LONGEST_EXAMPLE
        and not entry.is_outdated  # unlike a seed, an example is never judged again
        and not entry.seeds(info)
    )
    return max(related, key=nearness, default=None)


def check_name(name: str, source: str, replace: bool) -> None:
    """Raises UserError if keeping this kernel under that name would lose another."""
    for entry in bank_entries():
        if entry.name == name and entry.bundled:
            raise UserError(f"{name} is the name of a bundled kernel. Choose another --name.")
        if entry.name == name and not replace and (entry.source != source or entry.tuned):
            raise UserError(
                f"The bank has another kernel named {name}. Choose another --name, or pass "
                "--force to replace it."
            )


def add_entry(entry: BankEntry, *, replace: bool = False) -> None:
    check_name(entry.name, entry.source, replace)
    write_whole(_path_of(entry.name), entry.model_dump_json())


def remove_entry(name: str) -> None:
    if find_entry(name).bundled:
        raise UserError(f"{name} ships with kerneltui. Pass --no-bank to search without it.")
    for path, entry in _user_entries():
        if entry.name == name:
            path.unlink()


@functools.cache
def _bundled_entries() -> tuple[BankEntry, ...]:
    signatures = TypeAdapter(dict[str, Signature]).validate_json(BUNDLED_SIGNATURES.read_bytes())
    return tuple(
        BankEntry(
            name=f"{path.parent.name}/{path.stem}",
            source=path.read_text(encoding="utf-8"),
            signature=signatures.get(path.parent.name, Signature()),
            author=BANK,
            judge_version=JUDGE_VERSION,
        )
        for path in sorted(bundled_kernels().glob("*/*.cu"))
    )


def _path_of(name: str) -> Path:
    return data_dir() / "bank" / f"{digest(name)}.json"


def _user_entries() -> Iterator[tuple[Path, BankEntry]]:
    """Oldest first. One that cannot be read, perhaps from a newer release, is passed over."""
    for path in sorted((data_dir() / "bank").glob("[!.]*.json"), key=lambda p: p.stat().st_mtime):
        try:
            yield path, BankEntry.model_validate_json(path.read_bytes())
        except (OSError, ValidationError):
            continue


def _name_map(old: Signature, new: Signature) -> dict[str, str]:
    names = dict(zip(old.inputs, new.inputs, strict=False))
    if set(old.parameters) != set(new.parameters):
        names |= zip(old.parameters, new.parameters, strict=False)
    # A module's attributes follow its parameters: self.ln.eps goes where self.ln.weight went.
    owners = {_owner(name): _owner(names[name]) for name in old.parameters if name in names}
    spare = [name for name in new.scalars if name not in old.scalars]
    for name in (name for name in old.scalars if name not in new.scalars):
        attribute = name.rpartition(".")[2]
        alike = [other for other in spare if other.rpartition(".")[2] == attribute]
        beside = [other for other in alike if _owner(other) == owners.get(_owner(name))]
        elsewhere = [other for other in alike if _owner(other) not in owners.values()]
        if choices := beside or elsewhere or alike:
            names[name] = choices[0]
            spare.remove(choices[0])
    return {name: other for name, other in names.items() if name != other}


def _owner(name: str) -> str:
    return name.rpartition(".")[0]


@functools.cache
def _families(ops: tuple[str, ...]) -> frozenset[str]:
    return frozenset(family for family, names in _FAMILIES.items() if any(map(names.search, ops)))


def keep_winner(session: Session) -> None:
    """A session has one entry, which its later winners replace."""
    best = session.best
    measurement = session.measurement(best.id) if best else None
    if not (session.settings.bank and best and measurement) or best.author == BANK:
        return
    if measurement.is_doubtful or measurement.is_outdated:
        return
    source, origin = session.text(best.source), session.origin
    name = f"{origin.problem.name}/best-{origin.id[:6]}"
    for entry in entries_from(name):
        # Emulated times cannot show that other tuned values are better.
        same_point = measurement.emulated or entry.tuned == best.tuned
        is_renewed = entry.is_outdated and entry.session == origin.id
        if same_point and not is_renewed and entry.source_for(origin.info) == source:
            return
    add_entry(
        BankEntry(
            name=name,
            source=source,
            tuned=best.tuned,
            signature=Signature.of(origin.info),
            author=best.author,
            note=entry_note(measurement),
            session=origin.id,
            judge_version=JUDGE_VERSION,
        ),
        replace=True,
    )


def entry_note(measurement: Measurement) -> str:
    if measurement.verdict is Verdict.NEEDS_GPU:
        return "compiled, and not run"
    speed = "right" if measurement.emulated else f"{format_percent(measurement.speedup)} of torch"
    sizes = ", ".join(str(entry.size) for entry in measurement.sizes)
    return f"{speed} on {measurement.device}" + (f", over sizes {sizes}" if sizes else "")
