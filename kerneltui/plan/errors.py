"""The ways in which a candidate fails. Each becomes a verdict."""

from typing import ClassVar

from kerneltui.records.measurement import Verdict


class CandidateError(Exception):
    """A fault of the candidate, as opposed to one of the problem or the machine."""

    verdict: ClassVar[Verdict]

    def __init__(self, reason: str, line: int | None = None) -> None:
        super().__init__(reason, line)
        self.reason = reason
        self.line = line  # in the candidate's own file

    def __str__(self) -> str:
        return self.reason


class PlanError(CandidateError):
    """The plan is malformed, or does not suit the problem, the card or the kernels."""

    verdict = Verdict.PLAN_ERROR


class CompileError(CandidateError):
    """The device code does not compile."""

    verdict = Verdict.COMPILE_ERROR


class NeedsGpu(CandidateError):
    """This device cannot run the kernel, which may yet be correct."""

    verdict = Verdict.NEEDS_GPU


class KernelFault(CandidateError):
    """The kernel crashed as it ran."""

    verdict = Verdict.CRASH
