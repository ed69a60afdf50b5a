"""What may be exported: a kernel with the measurement that found it right on a GPU."""

from dataclasses import dataclass

from kerneltui.export.gpus import gpu_verdicts, gpus_that_judged
from kerneltui.records.errors import UserError
from kerneltui.records.measurement import Measurement, Setup, TunedValues, Verdict
from kerneltui.records.problem import ProblemSource
from kerneltui.store.session import Session

ONLY_OK_ON_A_GPU = "Only a kernel that was ok on a GPU can be exported."


@dataclass(frozen=True)
class Verified:
    problem: ProblemSource
    source: str
    tuned: TunedValues
    setup: Setup
    measurement: Measurement
    origin: str  # where the kernel came from, for the README


def check_measurement(measurement: Measurement | None, name: str) -> Measurement:
    if measurement is None:
        raise UserError(f"{name} has not been judged yet. {ONLY_OK_ON_A_GPU}")
    if measurement.verdict is not Verdict.OK:
        reason = measurement.reason.partition("\n")[0].rstrip(".")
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


def best_on_a_gpu(session: Session) -> int:
    """The session's best or, if it has since gone to the emulator, the best on its last card."""
    if session.best and session.setup and not session.setup.card.emulated:
        return session.best.id
    order = [setup.key for setup in gpus_that_judged(session)]
    timed = [
        (order.index(verdict.setup), verdict.timing.median_us, number)
        for number in session.candidates
        if (verdict := _gpu_verdict(session, number))
        and verdict.verdict is Verdict.OK
        and verdict.timing
    ]
    if not timed:
        raise UserError(
            f"No candidate of {session.folder} has been ok on a GPU. Judge them on one with "
            f"`kerneltui resume {session.folder}`."
        )
    return min(timed)[2]


def _gpu_verdict(session: Session, number: int) -> Measurement | None:
    """A card's last word on the kernel itself. The current setup's counts first."""
    verdicts = gpu_verdicts(session, number)
    current = [m for m in verdicts if session.setup and m.setup == session.setup.key]
    return next(reversed(current or verdicts), None)
