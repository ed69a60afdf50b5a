"""Which of the bank's kernels seed a problem, and which is an example for it."""

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from enum import IntEnum

from kerneltui.engine.bank.entry import BankEntry, Signature
from kerneltui.engine.bank.renaming import paired_constants, plan_text, renamed, unindexed
from kerneltui.plan.errors import PlanError
from kerneltui.plan.parse import parse_plan
from kerneltui.plan.sizes import allowed
from kerneltui.records.card import ASSUMED_GPU, Card
from kerneltui.records.problem import ProblemInfo

MAX_WINNERS = 4  # with others' kernels; each costs a measurement in round 0
_LONGEST_EXAMPLE = 13_000  # characters
# Ops whose kernels share technique. A convolution is also a matrix product.
_FAMILIES = {
    "product": re.compile(r"mm\b|matmul|linear|conv|attention"),
    "convolution": re.compile(r"conv"),
    "attention": re.compile(r"attention"),
    "pooling": re.compile(r"pool"),
    "reduction": re.compile(r"softmax|norm|sum|mean|var|std|\ba?m(ax|in)\b|argm"),
    "normalisation": re.compile(r"norm|var|std"),
}
_ALL_LAYERS = re.compile(r"\[[^\[\]]*[:A-Za-z][^\[\]]*\]")  # as in self.layers[:] or [t]


class Match(IntEnum):
    """How surely a kernel's problem computes what another does. Only the judge can be sure."""

    NONE = 0
    OPERATORS = 1  # one of the two was stored without a graph, and their lists of operators agree
    MOTIF = 2  # the same but for the number of layers or steps
    OUTLINE = 3  # the same but for numbers that the plan reads, or that follow the sizes
    GRAPH = 4


def match(entry: BankEntry, wanted: Signature) -> Match:
    own = entry.signature
    if not (own.graph and wanted.graph):
        is_alike = own.ops and (own.ops, own.dtypes) == (wanted.ops, wanted.dtypes)
        return Match.OPERATORS if is_alike else Match.NONE
    if own.graph.motif != wanted.graph.motif:
        return Match.NONE
    if own.graph.digest == wanted.graph.digest:
        return Match.GRAPH
    plan = plan_text(entry)
    read = {value for name, value in own.values.items() if _attribute(name) in plan}
    for _, ours, theirs in paired_constants(own, wanted):
        follows_sizes = ours in own.graph.from_sizes and theirs in wanted.graph.from_sizes
        if not (ours == theirs or ours in read or follows_sizes):
            return Match.NONE
    if own.graph.outline == wanted.graph.outline:
        return Match.OUTLINE
    ours_, theirs_ = own.graph.tensors, wanted.graph.tensors
    takes_all = len(ours_) == len(theirs_) or _ALL_LAYERS.search(" ".join(_names_of_self(plan)))
    same_kinds = len({*map(unindexed, ours_)}) == len({*map(unindexed, theirs_)})
    repeats = len(own.ops) != len(wanted.ops)
    return Match.MOTIF if repeats and takes_all and same_kinds else Match.NONE


def entries_for(info: ProblemInfo, entries: Iterable[BankEntry]) -> list[BankEntry]:
    """Those with this problem's graph, with their plans in its names, ready to be judged."""
    wanted = Signature.of(info)
    return [renamed(entry, wanted) for entry in entries if match(entry, wanted)]


def seeds_for(info: ProblemInfo, entries: Iterable[BankEntry]) -> list[BankEntry]:
    """Those of `entries_for` that are worth a measurement. `entries` has the newest last."""
    found = entries_for(info, entries)
    if info.dynamic:  # one that was written for fixed shapes may not serve a range
        found = [entry for entry in found if _accepts(entry, info)]
    seeds = {_point(entry): entry for entry in found if entry.is_chosen}
    wanted, turns, ranked = Signature.of(info), Counter[object](), []
    for age, entry in enumerate(reversed(found)):
        if not (entry.is_chosen or turns[_point(entry)] or _point(entry) in seeds):
            accepts = _accepts(entry, info)
            # The GPU is not known yet, so the GPUs that they won on take turns.
            groups = [(accepts, entry.device), entry.session or entry.key]
            place = (not accepts, *(turns[group] for group in groups[::-1]), -match(entry, wanted))
            ranked.append((place, age, entry))
            turns.update([*groups, _point(entry)])
    best = sorted(ranked)[:MAX_WINNERS]
    return [*seeds.values(), *(entry for _, _, entry in sorted(best, key=lambda it: -it[1]))]


def similarity(one: Signature, other: Signature) -> float:
    """From 0 for no technique in common to 1 for the same operators, wired alike."""
    families = _overlap(_families(one), _families(other))
    if one.graph and other.graph:
        wiring = _overlap(set(one.graph.links), set(other.graph.links))
    else:
        wiring = _overlap(set(one.ops), set(other.ops))
    same_type = one.dtypes[:1] == other.dtypes[:1]
    return 0.6 * families + 0.25 * wiring + 0.15 * same_type if families else 0


def related_entry(info: ProblemInfo, card: Card, entries: Iterable[BankEntry]) -> BankEntry | None:
    """A kernel that is no seed here and runs on that card, for a model to learn from."""
    from kerneltui.judge.compiler import architecture  # it would delay the first paint

    wanted, ranked = Signature.of(info), []
    for entry in entries:
        # Unlike a seed, an example is never judged again.
        is_sound = not (entry.is_outdated or entry.taken_from)
        nearness = similarity(entry.signature, wanted)
        if is_sound and nearness and len(entry.source) <= _LONGEST_EXAMPLE:
            with suppress(PlanError):
                plan = parse_plan(entry.source)
                runs = not (plan.arch if card.emulated else architecture(plan, card)[1])
                if runs and not seeds_for(info, [entry]):
                    newest = int(re.sub(r"\D", "", plan.arch or "0"))
                    won_here = entry.device == card.label
                    ranked.append(((nearness, won_here, newest, len(entry.source)), entry))
    return max(ranked, key=lambda pair: pair[0])[1] if ranked else None


def _accepts(entry: BankEntry, info: ProblemInfo) -> bool:
    try:
        return allowed(parse_plan(entry.source), entry.tuned, info, ASSUMED_GPU)
    except PlanError:
        return False


def _point(entry: BankEntry) -> tuple[str, str]:
    return entry.source, repr(sorted(entry.tuned.items()))


def _attribute(name: str) -> str:
    return name.rpartition(".")[2].partition("[")[0]


def _names_of_self(plan: str) -> list[str]:
    return re.findall(r"\bself(?:\.\w+|\[[^\[\]]*\])+", plan)


def _families(signature: Signature) -> set[str]:
    ops = set(signature.ops)
    return {family for family, names in _FAMILIES.items() if any(map(names.search, ops))}


def _overlap(one: set[str], other: set[str]) -> float:
    return len(one & other) / max(len(one | other), 1)
