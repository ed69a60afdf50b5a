"""What a round should cost, and how many rounds the budget buys."""

from statistics import fmean

from kerneltui.llm.prices import Tokens, tariff_of
from kerneltui.llm.room import room_of
from kerneltui.present.figures import format_count
from kerneltui.records.search import CallKind, Usage
from kerneltui.store.session import Session

# The bundled searches' prompts and replies, at three characters a token.
_PROMPT_TOKENS = 10_000
_ANSWER_TOKENS: dict[CallKind, int] = {"ideas": 1_000, "code": 8_000, "repair": 8_000}
# These two are guesses. The session's own bills take the place of all of them.
_REASONING_TOKENS = {"low": 3_000, "medium": 10_000, None: 10_000, "high": 25_000}
_REPAIRS_A_BRANCH = 1 / 3


def forecast_notice(session: Session) -> str:
    """Empty unless a model is paid for."""
    settings = session.settings
    if not any(tariff_of(spec, settings).is_paid for spec in settings.models):
        return ""
    tokens, usd = _cost(session, _calls_a_round(session))
    first = 1 if settings.strategy == "sequential" else settings.branches
    first_tokens, first_usd = _cost(session, {} if session.best else {"code": first})
    spent = session.usage + session.reserved
    bought = []
    if settings.budget_tokens is not None:
        bought.append((settings.budget_tokens - spent.tokens - first_tokens) / tokens)
    if settings.budget_usd is not None and usd:
        bought.append((settings.budget_usd - (spent.usd or 0) - (first_usd or 0)) / usd)
    cost = f"{round(tokens, -3):,.0f} tokens"
    notice = f"A round should cost about {f'${usd:.2f} ({cost})' if usd else cost}"
    if not bought:
        return f"{notice}."
    rounds = max(int(min(bought)), 0)
    what = f"about {format_count(rounds, 'round')}" if rounds else "less than one round"
    return f"{notice}, so the budget buys {what} after round {session.current_round}."


def _calls_a_round(session: Session) -> dict[CallKind, float]:
    settings = session.settings
    if settings.strategy == "sequential":
        return {"code": 1}
    branches = settings.ideas * settings.branches
    repairs = branches * _REPAIRS_A_BRANCH if settings.repairs else 0
    return {"ideas": min(settings.seeds, settings.ideas), "code": branches, "repair": repairs}


def _cost(session: Session, calls: dict[CallKind, float]) -> tuple[float, float | None]:
    """In tokens, and in dollars if every price is known. The models take turns."""
    models = session.settings.models
    bills = [
        (count / len(models), _typical(session, spec, kind))
        for kind, count in calls.items()
        for spec in models
    ]
    usd = sum(count * (bill.usd or 0.0) for count, bill in bills)
    is_known = all(bill.usd is not None for _, bill in bills)
    return sum(count * bill.tokens for count, bill in bills), usd if is_known else None


def _typical(session: Session, spec: str, kind: CallKind) -> Usage:
    settings, room = session.settings, room_of(spec)
    tariff = tariff_of(spec, settings)
    # Round 0's prompts hold no seed and its kernels are plain, so they would promise too much.
    bills = [
        call.usage
        for call in session.calls.values()
        if (call.model, call.kind, call.state) == (spec, kind, "answered")
        and call.round
        and call.usage.tokens
    ]
    if bills:
        input_tokens = fmean(bill.input_tokens for bill in bills)
        return tariff.usage(Tokens(int(input_tokens), int(fmean(b.output_tokens for b in bills))))
    output = _ANSWER_TOKENS[kind] + (_REASONING_TOKENS[settings.effort] if room.reasons else 0)
    return tariff.usage(
        Tokens(_PROMPT_TOKENS, min(output, settings.max_output_tokens or room.most))
    )
