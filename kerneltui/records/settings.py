"""What the user chose for a search."""

from typing import Literal

from pydantic import Field

from kerneltui.records.base import Record
from kerneltui.records.measurement import CompileMode, Precision

Effort = Literal["low", "medium", "high"]


class Settings(Record):
    models: tuple[str, ...] = ("none",)
    base_url: str | None = None
    effort: Effort | None = None
    rounds: int = Field(default=5, ge=0)  # after round 0
    ideas: int = Field(default=3, ge=1)
    branches: int = Field(default=2, ge=1)
    seeds: int = Field(default=2, ge=1)
    bank: bool = True
    budget_usd: float | None = Field(default=None, ge=0)
    budget_tokens: int | None = Field(default=None, ge=0)
    device: str = "auto"
    precision: Precision | None = None  # None: torch's own, until a GPU fixes it
    compile: CompileMode = CompileMode.DEFAULT
