"""A capture from start to end: run the original, write its copy, and compare the two."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from kerneltui.capturing.destination import Destination
from kerneltui.capturing.marks import Example
from kerneltui.capturing.model import Draft, write_problem
from kerneltui.capturing.origins import Unwritable
from kerneltui.capturing.parts import SavedInputs
from kerneltui.capturing.running import restored, run, undisturbed
from kerneltui.capturing.sizes import Sizes, find_sizes
from kerneltui.capturing.subject import Subject, with_autocast
from kerneltui.capturing.verifying import Original, VerifiedCopy, shape_probe, verify
from kerneltui.capturing.wrappers import redirects_of
from kerneltui.present.figures import format_bytes
from kerneltui.problem import captured
from kerneltui.problem.load import is_out_of_memory
from kerneltui.problem.state import State
from kerneltui.problem.tracing import storage_of
from kerneltui.records.errors import UserError

_MOST_SAVED_BYTES = 10**9
_SAVED = """

# Names the real inputs, which only the machine that captured them has.
{constant} = "{digest}"
"""


@dataclass
class Written:
    """The files to write, by name, and what the user should know."""

    files: dict[str, str]
    caveats: list[str]
    saved_inputs: SavedInputs | None = None


def capture_problem(
    subject: Subject,
    destination: Destination,
    origin: str = "",
    hints: Mapping[str, int] | None = None,
) -> Written:
    """`hints` are names for sizes."""
    summary = f"Captured by kerneltui: {subject.name}{origin}."
    try:
        with undisturbed(), with_autocast({}):
            verified, caveats = _verified(subject, destination, summary, hints or {})
    except Unwritable as cause:
        raise subject.refusal(str(cause)) from None
    destination.check(verified.files)
    written = Written(dict(verified.files), caveats)
    if destination.save_inputs is not False:
        _save_inputs(verified, destination, written)
    return written


def _verified(
    subject: Subject, destination: Destination, summary: str, hints: Mapping[str, int]
) -> tuple[VerifiedCopy, list[str]]:
    write = partial(write_problem, subject, destination.path, summary)
    # A first draft, with plain numbers for sizes, is what the sizes are tried on.
    draft = write(Sizes(), {}, (), keeps_all=False)
    original = _run_original(subject, draft)
    state = original.state
    if subject.redirects:
        draft = write(Sizes(), {}, state, keeps_all=False)
    examples = {name: Example(t, original.watch.uses[name]) for name, t in subject.tensors.items()}

    def finished(draft: Draft, keeps_all: bool) -> tuple[VerifiedCopy, list[str]]:
        sizes = find_sizes(subject.tensors, draft.holder, shape_probe(subject, draft), hints)
        verified = verify(subject, write(sizes, examples, state, keeps_all), original)
        caveats = []
        with_nan = [n for n, e in examples.items() if any(math.isnan(m.value) for m in e.marks)]
        if verified.draw_fault and with_nan:
            for example in examples.values():
                example.marks = [mark for mark in example.marks if not math.isnan(mark.value)]
            verified = verify(subject, write(sizes, examples, state, keeps_all), original)
            caveats.append(
                f"get_inputs() leaves out the NaNs of {', '.join(with_nan)}, since no other input "
                "tells which places are unused. Edit it to put them there."
            )
        if verified.draw_fault:
            caveats.append(f"{verified.draw_fault}. Edit it to draw inputs that are valid.")
        return verified, caveats

    try:
        return finished(draft, keeps_all=False)
    except UserError:
        # A library's code is not copied, and may read attributes that nothing mentions.
        with suppress(UserError, Unwritable):
            return finished(write(Sizes(), {}, state, keeps_all=True), keeps_all=True)
        raise


def _run_original(subject: Subject, draft: Draft) -> Original:
    before = State(draft.holder)
    try:
        with (
            restored([draft.holder, *draft.met]),
            with_autocast(subject.autocast),
            redirects_of(draft.holder) as subject.redirects,
        ):
            results, watch = run(
                subject.target, subject.args, subject.kwargs, subject.tensors, subject.needs_grad
            )
            replaced = before.rebound()
    except Exception as error:
        if "require grad" in str(error) and not subject.needs_grad:
            subject.needs_grad = True
            return _run_original(subject, draft)
        if is_out_of_memory(error):
            raise
        cause = f"on the example inputs it raises {type(error).__name__}: {error}"
        raise subject.refusal(cause) from error
    if watch.foreign_ops:
        raise subject.refusal(
            f"it calls the custom operator {watch.foreign_ops[0]}, which the file could not bring "
            "with it. Capture a version in plain torch"
        )
    old = (before.tensors[before.aliases.get(name, name)] for name in replaced)
    return Original(results, watch, watch.written | set(map(storage_of, old)))


def _save_inputs(verified: VerifiedCopy, destination: Destination, written: Written) -> None:
    size = sum(tensor.nbytes for tensor in verified.inputs.values())
    unsaved = "the example inputs are not saved, so kernels are judged on draws alone."
    if size > _MOST_SAVED_BYTES and not destination.save_inputs:
        written.caveats.append(
            f"{unsaved} They take {format_bytes(size)}: --save-inputs "
            "(save_inputs=True) saves them."
        )
        return
    try:
        digest = captured.save(verified.inputs)
    except UserError as error:
        written.caveats.append(f"{unsaved} {error}")
        return
    written.files[destination.path.name] += _SAVED.format(constant=captured.CONSTANT, digest=digest)
    written.saved_inputs = SavedInputs(path=str(captured.path_of(digest)), bytes=size)
