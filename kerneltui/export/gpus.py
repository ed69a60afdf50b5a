"""What GPUs said in a session, which may since have gone to another card or to the emulator."""

from kerneltui.records.measurement import Measurement, Setup
from kerneltui.store.session import Session


def gpu_verdicts(session: Session, candidate: int) -> list[Measurement]:
    """Those on the kernel itself, oldest first."""
    return [
        measurement
        for measurement in session.measurements(candidate)
        if measurement.verdict.is_decided
        and not measurement.emulated
        and measurement.setup in session.setups
    ]


def gpus_that_judged(session: Session) -> list[Setup]:
    """The setups under which a GPU gave any such verdict, latest first."""
    keys = {m.setup for candidate in session.candidates for m in gpu_verdicts(session, candidate)}
    setups = [setup for setup in reversed(session.setups.values()) if setup.key in keys]
    return sorted(setups, key=lambda setup: setup is not session.setup)
