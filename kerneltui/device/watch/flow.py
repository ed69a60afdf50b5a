"""What a function's text shows about its accesses, so that few of them need a check as it runs."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping

from kerneltui.device.watch.ptx import LABEL, NAME, Access, Function, Instruction, Variable

_JUMPS = ("bra", "brx", "ret", "exit")
# After any of these, a lane may rightly use what another lane of its warp wrote.
_ORDERING = {"sync", "bar", "barrier", "mbarrier", "fence", "membar", "atom", "red", "call"}
_ORDERING |= {"volatile", "relaxed", "acquire", "release"}
_ARITHMETIC = ("mov", "cvt", "cvta", "add", "sub", "mad", "and", "or", "xor", "selp", "neg", "not")


class Pointers:
    """The variable or the argument that each address was computed from."""

    def __init__(self, function: Function, variables: Mapping[str, Variable]) -> None:
        self._variables = variables
        self._origins: dict[str, set[str]] = defaultdict(set, {name: {name} for name in variables})
        self._setters: dict[str, list[tuple[str, list[str]]]] = defaultdict(list)
        self._users: dict[str, list[str]] = defaultdict(list)
        for instruction in function.instructions:
            sources = _sources(instruction)
            for result in instruction.results:
                self._setters[result].append((instruction.parts[0], sources))
                if instruction.parts[:2] == ["ld", "param"] and instruction.opcode.endswith("64"):
                    self._origins[result].add(instruction.operands.partition("[")[2])
                for source in sources:
                    self._users[source].append(result)
        self._spread()
        self._inside = {name for name, found in self._origins.items() if found & variables.keys()}
        self._drop_doubtful()

    def origins(self, access: Access) -> set[str]:
        """All that it may point into. Accesses with none in common touch different memory."""
        found = self._origins[access.base]
        return (found if access.may_be_tagged else found & self._variables.keys()) or {access.space}

    def variable(self, access: Access) -> Variable | None:
        """The one that it is meant for on every path, if there is one."""
        names = self._origins[access.base] & self._variables.keys()
        if access.base in self._inside and len(names) == 1:
            variable = self._variables[names.pop()]
            if access.space in (variable.space, "generic"):
                return variable
        return None

    def _spread(self) -> None:
        changed = list(self._origins)
        while changed:
            name = changed.pop()
            for user in self._users[name]:
                if not self._origins[name] <= self._origins[user]:
                    self._origins[user] |= self._origins[name]
                    changed.append(user)

    def _drop_doubtful(self) -> None:
        """Such as the distance between two pointers, or a choice between two kinds of memory."""
        doubted = list(self._inside - self._variables.keys())
        while doubted:
            name = doubted.pop()
            if name in self._inside and not all(self._keeps(*each) for each in self._setters[name]):
                self._inside.remove(name)
                doubted += self._users[name]

    def _keeps(self, opcode: str, sources: list[str]) -> bool:
        """Whether the result points into the same variable as a source."""
        if opcode == "selp":
            return self._inside.issuperset(sources)
        pointers = [name for name in sources if self._origins[name] & self._variables.keys()]
        if opcode in ("neg", "not") or (opcode == "sub" and pointers != sources[:1]):
            return False
        return len(pointers) == 1 and pointers[0] in self._inside


def outermost(function: Function) -> set[Access]:
    """Of like accesses at fixed distances from one another, the lowest and the highest."""
    groups: dict[Hashable, list[tuple[int, Access]]] = defaultdict(list)
    versions: Counter[str] = Counter()
    block = 0
    for instruction in function.instructions:
        guard = instruction.guard, versions[instruction.guard.lstrip("! ")]
        for access in instruction.accesses:
            if instruction.parts[0] in ("ld", "st") and re.fullmatch(r"-?\d+", access.offset):
                key = (block, guard, instruction.opcode, access.base, versions[access.base])
                groups[key].append((int(access.offset), access))
            else:
                groups[access].append((0, access))
        versions.update(instruction.results)
        block += instruction.parts[0] in (LABEL, *_JUMPS)
    ordered = (sorted(group, key=lambda each: each[0]) for group in groups.values())
    return {access for group in ordered for _, access in (group[0], group[-1])}


def unordered(function: Function, pointers: Pointers) -> set[Access]:
    """The plain reads and writes that can meet in one memory with nothing to order a warp."""
    meetings: dict[tuple[Hashable, str], list[Access]] = defaultdict(list)
    for stretch, instruction in _stretches(function):
        if instruction.parts[0] in ("ld", "st", "cp") and not {"nc", "bulk"} & {*instruction.parts}:
            for access in instruction.accesses[:1]:
                if access.setup and access.space not in ("local", "const"):
                    for origin in pointers.origins(access):
                        meetings[stretch, origin].append(access)
    mixed = (each for each in meetings.values() if len({a.is_write for a in each}) == 2)
    return {access for accesses in mixed for access in accesses}


def orders_lanes(instruction: Instruction) -> bool:
    return not _ORDERING.isdisjoint(instruction.parts)


def _stretches(function: Function) -> Iterator[tuple[Hashable, Instruction]]:
    """Two instructions are in one stretch if jumps connect them with no ordering between."""
    leaders: dict[Hashable, Hashable] = {}

    def leader(stretch: Hashable) -> Hashable:
        while stretch in leaders:
            stretch = leaders[stretch]
        return stretch

    found: list[tuple[int, Instruction]] = []
    current = 0
    for instruction in function.instructions:
        opcode = instruction.parts[0]
        if opcode in (LABEL, "bra"):
            first, second = leader(current), leader(instruction.operands.strip())
            if first != second:
                leaders[second] = first
        if opcode in _JUMPS or orders_lanes(instruction):
            current += not instruction.guard
        elif instruction.accesses:
            found.append((current, instruction))
    return ((leader(stretch), instruction) for stretch, instruction in found)


def _sources(instruction: Instruction) -> list[str]:
    """The operands from which a pointer passes into the result."""
    opcode = instruction.parts[0]
    if opcode not in _ARITHMETIC or "{" in instruction.operands:
        return []
    operands = re.findall(rf"-?{NAME}", instruction.operands)[1:]
    if opcode == "and" and not operands[-1].startswith("-"):  # that leaves only an offset
        return []
    return operands[2:] if opcode == "mad" else operands[:2]
