"""A region's pattern as an ordinary problem file."""

import itertools
import re
from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass

from torch import nn

from kerneltui.capturing.document import indented, listed
from kerneltui.export.rendering import environment
from kerneltui.graph.attention_code import TEMPLATES, fused_attention, plain_attention
from kerneltui.graph.body import Body, Names
from kerneltui.graph.cutting import is_product
from kerneltui.graph.layers import Loop, find_loop
from kerneltui.graph.recording import IGNORED, SHAPE, with_ignored
from kerneltui.graph.runtime.matching import linear_form
from kerneltui.graph.runtime.nodes import INPUT, VIEWS, Node, Pattern, Size, Use, free_nodes, leaves
from kerneltui.graph.saving import Saving
from kerneltui.graph.spelling import DEVICE, Code, lengths, reshaped

_PASSING = ("to", *VIEWS, "aten.constant_pad_nd.default")  # an index stays in its range
_DRAWING_NAMES = ("edit", "move", "trained", "saved_tensors")
_MOST_GRADIENTS = 6  # that each get a kind of input
_STRICT = "STRICT_FLOAT32 = True  # the backward pass needs float32 results to 1e-4"


class Unprintable(Exception):
    """Why no problem file can state a region."""


@dataclass(frozen=True)
class Printed:
    """A problem's text, and the name that its plans have for each of the pattern's inputs."""

    text: str
    operands: list[str]
    fused: str = ""  # the same with torch's own attention, if the problem spells that out


def print_problem(
    pattern: Pattern,
    summary: str,
    points: Sequence[Mapping[str, float]],
    bounds: Sequence[str],
    saving: Saving | None = None,
    is_trained: bool = False,
) -> Printed:
    """It may reorder the pattern's outputs. `points` are those to time, with their weights."""
    for each in (pattern, *([saving.pattern] if saving else ())):
        _draw_offsets(each)
    weights = {n for n in (*pattern.inputs, *(saving.pattern.inputs if saving else ())) if n.role}
    # The judge draws a module's weights by itself, and the saved tensors could not follow them.
    shared = [*saving.pattern.inputs, *pattern.inputs] if saving else []
    roles = [node.role for node in shared]
    for node in shared:
        node.role = ""
    try:
        model = _Module(pattern, find_loop(pattern))
        classes = [*model.classes("Model")]
        drawing = model.with_saved(saving, weights) if saving else [model.get_inputs()]
    finally:
        for node, role in zip(shared, roles, strict=True):
            node.role = role
    sizes = [f"{name} = {high}" for name, (_, high) in pattern.ranges.items()]
    if sizes:
        ranges = [f'"{name}={low}..{high}"' for name, (low, high) in pattern.ranges.items()]
        sizes.append(listed("DYNAMIC = [", ranges, "]"))
        sizes.append(listed("DYNAMIC_SIZES = [", [str(p).replace("'", '"') for p in points], "]"))
    if bounds:
        sizes.append(listed("DYNAMIC_BOUND = [", [f'"{bound}"' for bound in bounds], "]"))
    if is_trained and _saves_float32_beside_halves(pattern):
        sizes.append(_STRICT)
    imports = "import torch\nimport torch.nn.functional as F\nfrom torch import nn"
    opening = "\n\n".join(filter(None, [f'"""{summary}"""', imports, "\n".join(sizes)]))
    nodes = [*pattern.nodes, *(saving.pattern.nodes if saving else ())]

    def text(functions: str) -> str:
        return "\n\n\n".join(filter(None, [opening, functions, *classes, *drawing])) + "\n"

    fused = fused_attention(nodes)
    operands = [model.operands[node] for node in pattern.inputs]
    return Printed(text(plain_attention(nodes)), operands, fused and text(fused))


