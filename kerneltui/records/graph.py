"""What a problem computes, apart from its names and sizes."""

import json

from kerneltui.records.base import Record, digest


class Graph(Record):
    """The traced operators with their wiring, in a form that problems can be compared by.

    Dead code, reshapes and the order of independent statements leave no mark on it.
    """

    outline: str  # a digest of the operators, wiring, types, axes and flags, without the numbers
    motif: str  # the same whatever the number of times that a layer or a step repeats
    links: tuple[str, ...] = ()  # each operator, and each pair "mm>relu" that is wired together
    tensors: tuple[str, ...] = ()  # the names of those that it uses, in an order set by the wiring
    # The numbers as Python literals, in that order too, under names like "convolution.stride[0]".
    constants: dict[str, tuple[str, ...]] = {}
    from_sizes: tuple[str, ...] = ()  # those that may come from a length, as 1 / sqrt(64) does

    @property
    def digest(self) -> str:
        """Equal for two problems that differ only in their names and sizes."""
        return digest(self.outline, json.dumps(self.constants, sort_keys=True))


def literal(number: float | None) -> str:
    """2 and 2.0 are one constant."""
    return repr(int(number) if isinstance(number, float) and number.is_integer() else number)
