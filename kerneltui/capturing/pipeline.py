"""A capture from start to end: run the original, write its copy, and compare the two."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import nn

from kerneltui.capturing.layers import attributes
from kerneltui.capturing.model import Draft, write_problem
from kerneltui.capturing.origins import Unwritable, is_torchs
from kerneltui.capturing.running import Watch, restored, run, undisturbed
from kerneltui.capturing.sizes import Sizes, find_sizes
from kerneltui.capturing.subject import Subject
from kerneltui.capturing.verifying import shape_probe, verify
from kerneltui.problem.load import is_out_of_memory

_IMAGE_LAYERS = (nn.modules.conv._ConvNd, nn.modules.batchnorm._NormBase, nn.GroupNorm)


def capture_problem(
    subject: Subject, path: Path, origin: str = "", hints: Mapping[str, int] | None = None
) -> tuple[dict[str, str], list[str]]:
    """The files to write, by name, and any caveats. `hints` are names for sizes."""
    summary = (
        f"{subject.name[0].upper()}{subject.name[1:]}" if " " in subject.name else subject.name
    )
    summary += f", captured{origin} by kerneltui."
    try:
        with undisturbed():
            # A first draft, with plain numbers for sizes, is what the sizes are tried on.
            draft = write_problem(subject, path, summary, Sizes(), {})
            expected, watch = _run_original(subject, draft)
            has_images = any(isinstance(m, _IMAGE_LAYERS) for m in draft.holder.modules())
            names = hints or _own_numbers(draft.holder)
            sizes = find_sizes(subject.tensors, shape_probe(subject, draft), names, has_images)
            draft = write_problem(subject, path, summary, sizes, watch.indexed)
            return draft.source.files, verify(subject, draft, expected)
    except Unwritable as cause:
        raise subject.refusal(str(cause)) from None


def _run_original(subject: Subject, draft: Draft) -> tuple[dict[str, Any], Watch]:
    try:
        with restored([draft.holder, *draft.met]):
            expected, watch = run(subject.target, subject.args, subject.kwargs, subject.tensors)
    except Exception as error:
        if is_out_of_memory(error):
            raise
        cause = f"on the example inputs it raises {type(error).__name__}: {error}"
        raise subject.refusal(cause) from error
    if watch.foreign_ops:
        raise subject.refusal(
            f"it calls the custom operator {watch.foreign_ops[0]}, which the file could not bring "
            "with it. Capture a version in plain torch"
        )
    return expected, watch


def _own_numbers(module: nn.Module) -> dict[str, int]:
    own = {} if is_torchs(type(module)) else attributes(module)
    return {name: value for name, value in own.items() if type(value) is int and value > 1}