class _Module:
    """The class for a pattern. With a loop, it has a list of a second class."""

    def __init__(self, pattern: Pattern, loop: Loop | None) -> None:
        self._pattern, self._loop = pattern, loop
        self._names = Names(size_names(pattern))
        self._body = Body(pattern, self._names)
        self.operands: dict[Node, str] = {}
        self._arguments: dict[str, list[Node] | Node] = {}
        self._layer = loop and _Module(loop.layer, None)
        if loop and self._layer:
            self._name_listed(loop, self._layer)
        self._weights = [n for n in pattern.inputs if n.role and n not in self.operands]
        for node, name in zip(self._weights, _weight_names(self._weights), strict=True):
            self.operands[node] = f"self.{name}"
        for node in pattern.inputs:
            if is_new := node not in self.operands:
                self.operands[node] = self._names.claim(_input_name(node, pattern))
                self._arguments[self.operands[node]] = node
            self._body.give(node, self.operands[node], is_new and not loop)
        self._arguments = dict(sorted(self._arguments.items(), key=lambda a: type(a[1]) is list))

    def classes(self, name: str) -> Iterator[str]:
        members = [self._member(node) for node in self._weights]
        if self._loop and self._layer:
            yield from self._layer.classes("Layer")
            count = len(self._loop.inputs[0])
            members.append(f"self.layers = nn.ModuleList(Layer() for _ in range({count}))")
        methods = [f"def __init__(self):\n{indented('super().__init__()', *members)}"]
        methods = methods if members else []
        heading = listed("def forward(", ["self", *self._arguments], "):")
        methods.append(f"{heading}\n{indented(*self._forward())}")
        yield f"class {name}(nn.Module):\n" + indented("\n\n".join(methods))

    def get_inputs(self) -> str:
        limits = _index_limits(self._pattern)
        lines = []
        for name, given in self._arguments.items():
            first = given[0] if isinstance(given, list) else given
            draw = _draw(first, limits.get(first))
            many = f"[{draw} for _ in range({len(given)})]" if isinstance(given, list) else draw
            lines.append(f"{name} = {many}")
        return "def get_inputs():\n" + indented(*lines, listed("return [", [*self._arguments], "]"))

    def with_saved(self, saving: Saving, weights: Container[Node]) -> list[str]:
        """`get_inputs`, and the input kinds, if the forward pass makes some of the inputs."""
        maker, own = _Module(saving.pattern, None), _index_limits(saving.pattern)
        limits = {saving.reads.get(node, node): limit for node, limit in own.items()}
        limits |= _index_limits(self._pattern)
        names = Names([*self._arguments, *size_names(self._pattern), *_DRAWING_NAMES])
        places = dict(self.operands)
        places |= {n: names.claim(s) for n, s in maker.operands.items() if n not in saving.reads}
        listed_names = [name for name, given in self._arguments.items() if isinstance(given, list)]
        lines = [f"{name} = [None] * {len(self._arguments[name])}" for name in listed_names]  # type: ignore[arg-type]
        moved = {node for node, (_, is_distinct) in limits.items() if not is_distinct}
        for node, name in places.items():
            if node not in saving.targets:
                draw = _draw(node, limits.get(node))
                if "float" in node.dtype:
                    draw = f"{'trained' if node in weights else 'edit'}({draw})"
                elif node in moved:
                    draw = f"move({draw}, {limits[node][0]})"
                lines.append(f"{name} = {draw}")
        given = [places[saving.reads.get(node, node)] for node in saving.pattern.inputs]
        made = ", ".join(places[node] for node in saving.targets)
        lines.append(listed(f"{made} = saved_tensors(", given, ")"))
        lines.append(listed("return [", [*self._arguments], "]"))
        heading = listed("def saved_tensors(", [*maker._arguments], "):")
        about = '"""The forward pass, as far as it makes the inputs of Model."""'
        edits = "edit=lambda tensor: tensor" + ", move=lambda indices, end: indices" * bool(moved)
        return [
            f"{heading}\n{indented(about, *maker._forward(reads_sizes=False))}",
            f"def get_inputs({edits}):\n{indented(*lines)}",
            _kinds(saving.pattern, self._pattern, moved, self._gradient_places()),
        ]

    def _gradient_places(self) -> dict[str, int]:
        """Among the arguments, by name."""
        found = [
            (name, place)
            for place, (name, node) in enumerate(self._arguments.items())
            if isinstance(node, Node) and name.startswith("grad") and "float" in node.dtype
        ]
        return dict(found[:_MOST_GRADIENTS])

    def _name_listed(self, loop: Loop, layer: "_Module") -> None:
        for place in loop.own:
            column, inner = loop.inputs[place], layer.operands[loop.layer.inputs[place]]
            if column[0].role:
                spelling = f"self.layers[{{}}].{inner.removeprefix('self.')}"
            else:
                self._arguments[name := self._names.claim(inner)] = column
                spelling = name + "[{}]"
            self.operands |= {node: spelling.format(turn) for turn, node in enumerate(column)}

    def _member(self, node: Node) -> str:
        name, draw = self.operands[node], _draw(node, None)
        if node.role == "parameter" and "float" in node.dtype:
            return f"{name} = nn.Parameter({draw})"
        return f"{name} = nn.Buffer({draw})"

    def _forward(self, reads_sizes: bool = True) -> list[str]:
        body, pattern = self._body, self._pattern
        if self._loop and self._layer:
            self._write_loop(self._loop, self._layer)
        body.write(self._rest())
        returned = body.finish()
        words = {*re.findall(r"\w+", re.sub("#.*", "", "\n".join([*body.lines, *returned])))}
        readings = self._size_readings() if reads_sizes else ()
        opening = [line for line in readings if line.partition(" ")[0] in words]
        if any(f"={DEVICE}" in line for line in (*body.lines, *returned)):
            opening.append(f"{DEVICE} = {self.operands[pattern.inputs[0]]}.device")
        turns = len(self._loop.inputs[0]) if self._loop else 0
        ending = [f"return {_joined_lists(returned, turns)}"] if returned else []
        return [*opening, *body.lines, *ending]

    def _rest(self) -> list[Node]:
        """What the results need, and is not written yet."""
        needed = set(self._pattern.results)
        for node in reversed(self._pattern.nodes):
            if node in needed and node not in self._body.codes:
                needed.update(use.node for use in node.uses)
        return [node for node in self._pattern.nodes if node in needed]

    def _size_readings(self) -> Iterator[str]:
        missing = set(size_names(self._pattern))
        for node in self._pattern.inputs:
            for axis, size in enumerate(node.in_memory):
                if isinstance(size, Size) and (form := linear_form(size)) and form[0] in missing:
                    name, factor, offset = form
                    missing.remove(name)
                    text = f"{self.operands[node]}.shape[{axis}]"
                    text += f" {'-' if offset > 0 else '+'} {abs(offset)}" if offset else ""
                    yield f"{name} = {text if factor == 1 else f'({text}) // {factor}'}"
        if missing:
            raise Unprintable(f"the shapes of its inputs do not tell its size {min(missing)}")

    def _write_loop(self, loop: Loop, layer: "_Module") -> None:
        body, inner = self._body, loop.layer
        given = [loop.inputs[place][0] for place in (*loop.shared, *loop.carried)]
        before = _needed_before(self._pattern.nodes, loop.start, given)
        body.write(before, named=[*given, *_needed_later(self._pattern.nodes, before)])
        arguments: dict[Node, str] = {}
        targets = [self._names.claim(node.name or "result") for node in inner.outputs]
        for place, node in enumerate(inner.inputs):
            first = loop.inputs[place][0]
            if place in loop.carried:
                name, made = targets[loop.carried[place]], inner.outputs[loop.carried[place]]
                body.lines.append(f"{name} = {body.code(Use(first, made.shape)).text}")
                arguments[node] = reshaped(Code(name), made.shape, node.shape).text
            elif place in loop.shared:
                arguments[node] = body.code(Use(first, node.shape)).text
            elif not node.role:
                code = body.code(Use(first, node.shape)).text
                arguments[node] = code.replace("[0]", "[i]", 1)
        lists = {place: self._names.claim(f"all_{targets[place]}") for place in loop.collected}
        call = listed("layer(", [arguments[n] for n in inner.inputs if n in arguments], ")")
        turn = [f"{', '.join(targets)} = {call}" if targets else call]
        for place, name in lists.items():
            body.lines.append(f"{name} = []")
            turn.append(f"{name}.append({targets[place]})")
        body.lines.append(f"for i, layer in enumerate(self.layers):\n{indented(*turn)}")
        self._name_results(loop, targets, lists)

    def _name_results(self, loop: Loop, targets: list[str], lists: dict[int, str]) -> None:
        body, pattern = self._body, self._pattern
        for place, name in enumerate(targets):
            body.codes[loop.results[place][-1]] = Code(name)
        for place, name in lists.items():
            body.codes |= {n: Code(f"{name}[{i}]") for i, n in enumerate(loop.results[place])}
        for place, column in zip(loop.layer.updates, loop.results[len(targets) :], strict=True):
            body.codes |= {
                n: body.codes[t] for n, t in zip(column, loop.inputs[place], strict=True)
            }
        ranks = {node: place for place in lists for node in loop.results[place]}
        pattern.outputs.sort(key=lambda node: ranks.get(node, -1))


