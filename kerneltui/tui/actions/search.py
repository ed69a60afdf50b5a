"""Steering the search as a whole."""

from functools import partial
from typing import Any

from kerneltui.app import control
from kerneltui.present.figures import format_count
from kerneltui.present.notices import reserved_notice
from kerneltui.records import commands
from kerneltui.tui.dialogs.budget import budget_form
from kerneltui.tui.dialogs.dialog import Field, Form, count_from
from kerneltui.tui.workbench import Workbench


def pause(bench: Workbench) -> None:
    bench.send(commands.Resume() if bench.view.halted else commands.Pause())


async def run(bench: Workbench) -> None:
    def submit(values: dict[str, str]) -> None:
        bench.send(commands.RunRounds(count=count_from(values["rounds"])), then=bench.follow)

    rounds = bench.view.rounds
    left = bench.view.session.settings.rounds - (rounds[-1] if rounds else 0)
    left += bool(bench.view.session.proposed_ideas)
    about = "Ideas are branched without waiting for you. The budget still holds."
    fields = [Field("rounds", str(max(left, 1)))]
    await bench.app.push_screen(Form("Run unattended", fields, submit, about))


async def next_round(bench: Workbench) -> None:
    def submit(values: dict[str, str]) -> None:
        bench.send(commands.NextRound(), then=bench.follow)

    if waiting := len(bench.view.session.proposed_ideas):
        about = f"This leaves {format_count(waiting, 'idea')} unbranched."
        await bench.app.push_screen(Form("Go on to the next round?", [], submit, about))
    else:
        submit({})


async def cancel(bench: Workbench) -> None:
    about = "Replies that are being written are abandoned, and the search pauses."
    form = Form("Cancel the work in flight?", [], lambda _: bench.send(commands.Cancel()), about)
    await bench.app.push_screen(form)


async def budget(bench: Workbench) -> None:
    session, usage = bench.view.session, bench.view.usage
    dollars = "an unknown sum" if usage.usd is None else f"${usage.usd:.2f}"
    about = f"Spent so far: {dollars} and {format_count(usage.tokens, 'token')}."
    about += f" {reserved_notice(session)}"
    await bench.app.push_screen(budget_form(session.settings, partial(_change, bench), about))


async def settings(bench: Workbench) -> None:
    from kerneltui.tui.settings import SettingsForm

    await bench.app.push_screen(SettingsForm(bench.view.session.settings, partial(_change, bench)))


def _change(bench: Workbench, changes: dict[str, Any]) -> None:
    bench.send(commands.ChangeSettings(changes=changes))


async def stop(bench: Workbench) -> None:
    def stopped(was_running: bool) -> None:
        bench.shell.tell("The engine has stopped." if was_running else "No engine was running.")

    def submit(values: dict[str, str]) -> None:
        folder = bench.view.session.folder
        bench.in_background(lambda: control.stop(folder), stopped, in_order=True)

    about = "Everything so far is kept, and the search can be resumed."
    await bench.app.push_screen(Form("Stop the engine?", [], submit, about))
