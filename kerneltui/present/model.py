"""A whole model's regions and its end-to-end result, in words and tables."""

from dataclasses import dataclass
from pathlib import Path

from kerneltui.present.figures import aligned, format_bytes, format_factor, format_time
from kerneltui.records.model import Region, Run, Survey, Verification, Wiring
from kerneltui.records.search import State, Usage

CPU_NOTICE = "These are times on the CPU, and say little about a GPU."


@dataclass(frozen=True)
class Standing:
    """One region, and how far its search has come."""

    region: Region
    share: float  # of the model's time
    problem: Path | None
    session: Path | None
    is_favoured: bool
    left_because: str  # why it stays with torch, whatever a search might find
    state: State
    reason: str
    best: int | None
    best_us: float | None
    speedup: float | None  # over torch at its fastest; None on the emulator
    is_emulated: bool
    usage: Usage
    is_paired: bool = False  # it is one pass of an operator, so only the sum of both must be faster

    @property
    def has_winner(self) -> bool:
        """On the emulator, any correct kernel is one."""
        is_faster = self.is_emulated or self.is_paired or (self.speedup or 0) > 1
        return self.best is not None and is_faster and not self.left_because

    @property
    def state_text(self) -> str:
        if self.left_because:
            return f"stays with torch: {self.left_because}"
        return f"{self.state}{', favoured' if self.is_favoured else ''}"


def survey_line(name: str, survey: Survey) -> str:
    how = "under torch.compile" if survey.on_gpu else "in eager torch"
    call = "training step" if survey.train else "call"
    line = f"{name}: a {call} takes {format_time(survey.time_us)} {how} on {survey.device}."
    line = line if survey.on_gpu else f"{line} {CPU_NOTICE}"
    return f"{line} {saved_line(survey.pair)}" if survey.pair else line


def saved_line(pair: Wiring) -> str:
    more = format_bytes(pair.saved_bytes) if pair.saved_bytes else "nothing"
    return f"With --save {pair.save}, it keeps {more} besides its inputs and results."


def headline(result: Verification) -> str:
    if not result.kept:
        return "No kernel makes the model faster, so it stays as torch.compile makes it."
    if not result.on_gpu:
        return "The model is correct with its kernels on the emulator. Only a GPU can time them."
    over_eager = format_factor(result.eager.time_us / result.ours.time_us)
    return (
        f"{format_time(result.ours.time_us)} on {result.device} · "
        f"{format_factor(result.speedup)} torch.compile · {over_eager} eager"
    )


def peer_line(name: str, run: Run, result: Verification | None) -> str:
    memory = "" if run.peak_bytes is None else f" and {format_bytes(run.peak_bytes)} at its peak"
    line = f"{name} takes {format_time(run.time_us)}{memory}."
    if not (result and result.on_gpu and result.kept):
        return line
    return f"{line} kerneltui is {format_factor(run.time_us / result.ours.time_us)} as fast."


def verification_lines(result: Verification) -> list[str]:
    def row(name: str, run: Run) -> list[str]:
        memory = "" if run.peak_bytes is None else format_bytes(run.peak_bytes)
        return [name, format_time(run.time_us), memory]

    table = [
        ["", "time" if result.on_gpu else "CPU time", "peak memory" if result.on_gpu else ""],
        row("eager", result.eager),
        row(f"torch.compile ({result.compiled_mode})", result.compiled),
        row(f"kerneltui ({result.mode if result.on_gpu else 'emulated'})", result.ours),
    ]
    errors = (
        f"On new inputs, its error against a run in a wider type is {result.error:.1e}. "
        f"The original's is {result.own_error:.1e}."
    )
    if result.drifts:
        errors += (
            f" In training, its loss strays from the original's by {result.drifts[0]:.1e}, "
            f"and torch.compile's by {result.drifts[1]:.1e}."
        )
    kernels = []
    for kernel in result.kernels:
        saves = "kept" if kernel.saved_us is None else f"saves {format_time(kernel.saved_us)}"
        effect = f"left out, because {kernel.cause}" if kernel.cause else saves
        kernels.append(f"{kernel.region} (candidate {kernel.candidate}): {effect}.")
    return [headline(result), "", *aligned(table), "", errors, *kernels]