def _needed_before(nodes: Sequence[Node], end: int, given: Sequence[Node]) -> list[Node]:
    """Without the views and constants that only the layers use, and make for themselves."""
    needed = {*given, *nodes[:end]} - free_nodes(nodes)
    for node in reversed(nodes[:end]):
        if node in needed:
            needed.update(use.node for use in node.uses)
    return [node for node in nodes[:end] if node in needed]


def _needed_later(nodes: Sequence[Node], before: Sequence[Node]) -> set[Node]:
    """Left as expressions, they would be computed after the layers have updated their inputs."""
    return {use.node for node in {*nodes} - {*before} for use in node.uses}


def _joined_lists(returned: Sequence[str], count: int) -> str:
    """A list whose items are all returned, as they are, is named once."""
    texts: list[str] = []
    for name, group in itertools.groupby(returned, lambda text: re.sub(r"\[\d+\]$", "", text)):
        items = list(group)
        is_whole = name.startswith("all_") and items == [f"{name}[{i}]" for i in range(count)]
        texts += [name] if is_whole else items
    return ", ".join(texts)


def _kinds(
    forward: Pattern, backward: Pattern, indices: Collection[Node], gradients: Mapping[str, int]
) -> str:
    words = {node.word for node in forward.nodes}
    labels = [node for node in backward.nodes if node.word == "nll_loss_backward"]
    names = {
        "takes_logits": words & {"amax", "_softmax"} and not any(map(is_product, forward.nodes)),
        "gradients": gradients,
        "has_indices": indices,
        "has_labels": len(indices) == len(labels) == 1 and labels[0].args["ignore_index"] < 0,
        "IGNORED": labels[0].args["ignore_index"] if labels else IGNORED,
    }
    return environment(TEMPLATES).get_template("saved_kinds.py.j2").render(names).strip()


