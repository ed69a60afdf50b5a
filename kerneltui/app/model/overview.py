"""A whole model as a board shows it."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from kerneltui.app import control
from kerneltui.app.glances import Glances
from kerneltui.app.model.board import Board, Progress, progress_of
from kerneltui.app.model.regions import change_regions, search_folder
from kerneltui.app.overview import Overview, Row, Sheet, Wish, search_facts
from kerneltui.app.sessions import current_status
from kerneltui.present.figures import format_factor
from kerneltui.present.model import Standing, headline, survey_line, verification_lines
from kerneltui.records import commands
from kerneltui.records.errors import UserError
from kerneltui.records.model import Recut
from kerneltui.records.search import State
from kerneltui.records.settings import Settings
from kerneltui.records.text import format_some
from kerneltui.store.lease import is_held
from kerneltui.store.session import Session

_MOST_MODULES = 6


class _GlancingBoard(Board):
    """It knows only what it has had time to read, and outlives a damaged search."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.glances = Glances(lambda search: (progress_of(search), search_facts(search)))

    def folder_of(self, name: str) -> Path:
        return search_folder(self.session.folder, name)

    def progress(self, name: str) -> Progress:
        if fault := self.glances.faults.get(folder := self.folder_of(name)):
            return Progress(state=State.FAILED, reason=fault)
        return self.glances.found.get(folder, (Progress(), ()))[0]


class ModelOverview(Overview):
    """Its rows are regions, which can also be split and merged."""

    NOUN = "region"

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._session = Session(folder)
        self._board = _GlancingBoard(self._session)
        self._glances = self._board.glances

    def close(self) -> None:
        self._glances.close()
        self._session.close()

    def look(self, has_time: Callable[[], bool]) -> Sheet:
        session, board = self._session, self._board
        session.refresh()
        self._glances.update(map(board.folder_of, session.regions), has_time)
        unread = len(self._glances.unread)
        survey, result, status = session.survey, session.verification, current_status(session)
        assert survey
        name, standings = session.origin.problem.name, board.standings()
        is_current = True
        if result and not unread:
            from kerneltui.app.model.verifying import is_verified  # it would delay the first paint

            is_current = is_verified(board)
        lines = verification_lines(result) if result else []
        if result and not is_current:
            lines.append("The regions' winners have changed since.")
        timed = result if result and result.on_gpu and result.kept else None
        total = Row(
            "whole model",
            status.state,
            torch_us=timed.compiled.time_us if timed else survey.time_us,
            best_us=timed.ours.time_us if timed else None,
            speedup=timed.speedup if timed else None,
            usage=board.usage,
        )
        left = [f"Stays with torch: {cause}" for cause in survey.left]
        return Sheet(
            name=name,
            status=status,
            headline=headline(result) if result and is_current else self._forecast(standings),
            total=total,
            rows=[*map(self._row, standings)],
            torch="torch.compile" if survey.on_gpu else "CPU time",
            result=[*lines, *([""] if lines else []), survey_line(name, survey), *left],
            device=survey.device,
            settings=session.settings,
            is_running=is_held(self.folder) and not session.steering.paused,
            unread=unread,
        )

    def _forecast(self, standings: list[Standing]) -> str:
        """Until the whole has been verified, its gain can only be estimated from the regions'."""
        if self._glances.unread:
            return ""
        winners = [each for each in standings if each.has_winner]
        count = f"{len(winners)} of {len(standings)} regions have a winner"
        saved = sum(each.share * (1 - 1 / each.speedup) for each in winners if each.speedup)
        if not saved:
            return count
        return f"about {format_factor(1 / (1 - saved))} torch.compile, not verified · {count}"

    def _row(self, standing: Standing) -> Row:
        region = standing.region
        folder = self._board.folder_of(region.name)
        _, facts = self._glances.found.get(folder, (None, ()))
        result = self._session.verification
        kernels = (k for k in (result.kernels if result else ()) if k.region == region.name)
        return Row(
            region.name,
            None if folder in self._glances.unread else standing.state,
            standing.reason,
            standing.session,
            is_favoured=standing.is_favoured,
            is_skipped=region.name in self._session.cut.skipped,
            left_because=standing.left_because,
            repeats=region.repeats,
            share=standing.share,
            torch_us=region.time_us,
            best_us=standing.best_us,
            floor_us=region.floor_us,
            speedup=standing.speedup,
            is_emulated=standing.is_emulated,
            usage=standing.usage,
            facts=(
                *facts,
                ("left out", next((kernel.cause for kernel in kernels), "")),
                ("modules", format_some(region.modules, _MOST_MODULES)),
                ("pass", region.phase if region.phase == "backward" else ""),
            ),
            source=region.problem.text if region.problem else "",
        )

    def own_settings(self) -> Settings:
        return self._session.settings

    def wish(self, wish: Wish, name: str) -> None:
        named = {each: [name] if each == wish else [] for each in ("skip", "favour", "restore")}
        change_regions(self.folder, None, named["skip"], named["favour"], named["restore"])

    def recut(self, change: Recut) -> str:
        return change_regions(self.folder, change)

    def change(self, changes: Mapping[str, Any]) -> None:
        control.change_settings(self.folder, dict(changes))

    def pause(self) -> None:
        self._send(commands.Pause())

    def resume(self) -> None:
        self._send(commands.Resume())

    def run_unattended(self) -> None:
        self._send(commands.RunRounds())

    def export(self, folder: Path) -> str:
        """Verifies the model first, if its winners have changed."""
        from kerneltui.app.model.verifying import export_model

        with Session(self.folder) as session:
            _, caveats, usage = export_model(session, folder, False, lambda line: None)
        return "\n".join([f"Exported to {folder}. {usage}", *caveats])

    def _send(self, command: commands.Command) -> None:
        if (receipt := control.send(self.folder, command)).refused:
            raise UserError(receipt.message)
