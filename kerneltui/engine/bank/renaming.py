"""Rewriting an entry's plan in the names of another problem that computes the same."""

import re
from collections.abc import Iterable, Iterator, Mapping

from kerneltui.engine.bank.entry import BankEntry, Signature
from kerneltui.plan.errors import PlanError
from kerneltui.plan.parse import parse_plan

_PLAN = re.compile(r"/\*\s*plan\b.*?\*/", re.S)
# The first group marks a string that holds no expression.
_STRING = re.compile(r"""(\b(?:kernel|arch|dtype)\s*=\s*)?(?:"[^"\n]*"|'[^'\n]*')""")
_INDEX = re.compile(r"\[\d+\]")
_ANY_INDEX = re.compile(r"\[[^\[\]]*\]")
_NAME = re.compile(r"(?<![\w.])[A-Za-z_]\w*(?:\.\w+|\[[^\[\]]*\])*")
_STEP = re.compile(r"\.\w+|\[[^\[\]]*\]|$")


def renamed(entry: BankEntry, wanted: Signature) -> BankEntry:
    """Only the plan changes, unless a macro must give way to an input of the same name."""
    old = entry.signature
    names = _tensor_names(old, wanted)
    # `self.layers[t].weight` and `self.layers[:].weight` follow the layers that they stand for.
    lists = {unindexed(one): unindexed(other) for one, other in names.items()}
    names |= _scalar_names(old, wanted, names)
    entry = _without_clashes(entry, {name.partition("[")[0] for name in wanted.inputs})

    def name(found: re.Match[str]) -> str:
        for step in reversed(list(_STEP.finditer(found[0]))):
            head, tail = found[0][: step.start()], found[0][step.start() :]
            if other := names.get(head) or _with_indices(head, lists):
                return other + _ANY_INDEX.sub(lambda index: _NAME.sub(name, index[0]), tail)
        return _ANY_INDEX.sub(lambda index: _NAME.sub(name, index[0]), found[0])

    def in_string(string: re.Match[str]) -> str:
        return string[0] if string[1] else _NAME.sub(name, string[0])

    source = _PLAN.sub(lambda plan: _STRING.sub(in_string, plan[0]), entry.source, count=1)
    return entry.model_copy(update={"source": source})


def unindexed(name: str) -> str:
    return _INDEX.sub("[]", name)


def plan_text(entry: BankEntry) -> str:
    plan = _PLAN.search(entry.source)
    return plan[0] if plan else ""


def paired_constants(old: Signature, new: Signature) -> Iterator[tuple[str, str, str]]:
    """Each constant's name with its old and its new value. Repeated layers count once."""
    if old.graph and new.graph:
        for name, ours in old.graph.constants.items():
            theirs = new.graph.constants.get(name, ())
            if len(ours) != len(theirs):
                ours, theirs = _distinct(ours), _distinct(theirs)
            yield from ((name, *pair) for pair in zip(ours, theirs, strict=False))


def _tensor_names(old: Signature, new: Signature) -> dict[str, str]:
    if old.graph and new.graph and old.graph.outline == new.graph.outline:
        return dict(zip(old.graph.tensors, new.graph.tensors, strict=False))
    if old.graph and new.graph and old.graph.motif == new.graph.motif:
        return _names_at_another_depth(old, new)
    names = dict(zip(old.inputs, new.inputs, strict=False))
    same = set(old.parameters) == set(new.parameters)
    return names | dict(zip(old.parameters, (old if same else new).parameters, strict=False))


def _names_at_another_depth(old: Signature, new: Signature) -> dict[str, str]:
    """The wiring can order the tensors otherwise there, so that order is only one of the clues."""

    def orders(signature: Signature) -> Iterator[tuple[str, ...]]:
        assert signature.graph
        used = signature.graph.tensors
        declared = [name for name in (*signature.inputs, *signature.parameters) if name in used]
        return (_distinct(map(unindexed, names)) for names in (used, declared))

    def misfits(names: dict[str, str]) -> int:
        before, after = ({unindexed(n): shape for n, shape in s.shapes.items()} for s in (old, new))
        return sum(
            (len(before[one]), one.startswith("self."))
            != (len(after[two]), two.startswith("self."))
            for one, two in names.items()
        )

    pairs = list(zip(orders(old), orders(new), strict=True))
    if set(pairs[0][0]) == set(pairs[0][1]):
        return {name: name for name in pairs[0][0]}
    return min((dict(zip(*pair, strict=False)) for pair in pairs), key=misfits)


