"""Asking for a budget."""

import math
from collections.abc import Callable
from typing import Any

from kerneltui.records.errors import UserError
from kerneltui.records.settings import Settings
from kerneltui.tui.dialogs.dialog import Field, Form


def budget_form(
    settings: Settings, change: Callable[[dict[str, Any]], object], about: str = ""
) -> Form:
    def submit(values: dict[str, str]) -> None:
        tokens = _amount(values["tokens"])
        usd = _amount(values["dollars"])
        change({"budget_usd": usd, "budget_tokens": None if tokens is None else int(tokens)})

    unset = "no cap, or the default for a paid model"
    usd, tokens = settings.budget_usd, settings.budget_tokens
    fields = [
        Field("dollars", "" if usd is None else f"{usd:.2f}", unset),
        Field("tokens", "" if tokens is None else str(tokens), unset),
    ]
    return Form("Budget for the whole search", fields, submit, about)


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
