"""What the user chose for a search."""

import re
from typing import Annotated, Literal

from pydantic import ConfigDict, Field, field_validator

from kerneltui.records.base import Record
from kerneltui.records.card import KNOWN_GPUS, Card
from kerneltui.records.measurement import CompileMode, Precision

Effort = Literal["low", "medium", "high"]
Strategy = Literal["branching", "sequential"]
Rate = Annotated[float, Field(ge=0)]  # dollars for a million tokens
Price = tuple[Rate, Rate]  # of input and of output

MAX_COUNT = 256  # of ideas or branches at one go
TUNE_SECONDS = 10.0


class Settings(Record):
    """A search's models, limits and devices."""

    model_config = ConfigDict(allow_inf_nan=False)

    models: tuple[str, ...] = ("none",)
    base_url: str | None = None
    servers: dict[str, str] = {}  # more addresses, each under the name that its specs start with
    prices: dict[str, Price] = {}  # by spec, or by provider for all its models
    effort: Effort | None = None
    rounds: int = Field(default=5, ge=0)  # after round 0
    ideas: int = Field(default=3, ge=1, le=MAX_COUNT)
    branches: int = Field(default=2, ge=1, le=MAX_COUNT)
    seeds: int = Field(default=2, ge=1)
    bank: bool = True
    team_bank: str | None = None  # a folder whose kernels seed it, and which gets its winner
    budget_usd: float | None = Field(default=None, ge=0)
    budget_tokens: int | None = Field(default=None, ge=0)
    device: str = "auto"  # as last asked for; each machine keeps its own choice
    ray: str | None = None  # a Ray cluster's address; kept for each machine like `device`
    for_gpu: str = "auto"  # one of KNOWN_GPUS to write and compile for; auto: the one that is met
    precision: Precision | None = None  # None: torch's own, until a GPU fixes it
    compile: CompileMode = CompileMode.DEFAULT
    strategy: Strategy = "branching"
    repairs: int = Field(default=2, ge=0)  # for each branch that fails
    tune_seconds: float = Field(default=TUNE_SECONDS, ge=0)  # for each kernel; 0: on request only
    profile: bool = True  # show the model its seeds' profiles and torch's, where permitted
    target: float | None = Field(default=None, gt=0)  # over the baseline, or eager torch
    near_floor: float = Field(default=0.97, ge=0)  # stop at this share of the floor; 0: never
    patience: int = Field(default=5, ge=0)  # stop after so many rounds with no new best; 0: never
    max_output_tokens: int | None = Field(default=None, ge=1)  # None: chosen for each model
    concurrency: int = Field(default=32, ge=1)  # calls at once to each model
    deadline_seconds: float = Field(default=2400, gt=0)  # for one call

    @field_validator("for_gpu")
    @classmethod
    def _known_gpu(cls, name: str) -> str:
        spelled = re.sub(r"NVIDIA|GEFORCE|[\s_-]", "", name.upper())
        if spelled not in (*KNOWN_GPUS, "AUTO"):
            raise ValueError(f"it should be auto or one of {', '.join(KNOWN_GPUS)}")
        return spelled if spelled in KNOWN_GPUS else "auto"

    def is_for(self, gpu: Card) -> bool:
        """Whether this GPU runs what is written for the one that `for_gpu` names."""
        return KNOWN_GPUS.get(self.for_gpu, gpu).capability == gpu.capability