def _with_indices(name: str, lists: Mapping[str, str]) -> str:
    indices, other = _ANY_INDEX.findall(name), lists.get(_ANY_INDEX.sub("[]", name), "")
    if not indices or other.count("[]") != len(indices):
        return ""
    return re.sub(r"\[\]", lambda _: indices.pop(0), other)


def _scalar_names(old: Signature, new: Signature, tensors: Mapping[str, str]) -> dict[str, str]:
    # A module's attributes follow its parameters: self.ln.eps goes where self.ln.weight went.
    owners = {_owner(one): _owner(other) for one, other in tensors.items() if _owner(one)}
    names: dict[str, str] = {}
    for name in old.scalars:
        attribute = name.rpartition(".")[2]
        alike = [other for other in new.scalars if other.rpartition(".")[2] == attribute]
        beside = [other for other in alike if _owner(other) == owners.get(_owner(name))]
        spare = [other for other in alike if other not in names.values()]
        elsewhere = [other for other in spare if _owner(other) not in owners.values()]
        if choices := beside or [other for other in spare if other == name] or elsewhere:
            names[name] = choices[0]
        elif worked_out := _worked_out(name, old, new, tensors):
            names |= worked_out
        elif alike:
            names[name] = alike[0]
    return names


def _worked_out(
    name: str, old: Signature, new: Signature, tensors: Mapping[str, str]
) -> dict[str, str]:
    """A scalar that the other problem has no name for, or a tuple of them with its items."""
    items = [item for item in old.values if re.fullmatch(rf"{re.escape(name)}(\[\d+\])?", item)]
    found = {item: _equivalent(item, old, new, tensors) for item in items}
    if not items or not all(found.values()):
        return {}
    return found if name in found else found | {name: f"({', '.join(found.values())},)"}


def _equivalent(name: str, old: Signature, new: Signature, tensors: Mapping[str, str]) -> str:
    """What stands where its value stood: an operator's argument, or else the length of an axis."""
    value, attribute = old.values[name], name.rpartition(".")[2]
    if value in ("True", "False", "None"):  # a flag that matters is part of the outline
        return value
    constants = [(n, theirs) for n, ours, theirs in paired_constants(old, new) if ours == value]
    named = {theirs for n, theirs in constants if n.partition(".")[2].startswith(attribute)}
    axes = [
        (_owner(one) != _owner(name), new.shapes[other][axis], f"{other}.shape[{axis}]")
        for one, other in tensors.items()
        for axis in range(-min(len(old.shapes.get(one, ())), len(new.shapes.get(other, ()))), 0)
        if str(old.shapes[one][axis]) == value
    ]
    axes = [axis for axis in axes if not axis[0]] or axes
    if not named and len({length for _, length, _ in axes}) == 1:
        return axes[0][2]
    choices = named or {theirs for _, theirs in constants}
    return f"({min(choices)})" if len(choices) == 1 else ""


def _without_clashes(entry: BankEntry, inputs: set[str]) -> BankEntry:
    """A plan cannot declare a name that the problem has."""
    try:
        plan = parse_plan(entry.source)
    except PlanError:
        return entry
    source, tuned, macros = entry.source, entry.tuned, {*plan.tune, *plan.define}
    own = {*plan.scratch, *plan.tensor_map, *(launch.variable for launch in plan.launch)}
    for name in sorted(inputs & (macros | own)):
        other = f"{name}_"
        while other in inputs or re.search(rf"\b{other}\b", source):
            other += "x"
        part = source if name in macros else plan_text(entry.model_copy(update={"source": source}))
        word = rf'(?:(?<![\w.])|(?<=\[scratch\.)|(?<=\[tensor_map\.))(?<!kernel = "){name}\b'
        source = source.replace(part, re.sub(word, other, part), 1)
        tuned = {other if key == name else key: value for key, value in tuned.items()}
    return entry.model_copy(update={"source": source, "tuned": tuned})


def _distinct(items: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(items))


def _owner(name: str) -> str:
    return name.rpartition(".")[0]
