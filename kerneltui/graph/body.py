"""A pattern's nodes as the statements of a `forward`."""

import builtins
import itertools
from collections import Counter
from collections.abc import Iterable, Sequence

from kerneltui.capturing.document import identifier
from kerneltui.graph.runtime.attention import BACKWARD, FORWARD
from kerneltui.graph.runtime.nodes import INPUT, Node, Pattern, Use, free_nodes
from kerneltui.graph.spelling import ATOM, DEVICE, Code, Speller, lengths, permuted, reshaped

_RESERVED = (
    "torch",
    "F",
    "nn",
    "self",
    "out",
    "layer",
    "i",
    DEVICE,
    FORWARD,
    BACKWARD,
    *dir(builtins),
)
_LONGEST_INLINE = 56
_LONGEST_STATEMENT = 8  # in nodes
_IN_PLACE = ("aten.index_copy.default", "aten.index_put.default")


class Names:
    """The variables of one function."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = {*_RESERVED, *taken}

    def claim(self, wish: str) -> str:
        wish = identifier(wish.lstrip("_") if wish.lstrip("_")[:1].isalpha() else "x")
        numbered = (f"{wish}_{number}" for number in itertools.count(2))
        name = next(n for n in itertools.chain([wish], numbered) if n not in self._taken)
        self._taken.add(name)
        return name

    def release(self, name: str) -> None:
        self._taken.remove(name)


class Body:
    """Writes a statement for each statement of the model's source, with its variable's name."""

    def __init__(self, pattern: Pattern, names: Names) -> None:
        self.lines: list[str] = []
        self.codes: dict[Node, Code] = {}
        self._pattern, self._names = pattern, names
        self._free = free_nodes(pattern.nodes)
        self._users = {use.node: node for node in pattern.nodes for use in node.uses}
        self._left = Counter(use.node for node in pattern.nodes for use in node.uses)
        self._left.update(pattern.results)
        self._targets = {node: pattern.inputs[place] for place, node in pattern.updates.items()}
        self._variables: dict[Node, str] = {}  # those whose names can be used again
        self._reads: dict[Node, list[Node]] = {}  # of an expression that is not written yet
        self._reading: list[Node] = []

    def give(self, node: Node, text: str, is_own_variable: bool = False) -> None:
        """An input, which comes in memory order."""
        code = permuted(Code(text), [*map(node.order.index, range(len(node.order)))])
        self.codes[node] = code
        if is_own_variable and node not in self._targets.values():
            self._variables[node] = text

    def write(self, nodes: Sequence[Node], named: Sequence[Node] = ()) -> None:
        """`named` must be in variables afterwards."""
        kept = {*named, *self._pattern.results}
        self._left.update(named)  # so that no other value takes their names
        for node in nodes:
            if node.op != INPUT and node not in self.codes:
                self._write(node, node in kept)

    def code(self, use: Use) -> Code:
        node = use.node
        self._reading += self._reads.pop(node, [node])
        return reshaped(self.codes[node], node.shape, use.shape)

    def finish(self) -> list[str]:
        """Writes the updates that are left, and gives the code of each output in memory order."""
        for node, target in self._targets.items():
            if (code := self.codes[node]) != self.codes[target]:
                self.lines.append(f"{self.codes[target].within(ATOM)}.copy_({code.text})")
        return [permuted(self.codes[node], node.order).text for node in self._pattern.outputs]

    def _write(self, node: Node, is_kept: bool) -> None:
        target = self._targets.get(node)
        in_place = bool(target and node.op in _IN_PLACE and self._left[target] == 1)
        in_place = in_place and node.args["self"].node is target and self._is_only_use(node)
        self._reading = []
        code = Speller(self.code).spell(node, in_place)
        if code.text.isidentifier() and not self._targets:  # its variable now stays to the end
            self.codes[node], self._reads[node] = code, []
            return
        if not (is_kept or self._needs_statement(node, code)):
            self.codes[node], self._reads[node] = code, self._reading
            return
        self._left.subtract(self._reading)
        for source in self._reading:
            if not self._left[source] and source in self._variables:
                self._names.release(self._variables.pop(source))
        if target and in_place:
            self.codes[node] = self.codes[target]
            self.lines.append(code.text)
            return
        name = self._variables[node] = self._names.claim(self._wish(node))
        self.codes[node] = Code(name)
        note = "" if node.shape is None else f"  # [{lengths(node.shape)}]"
        self.lines.append(f"{name} = {code.text}{note}")

    def _wish(self, node: Node) -> str:
        """The source's variable belongs to the last step of its statement."""
        place = self._pattern.nodes.index(node)
        later = self._pattern.nodes[place + 1 : place + _LONGEST_STATEMENT]
        is_last = all(each.line != node.line or each in self._free for each in later)
        if node.name and (is_last or node in self._free or node.op in ("to", "getitem")):
            return node.name
        if any(use.node.role for use in node.uses) and node.module:
            return node.module.rpartition(".")[2]
        return node.word

    def _is_only_use(self, node: Node) -> bool:
        source = node.args["self"]
        uses = (use for each in self._pattern.nodes for use in each.uses if use.node is source.node)
        return [*uses] == [source] and source.shape == source.node.shape

    def _needs_statement(self, node: Node, code: Code) -> bool:
        if self._left[node] != 1 or len(code.text) > _LONGEST_INLINE:
            return True
        is_small = node in self._free and not node.name
        return not is_small and self._users[node].line != node.line
