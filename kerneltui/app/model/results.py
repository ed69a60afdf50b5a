"""A whole model's search as the API returns it, and as the commands print it in JSON."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kerneltui.app.model.board import Board
from kerneltui.app.sessions import current_status
from kerneltui.present.model import Standing, verification_lines
from kerneltui.records.model import Verification
from kerneltui.store.session import Session


@dataclass(frozen=True)
class Optimized:
    """What `optimize` has found for a model. It prints as the end-to-end table."""

    session: Path
    state: str
    reason: str
    regions: tuple[dict[str, Any], ...]  # as in `optimize --list --json`
    result: Verification | None  # None until a region has a winner

    def __str__(self) -> str:
        return "\n".join(verification_lines(self.result)) if self.result else self.reason

    def export(self, folder: str | os.PathLike[str], *, force: bool = False) -> Path:
        """Writes the package, as `kerneltui export` does."""
        from kerneltui.app.model.verifying import export_model

        with Session(self.session) as session:
            export_model(session, Path(folder), force, lambda line: None)
        return Path(folder)


def optimized(session: Session) -> Optimized:
    status = current_status(session)
    with Board(session) as board:
        regions = tuple(map(region_fields, board.standings()))
    return Optimized(session.folder, status.state, status.reason, regions, session.verification)


def region_fields(standing: Standing) -> dict[str, Any]:
    region = standing.region
    return {
        **region.model_dump(include={"name", "phase", "time_us", "floor_us", "modules"}),
        "repeats": int(region.repeats) if region.repeats.is_integer() else region.repeats,
        "share": standing.share,
        "problem": standing.problem and str(standing.problem),
        "session": standing.session and str(standing.session),
        "state": "left" if standing.left_because else standing.state,
        "reason": standing.left_because or standing.reason,
        "best": standing.best,
        "best_us": standing.best_us,
        "speedup": standing.speedup,
        "usage": standing.usage.model_dump(),
    }
