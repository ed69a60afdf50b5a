"""A graph of torch operators, in a form that varies little with the device, sizes and version.

It holds values and not memory. So a copy is no node, and neither is a reshape: each use of a value
says in which shape it takes it.
"""

import re
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import torch

from .private import is_same

INPUT = "input"
SINK = "sink"  # the graph's results
STORE = "store"  # writes `value` into the input `target`
OPAQUE = "opaque"  # stays with torch, for its `cause`
VIEWS = ("permute", "expand", "slice", "select")

Shape = tuple[Any, ...]  # of ints, and of SymInts while torch compiles or of Sizes once stored


class Size(str):
    """A length that varies, as a formula such as `past + 1`."""

    def at(self, sizes: dict[str, Any]) -> Any:
        return eval(self, {"__builtins__": {}, "max": torch.sym_max, "min": torch.sym_min}, sizes)

    @property
    def names(self) -> list[str]:
        return re.findall(r"\b[A-Za-z_]\w*\b(?!\()", self)


@dataclass(eq=False)
class Node:
    """One operator's result. The fields after `order` take no part in matching."""

    op: str
    args: dict[str, Any] = field(default_factory=dict)
    shape: Shape | None = None  # None unless it is one tensor
    dtype: str = ""
    order: tuple[int, ...] = ()  # its axes from the outermost in memory, unless it is contiguous
    is_backward: bool = False
    checkpoint: int | None = None  # tells the checkpointed calls apart
    cause: str = ""
    module: str = ""
    line: str = ""  # tells statements of the model's source apart
    name: str = ""  # an input's path, or the variable that its statement sets
    role: str = ""  # of an input: "parameter" or "buffer" if it is the model's own
    draw: str = ""  # an expression for a tensor like it, with SHAPE for its lengths
    backend: str = ""  # torch's operator for an attention in training
    fx: Any = None

    def become(self, op: str, /, **args: Any) -> None:
        self.op, self.args = op, args

    @property
    def word(self) -> str:
        """Its operator, without a namespace or an overload."""
        return self.op.split(".")[1] if "." in self.op else self.op

    @property
    def in_memory(self) -> Shape:
        """Its shape, from the outermost axis."""
        shape = self.shape or ()
        return tuple(shape[axis] for axis in self.order) if self.order else shape

    @property
    def uses(self) -> Iterator["Use"]:
        return (leaf for leaf in leaves(self.args.values()) if isinstance(leaf, Use))


@dataclass(frozen=True, eq=False)
class Use:
    """A node's value, reshaped."""

    node: Node
    shape: Shape | None

    def whole(self, op: str) -> Node | None:
        """The node, if it has this operator and is not reshaped."""
        return self.node if self.node.op == op and is_same(self.shape, self.node.shape) else None


@dataclass
class Pattern:
    """A region's work. Its kernel takes and gives each tensor in memory order."""

    nodes: list[Node]  # the inputs come first
    outputs: list[Node]
    updates: dict[int, Node]  # by an input's place: what it holds afterwards
    ranges: dict[str, tuple[int, int]] = field(default_factory=dict)

    @property
    def inputs(self) -> list[Node]:
        return [node for node in self.nodes if node.op == INPUT]

    @property
    def results(self) -> list[Node]:
        return [*self.outputs, *self.updates.values()]

    def dump(self) -> dict[str, Any]:
        places = {node: place for place, node in enumerate(self.nodes)}
        return {
            "nodes": dump(self.nodes, ("op", "args", "shape", "dtype", "order")),
            "outputs": [places[node] for node in self.outputs],
            "updates": [[place, places[node]] for place, node in self.updates.items()],
            "ranges": self.ranges,
        }

    @classmethod
    def load(cls, data: dict[str, Any]) -> "Pattern":
        nodes = load(data["nodes"])
        updates = {place: nodes[value] for place, value in data["updates"]}
        return cls(nodes, [nodes[place] for place in data["outputs"]], updates, data["ranges"])


def leaves(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        yield from leaves(value) if isinstance(value, list | tuple) else (value,)


def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """With `change` applied to each leaf of nested lists."""
    if isinstance(value, list | tuple):
        return [mapped(item, change) for item in value]
    return change(value)


def copied(
    nodes: Sequence[Node], resize: Callable[[Any], Any], without_args: Container[Node] = ()
) -> dict[Node, Node]:
    """A copy of each, with `resize` applied to every length and other constant."""
    copies: dict[Node, Node] = {}

    def shape_of(shape: Shape | None) -> Shape | None:
        return None if shape is None else tuple(map(resize, shape))

    def change(leaf: Any) -> Any:
        return (
            Use(copies[leaf.node], shape_of(leaf.shape)) if isinstance(leaf, Use) else resize(leaf)
        )

    for node in nodes:
        own = {} if node in without_args else node.args
        args = {name: mapped(value, change) for name, value in own.items()}
        copies[node] = replace(node, args=args, shape=shape_of(node.shape), fx=None)
    return copies


def free_nodes(nodes: Sequence[Node]) -> set[Node]:
    """Views, and what needs no input. Each region that uses one makes it for itself."""
    constants: set[Node] = set()
    for node in nodes:
        is_work = node.op not in (INPUT, SINK, STORE, OPAQUE)
        if is_work and all(use.node in constants for use in node.uses):
            constants.add(node)
    return constants | {node for node in nodes if node.op in VIEWS}


def readers(nodes: Sequence[Node], free: set[Node]) -> dict[Node, set[Node]]:
    """For each node, those that read it, directly or through views."""
    found: dict[Node, set[Node]] = {node: set() for node in nodes}
    for node in reversed(nodes):
        for use in node.uses:
            found[use.node] |= found[node] if node in free else {node}
    return found


def needed_results(traced: torch.fx.Node) -> set[Any]:
    """Their places, of a traced operator that has several."""
    return {item.args[1] for item in traced.users if is_needed(item)}


def is_needed(traced: torch.fx.Node) -> bool:
    return any(str(user.target) != "aten.alias.default" or is_needed(user) for user in traced.users)


def outlives(value: Node, its_readers: Iterable[Node]) -> bool:
    """Then it cannot be written in place, or the next call would change it."""
    return any(each.op == SINK or each.is_backward > value.is_backward for each in its_readers)


def dump(nodes: Sequence[Node], names: Sequence[str] = ()) -> list[dict[str, Any]]:
    places = {node: place for place, node in enumerate(nodes)}
    names = names or [each.name for each in fields(Node) if each.name != "fx"]

    def plain(leaf: Any) -> Any:
        if isinstance(leaf, Use):
            return {"use": places[leaf.node], "shape": leaf.shape}
        return {"size": leaf} if isinstance(leaf, Size) else leaf

    return [
        {name: getattr(node, name) for name in names}
        | {"args": {name: mapped(value, plain) for name, value in node.args.items()}}
        for node in nodes
    ]


def load(data: Sequence[dict[str, Any]]) -> list[Node]:
    nodes: list[Node] = []

    def shape_of(shape: Any) -> Shape | None:
        if shape is None:
            return None
        return tuple(Size(length) if isinstance(length, str) else length for length in shape)

    def restored(leaf: Any) -> Any:
        if not isinstance(leaf, dict):
            return leaf
        if "size" in leaf:
            return Size(leaf["size"])
        return Use(nodes[leaf["use"]], shape_of(leaf["shape"]))

    for entry in data:
        args = {name: mapped(value, restored) for name, value in entry["args"].items()}
        shape = shape_of(entry["shape"])
        nodes.append(replace(Node(**entry), args=args, shape=shape, order=(*entry["order"],)))
    return nodes
