"""A problem's vetting and baselines on one device, as they are kept between runs."""

import pickle
import time
from dataclasses import dataclass, field

from kerneltui.judge.messages import Baselines, Findings, Imprint
from kerneltui.records.cache import read_entry, write_entry
from kerneltui.records.measurement import Precision

_FOLDER = "vetted"
_MOST_KEPT = 300
_KEPT_SECONDS = 24 * 3600  # an unlucky reading must not last
_FAILURE_SECONDS = 600


@dataclass
class Kept:
    """It holds only while a worker finds the same `imprint`, and the card as fast as it was."""

    key: str
    asked: Precision | None
    findings: Findings
    fatal: frozenset[str]
    imprint: Imprint
    made: float = field(default_factory=time.time)
    compiled: dict[str, list[Baselines]] = field(default_factory=dict)  # by mode, for each size
    failures: dict[str, tuple[float, str]] = field(default_factory=dict)  # by mode: when, and why

    @staticmethod
    def load(key: str, precision: Precision | None) -> "Kept | None":
        """A search asks by name for the precision that its first vetting chose."""
        for asked in dict.fromkeys((precision, None)):
            if content := read_entry(_FOLDER, f"{key}-{asked}"):
                kept: Kept = pickle.loads(content)
                fits = precision in (asked, kept.findings.setup.precision)
                if fits and 0 <= time.time() - kept.made < _KEPT_SECONDS:
                    return kept
        return None

    def save(self) -> None:
        write_entry(_FOLDER, f"{self.key}-{self.asked}", pickle.dumps(self), _MOST_KEPT)

    def add_compiled(self, mode: str, readings: list[Baselines]) -> None:
        if not any(reading.is_disturbed for reading in readings):
            self.compiled[mode] = readings
            self.save()

    def add_failure(self, mode: str, cause: str) -> None:
        self.failures[mode] = time.time(), cause
        self.save()

    def recent_failure(self, mode: str) -> str | None:
        """Its cause may lie outside all that is watched, so it is soon tried again."""
        when, cause = self.failures.get(mode, (0, None))
        return cause if time.time() - when < _FAILURE_SECONDS else None