def _saves_float32_beside_halves(pattern: Pattern) -> bool:
    saved = {node.dtype for node in pattern.outputs if not node.is_backward}
    return "torch.float32" in saved and any("float16" in node.dtype for node in pattern.nodes)


def size_names(pattern: Pattern) -> list[str]:
    sizes = leaves(
        [node.shape, *node.args.values(), *(use.shape for use in node.uses)]
        for node in pattern.nodes
    )
    return [*dict.fromkeys(n for size in sizes if isinstance(size, Size) for n in size.names)]


def _input_name(node: Node, pattern: Pattern) -> str:
    user = next(each for each in pattern.nodes if any(use.node is node for use in each.uses))
    words = node.name.split(".")
    name = "_".join(words[-2:]) if words[-1] in ("weight", "bias") else words[-1]
    return name.lstrip("0123456789") or (user.name if user.op in _PASSING else "")


def _weight_names(weights: Sequence[Node]) -> list[str]:
    """The ends of their paths, as short as keeps them apart."""
    paths = [node.name.split(".") for node in weights]
    names = Names(["layers", "forward", *dir(nn.Module())])
    found = []
    for path in paths:
        length = 2
        while length < len(path) and (
            path[-length].isdecimal() or sum(o[-length:] == path[-length:] for o in paths) > 1
        ):
            length += 1
        words = path[-length:]
        words = words[:-1] if words[1:] and words[-1] == "weight" else words
        found.append(names.claim("_".join(["layer", *words] if words[0].isdecimal() else words)))
    return found


