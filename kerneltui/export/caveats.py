"""The caveats that hold for an export whatever its format."""

from collections.abc import Iterator, Sequence

from kerneltui.export.blueprint import Blueprint
from kerneltui.export.verified import Verified
from kerneltui.present.status import IGNORE_NAN_NOTICE, OLDER_JUDGE_NOTICE
from kerneltui.records.measurement import IGNORED_LABEL, Precision
from kerneltui.records.text import format_some

_MOST_NAMED = 8


def verdict_caveats(verified: Verified) -> Iterator[str]:
    measurement = verified.measurement
    if measurement.is_outdated:
        yield f"{OLDER_JUDGE_NOTICE} Export it on a machine with its GPU to have it judged again."
    if verified.problem.ignore_nan:
        yield IGNORE_NAN_NOTICE
    if measurement.precision is Precision.PAPER:
        yield "It was only checked by allclose at 1e-2 on the given inputs, which proves little."
    if measurement.under_floor:
        yield "Its time is under the floor, faster than the GPU should allow: doubt it."


def assumed_tables(verified: Verified, blueprint: Blueprint) -> tuple[str, ...]:
    """The module's tensors that an export must guard by value."""
    info, measurement = verified.setup.problem, verified.measurement
    if not measurement.is_outdated:
        return measurement.assumed
    known = blueprint.tensors((*blueprint.once, *blueprint.steps)) | set(info.updated_buffers)
    # BatchNorm's result in eval mode does not depend on its count, which every checkpoint changes.
    names = (t.name for t in info.parameters if not t.name.endswith(".num_batches_tracked"))
    return tuple(name for name in names if name not in known)


def assumed_labels(verified: Verified) -> tuple[str, ...]:
    """The inputs that an export must search for the ignored label. An older judge never asked."""
    info, measurement = verified.setup.problem, verified.measurement
    if measurement.is_outdated and info.ignores_labels:
        return tuple(tensor.name for tensor in info.inputs if tensor.dtype.startswith("int"))
    return measurement.assumed_labels


def labels_text(labels: Sequence[str]) -> str:
    names = format_some(labels, _MOST_NAMED)
    return (
        f"The kernel was not seen to ignore the label {IGNORED_LABEL} as torch does, so each call "
        f"waits for the GPU and looks for it in {names}."
    )


def built_in_text(tables: Sequence[str]) -> str:
    names = format_some(tables, _MOST_NAMED)
    return f"The kernel may have the problem's own values of {names} built in."
