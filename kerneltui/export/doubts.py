"""The caveats that hold for an export whatever its format."""

from collections.abc import Iterator

from kerneltui.export.blueprint import Blueprint
from kerneltui.export.verified import Verified
from kerneltui.records.measurement import Precision


def doubts(verified: Verified, blueprint: Blueprint) -> Iterator[str]:
    info, measurement = verified.setup.problem, verified.measurement
    passed = blueprint.tensors((*blueprint.once, *blueprint.steps))
    ignored = {tensor.name for tensor in info.parameters} - passed - set(info.updated_buffers)
    if ignored:
        yield f"The kernel never reads {', '.join(sorted(ignored))}: other values change nothing."
    if measurement.precision is Precision.PAPER:
        yield "It was only checked by allclose at 1e-2 on the given inputs, which proves little."
    if measurement.under_floor:
        yield "Its time is under the floor, faster than the card should allow: doubt it."