def _draw(node: Node, limit: tuple[str, bool] | None) -> str:
    """`limit` is the end of an index's range, and whether it must have no repeats."""
    shape = node.in_memory
    sizes = lengths(shape) or "()"
    count = " * ".join(f"({n})" if isinstance(n, Size) else str(n) for n in shape if n != 1) or "1"
    if not node.draw:
        raise Unprintable("one of its inputs cannot be drawn")
    if (limit and limit[1] and count != "1") or (not limit and "randperm" in node.draw):
        text = f"torch.randperm({limit[0]})[:{count}]" if limit else f"torch.randperm({count})"
        return f"{text}.reshape({sizes}).to({node.dtype})"
    if limit:
        typed = "" if node.dtype == "torch.int64" else f", dtype={node.dtype}"
        text = f"torch.randint({limit[0]}, [{lengths(shape)}]{typed})"
        return with_ignored(text).replace(SHAPE, sizes) if str(IGNORED) in node.draw else text
    if SHAPE not in node.draw:
        return f"{node.draw}" if not shape else f"({node.draw}).reshape({sizes})"
    return node.draw.replace(f"({SHAPE},)", f"[{lengths(shape)}]").replace(SHAPE, sizes)


def _draw_offsets(pattern: Pattern) -> None:
    """A grouped product leaves the rows after its last group unwritten."""
    for node in (node for node in pattern.nodes if node.word == "_grouped_mm"):
        left, right, ends = (node.args.get(name) for name in ("self", "mat2", "offs"))
        if left and right and ends and ends.node.op == INPUT:
            total = left.shape[0] if len(right.shape) == 3 else right.shape[len(left.shape) - 2]
            drawn = f"torch.randint({total} + 1, [{ends.shape[0] - 1}]).sort().values"
            ends.node.draw = f"F.pad({drawn}, (0, 1), value={total}).int()"


def _index_limits(pattern: Pattern) -> dict[Node, tuple[str, bool]]:
    """A recorded position is one of many, so an index is drawn from all that it may be."""
    found: dict[Node, tuple[str, bool]] = {}
    for node in pattern.nodes:
        for index, length in _indices(node):
            source, spare = index.node, [str(length)]
            while (added := _count_added(source)) or source.op in _PASSING:
                source, count = added or (source.args["self"].node, 1)
                spare += [] if count == 1 else [f"({count}) + 1"]
            if "int" in source.dtype and source in pattern.inputs:
                limit = " - ".join(spare)
                limit = str(Size(limit).at({})) if not re.search("[a-z]", limit) else limit
                is_store = node.op in ("aten.index_copy.default", "aten.index_put.default")
                is_store = is_store and not node.args.get("accumulate")
                found.setdefault(source, (limit, is_store and source is index.node))
    return found


def _indices(node: Node) -> Iterator[tuple[Use, object]]:
    """Each index that it takes, with the length of the axis."""
    args = node.args
    if node.op == "aten.embedding.default":
        yield args["indices"], args["weight"].shape[0]
    elif node.word == "embedding_dense_backward":
        yield args["indices"], args["num_weights"]
    elif node.op.startswith("aten.nll_loss"):
        yield args["target"], args["self"].shape[-1]
    elif isinstance(args.get("index"), Use) and "dim" in args:
        yield args["index"], args["self"].shape[args["dim"]]
    elif node.op in ("aten.index.Tensor", "aten.index_put.default"):
        pairs = zip(args["indices"], args["self"].shape, strict=False)
        yield from ((index, length) for index, length in pairs if index)


def _count_added(node: Node) -> tuple[Node, object] | None:
    """For `position + arange(count)`, those two."""
    uses = [use.node for use in node.uses] if node.op == "aten.add.Tensor" else []
    for count, position in (uses, uses[::-1]) if len(uses) == 2 else ():
        if count.op == "arange" and count.args == {"start": 0, "step": 1} and count.shape:
            return position, count.shape[0]
    return None
