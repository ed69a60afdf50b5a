"""A capture from start to end: run the original, write its copy, and compare the two."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from kerneltui.capturing.model import Draft, write_problem
from kerneltui.capturing.origins import Unwritable
from kerneltui.capturing.running import Watch, restored, run, undisturbed
from kerneltui.capturing.sizes import Sizes, find_sizes
from kerneltui.capturing.subject import Subject
from kerneltui.capturing.verifying import shape_probe, verify
from kerneltui.problem.load import is_out_of_memory
from kerneltui.records.errors import UserError


def capture_problem(
    subject: Subject, path: Path, origin: str = "", hints: Mapping[str, int] | None = None
) -> tuple[dict[str, str], list[str]]:
    """The files to write, by name, and any caveats. `hints` are names for sizes."""
    write = partial(write_problem, subject, path, f"Captured by kerneltui: {subject.name}{origin}.")
    try:
        with undisturbed():
            # A first draft, with plain numbers for sizes, is what the sizes are tried on.
            draft = write(Sizes(), {}, keeps_all=False)
            expected, watch = _run_original(subject, draft)

            def finished(draft: Draft, keeps_all: bool) -> tuple[dict[str, str], list[str]]:
                runs = shape_probe(subject, draft)
                sizes = find_sizes(subject.tensors, draft.holder, runs, hints or {})
                draft = write(sizes, watch.indexed, keeps_all)
                return draft.source.files, verify(subject, draft, expected)

            try:
                return finished(draft, keeps_all=False)
            except UserError:
                # A library's code is not copied, and may read attributes that nothing mentions.
                with suppress(UserError, Unwritable):
                    return finished(write(Sizes(), {}, keeps_all=True), keeps_all=True)
                raise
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
