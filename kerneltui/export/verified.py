"""What may be exported: a kernel with the measurement that found it right on a GPU."""

from dataclasses import dataclass

from kerneltui.export.gpus import gpu_verdicts, gpus_that_judged
from kerneltui.records.errors import UserError
from kerneltui.records.measurement import Measurement, Setup, TunedValues, Verdict
from kerneltui.records.problem import ProblemSource
from kerneltui.records.text import first_line
from kerneltui.store.session import Session

ONLY_OK_ON_A_GPU = "Only a kernel that was ok on a GPU can be exported."


@dataclass(frozen=True)
class Verified:
    """A kernel that may be exported."""

    problem: ProblemSource
    source: str
    tuned: TunedValues
    setup: Setup
    measurement: Measurement
    origin: str  # where the kernel came from, for the README
    notes: tuple[str, ...] = ()  # what came of judging it again


def check_measurement(measurement: Measurement | None, name: str) -> Measurement:
    if measurement is None:
        raise UserError(f"{name} has not been judged yet. {ONLY_OK_ON_A_GPU}")
    if measurement.verdict is not Verdict.OK:
        reason = first_line(measurement.reason).rstrip(".")
        raise UserError(f"{name} came out {measurement.verdict}: {reason}. {ONLY_OK_ON_A_GPU}")
    if measurement.emulated:
        raise UserError(f"{name} has only run on the emulator. {ONLY_OK_ON_A_GPU}")
    return measurement


def from_session(session: Session, number: int) -> Verified:
    if (candidate := session.candidates.get(number)) is None:
        raise UserError(f"{session.folder} has no candidate {number}. `kerneltui show` lists them.")
    latest = _gpu_verdict(session, number) or session.measurement(number)
    measurement = check_measurement(latest, f"Candidate {number}")
    return Verified(
        problem=session.origin.problem,
        source=session.text(candidate.source),
        tuned=candidate.tuned,
        setup=session.setups[measurement.setup],
        measurement=measurement,
        origin=f"candidate {number} of a search (author: {candidate.author})",
    )


def best_on_a_gpu(session: Session) -> list[int]:
    """The candidates that were ok on one, best first. Those of the latest card lead."""
    order = [setup.key for setup in gpus_that_judged(session)]
    timed = [
        (
            order.index(verdict.setup),
            session.best_under(verdict.setup) != candidate,
            verdict.timing.median_us,
            number,
        )
        for number, candidate in session.candidates.items()
        if (verdict := _gpu_verdict(session, number))
        and verdict.verdict is Verdict.OK
        and verdict.timing
    ]
    if not timed:
        raise UserError(
            f"No candidate of {session.folder} has been ok on a GPU. Judge them on one with "
            f"`kerneltui resume {session.folder}`."
        )
    return [number for *_, number in sorted(timed)]


def _gpu_verdict(session: Session, number: int) -> Measurement | None:
    """A card's last word on the kernel itself. The current setup's counts first."""
    verdicts = gpu_verdicts(session, number)
    current = [m for m in verdicts if session.setup and m.setup == session.setup.key]
    last = next(reversed(current or verdicts), None)
    if last and last.is_outdated:  # today's judge may have failed it on the emulator
        today = (m for m in session.measurements(number) if m.setup and not m.is_outdated)
        return next((m for m in today if m.verdict.blames_kernel), last)
    return last
