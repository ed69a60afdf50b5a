"""Names for the inputs' sizes, and which of them can change without changing the weights."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from torch import Tensor, nn

from kerneltui.capturing.document import Document, identifier
from kerneltui.capturing.layers import attributes
from kerneltui.capturing.origins import is_torchs

Axis = tuple[str, int]  # an input's name, and one of its axes
Runs = Callable[[Mapping[Axis, int]], bool]  # whether `forward` takes these other lengths

_MOST_TRIES = 12  # for each length
_MOST_MULTIPLE = 8
_EMULATED = (2, 8, 32)  # lengths to try for the emulator
_IMAGE_LAYERS = (nn.modules.conv._ConvNd, nn.modules.batchnorm._NormBase, nn.GroupNorm)
_IMAGE_AXES = {
    3: ("batch", "channels", "length"),
    4: ("batch", "channels", "height", "width"),
    5: ("batch", "channels", "depth", "height", "width"),
}
_USUAL_AXES = {1: ("length",), 2: ("rows", "features"), 3: ("batch", "tokens", "features")}


@dataclass
class NamedSize:
    """A named constant for axes of one length."""

    name: str
    length: int
    axes: tuple[Axis, ...]
    is_free: bool


@dataclass
class Sizes:
    """The size constants of a captured problem."""

    named: list[NamedSize] = field(default_factory=list)
    emulated: dict[str, int] = field(default_factory=dict)

    def declared(self, document: Document) -> list[str]:
        lines = []
        for size in self.named:
            document.claim(size.name, repr(size.length))
            lines.append(
                f"{size.name} = {size.length}"
                + ("" if size.is_free else "  # the model is built for it")
            )
        if self.emulated:
            entries = ", ".join(f'"{name}": {length}' for name, length in self.emulated.items())
            lines += ["", f"EMULATOR_SHAPES = {{{entries}}}"]
        return lines

    def of_input(self, name: str, tensor: Tensor) -> list[str]:
        names = {axis: size.name for size in self.named for axis in size.axes}
        return [names.get((name, axis), str(length)) for axis, length in enumerate(tensor.shape)]

    def of_weights(self, length: int) -> str:
        for size in sorted(self.named, key=lambda size: -size.length):
            times, rest = divmod(length, size.length)
            if size.is_free or rest:
                continue
            if times == 1:
                return size.name
            if 1 < times <= _MOST_MULTIPLE < size.length:
                return f"{times} * {size.name}"
        return str(length)

    def named_for(self, length: int) -> str | None:
        alike = sorted(
            (s for s in self.named if s.length == length > 1), key=lambda s: not s.is_free
        )
        return alike[0].name if alike else None

    def of_total(self, length: int) -> str | None:
        """A size, or the product of two, as a paged cache's capacity is."""
        pairs = itertools.combinations((size for size in self.named if size.length > 1), 2)
        products = (f"{a.name} * {b.name}" for a, b in pairs if a.length * b.length == length)
        return self.named_for(length) or next(products, None)

    def of_indexed(self, length: int, is_weight: bool) -> str:
        free = (size.name for size in self.named if size.is_free and size.length == length)
        return self.of_weights(length) if is_weight else next(free, self.of_weights(length))


def find_sizes(
    inputs: Mapping[str, Tensor], model: nn.Module, runs: Runs, hints: Mapping[str, int]
) -> Sizes:
    """`hints` are names that the user's code has for numbers."""
    places: dict[int, dict[int, list[Axis]]] = {}  # by length, then by position
    for number, (name, tensor) in enumerate(inputs.items()):
        for axis, length in enumerate(tensor.shape):
            is_broadcast = length == 1 and (
                axis == tensor.dim() - 1 or (number and axis not in places.get(1, ()))
            )
            if length and not is_broadcast:
                places.setdefault(length, {}).setdefault(axis, []).append((name, axis))
    can_probe = runs({})
    sizes = [
        size
        for length, groups in places.items()
        for size in _split(length, list(groups.values()), runs if can_probe else None)
    ]
    order = list(inputs)
    sizes.sort(key=lambda size: (order.index(size.axes[0][0]), size.axes[0][1]))
    _name(sizes, inputs, model, hints)
    return Sizes(sizes, _emulated(sizes, runs) if can_probe else {})


def _name(
    sizes: Sequence[NamedSize],
    inputs: Mapping[str, Tensor],
    model: nn.Module,
    hints: Mapping[str, int],
) -> None:
    has_images = any(isinstance(module, _IMAGE_LAYERS) for module in model.modules())
    own = {} if is_torchs(type(model)) else attributes(model)
    document = Document()
    for size in sizes:
        hinted = [name for name, length in hints.items() if length == size.length]
        if not hinted and not size.is_free:
            hinted = [name for name, n in own.items() if type(n) is int and n == size.length]
        is_clear = len(hinted) == 1 == sum(other.length == size.length for other in sizes)
        name, axis = size.axes[0]
        is_first = name == next(iter(inputs))
        usual = _usual_name(inputs[name], axis, has_images) if is_first else None
        wish = hinted[0] if is_clear else usual or f"{identifier(name).strip('_')}_dim{axis}"
        size.name, _ = document.claim(wish, size.axes)


def _split(length: int, groups: Sequence[list[Axis]], runs: Runs | None) -> Iterator[NamedSize]:
    """Lengths may be equal by chance. The fewest axes that can change together are one size."""
    left = list(groups)
    others = [2 * length, length // 2] if length >= 4 else [2 * length]
    while runs and left:
        subsets = (c for n in range(1, len(left)) for c in itertools.combinations(left, n))
        for subset in (*itertools.islice(subsets, _MOST_TRIES), tuple(left)):
            axes = tuple(axis for group in subset for axis in group)
            if any(runs(dict.fromkeys(axes, other)) for other in others):
                yield NamedSize("", length, axes, is_free=True)
                left = [group for group in left if group not in subset]
                break
        else:
            break
    if left and length > 1:
        yield NamedSize("", length, tuple(axis for group in left for axis in group), is_free=False)


def _usual_name(tensor: Tensor, axis: int, has_images: bool) -> str | None:
    if tensor.dim() == 2 and not tensor.is_floating_point():
        return ("batch", "tokens")[axis]
    names = (has_images and _IMAGE_AXES.get(tensor.dim())) or _USUAL_AXES.get(tensor.dim())
    return names[axis] if names else "batch" if axis == 0 else None


def _emulated(sizes: Sequence[NamedSize], runs: Runs) -> dict[str, int]:
    """Small enough for the emulator, which is thousands of times slower than a card."""
    chosen: dict[str, int] = {}
    lengths: dict[Axis, int] = {}
    for number, size in enumerate(size for size in sizes if size.is_free):
        for length in _EMULATED[1:] if number else _EMULATED:
            if length < size.length and runs(lengths | dict.fromkeys(size.axes, length)):
                chosen[size.name] = length
                lengths |= dict.fromkeys(size.axes, length)
                break
    return chosen
