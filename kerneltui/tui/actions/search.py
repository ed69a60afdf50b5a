"""Steering the search as a whole."""

import math

from kerneltui.app import control
from kerneltui.present.figures import format_count
from kerneltui.present.notices import reserved_notice
from kerneltui.records import commands
from kerneltui.records.errors import UserError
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
    settings, usage = bench.view.session.settings, bench.view.usage

    def submit(values: dict[str, str]) -> None:
        tokens = _amount(values["tokens"])
        changes = {
            "budget_usd": _amount(values["dollars"]),
            "budget_tokens": None if tokens is None else int(tokens),
        }
        bench.send(commands.ChangeSettings(changes=changes))

    unset = "no cap, or the default for a paid model"
    fields = [
        Field(
            "dollars", "" if settings.budget_usd is None else f"{settings.budget_usd:.2f}", unset
        ),
        Field(
            "tokens", "" if settings.budget_tokens is None else str(settings.budget_tokens), unset
        ),
    ]
    dollars = "an unknown sum" if usage.usd is None else f"${usage.usd:.2f}"
    about = f"Spent so far: {dollars} and {format_count(usage.tokens, 'token')}."
    about += f" {reserved_notice(bench.view.session)}"
    await bench.app.push_screen(Form("Budget for the whole search", fields, submit, about))


async def stop(bench: Workbench) -> None:
    def stopped(was_running: bool) -> None:
        bench.shell.tell("The engine has stopped." if was_running else "No engine was running.")

    def submit(values: dict[str, str]) -> None:
        folder = bench.view.session.folder
        bench.in_background(lambda: control.stop(folder), stopped, in_order=True)

    about = "Everything so far is kept, and the search can be resumed."
    await bench.app.push_screen(Form("Stop the engine?", [], submit, about))


def _amount(text: str) -> float | None:
    if not text.strip():
        return None
    try:
        amount = float(text.replace(",", "").strip().removeprefix("$"))
    except ValueError:
        amount = math.nan
    if not 0 <= amount < math.inf:
        raise UserError(f"'{text}' is not an amount. Give a number, or leave it empty.")
    return amount
