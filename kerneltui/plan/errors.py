"""The ways in which a candidate fails. Each becomes a verdict."""

from typing import ClassVar

from kerneltui.records.measurement import Verdict


class CandidateError(Exception):
    verdict: ClassVar[Verdict]

    def __init__(self, reason: str, line: int | None = None) -> None:
        super().__init__(reason, line)
        self.reason = reason
        self.line = line  # in the candidate's own file

    def __str__(self) -> str:
        return self.reason


class PlanError(CandidateError):
    verdict = Verdict.PLAN_ERROR


class CompileError(CandidateError):
    verdict = Verdict.COMPILE_ERROR


class NeedsGpu(CandidateError):
    verdict = Verdict.NEEDS_GPU


class KernelFault(CandidateError):
    verdict = Verdict.CRASH
