"""The sentences that tell a user what kind of search this is, and what it should cost."""

from collections.abc import Collection
from statistics import fmean

from kerneltui.llm.endpoint import servers_of
from kerneltui.llm.prices import Tokens, tariff_of
from kerneltui.llm.room import room_of
from kerneltui.llm.specs import HOW_TO_GET_A_MODEL, MAILBOX, NONE, is_command
from kerneltui.present.figures import format_count
from kerneltui.present.status import EMULATED_NOTICE
from kerneltui.problem.sharing.sources import sharing_notice
from kerneltui.records.search import Call, CallKind, Original, Usage
from kerneltui.records.settings import Settings
from kerneltui.records.text import format_some
from kerneltui.store.folder import is_example
from kerneltui.store.session import Session

_MOST_TIES = 12
GO_TO_A_GPU = "Copy the session's folder to a machine with a GPU, and step or resume it there."
# The bundled searches' prompts and replies, at three characters a token.
_PROMPT_TOKENS = 10_000
_ANSWER_TOKENS: dict[CallKind, int] = {"ideas": 1_000, "code": 8_000, "repair": 8_000}
# These two are guesses. The session's own bills take the place of all of them.
_REASONING_TOKENS = {"low": 3_000, "medium": 10_000, None: 10_000, "high": 25_000}
_REPAIRS_A_BRANCH = 1 / 3


def mode_notices(session: Session) -> list[str]:
    """The device's sentence appears once the session has met one."""
    notices = [model_notice(session), device_notice(session), cap_notice(session)]
    notices.append(sharing_notice(session.origin.problem, session.baseline))
    originals = (idea.original for idea in session.ideas.values() if idea.original)
    notices += (port_notice(original, session.settings) for original in originals)
    if not any(call.usage.tokens for call in session.calls.values()):
        notices.append(forecast_notice(session))
    return [notice for notice in (judge_notice(session), *notices) if notice]


def port_notice(original: Original, settings: Settings) -> str:
    fate = f"{original.main} is sent to the model, which ports it. {original.sent}"
    if NONE in settings.models:
        fate = f"With no model, {original.main} is not ported. It is sent to any that you add."
    if not original.obstacle:
        return f"{fate} It is also run as the baseline: if it is correct, it is the time to beat."
    return f"{fate} It is not run as the baseline, because {original.obstacle}."


def model_notice(session: Session) -> str:
    if NONE in session.settings.models:
        return (
            "No model: this is a tuning search over known kernels. To have new kernels written, "
            f"{HOW_TO_GET_A_MODEL}."
        )
    models, sentences = session.settings.models, []
    if models != (MAILBOX,):
        sentences.append(f"Ideas and kernels come from {' and '.join(models)}.")
    if MAILBOX in models and not is_example(session.folder):
        folder = f"{session.folder}/regions/NAME" if session.survey else session.folder
        sentences.append(
            f"Mailbox: each prompt is written to {folder}/mailbox/ID-KIND.prompt.md; put "
            "its reply beside it, in ID-KIND.answer.md."
        )
    return " ".join(sentences)


def device_notice(session: Session) -> str:
    if not session.emulated:
        return ""
    return (
        f"{EMULATED_NOTICE} For real ones, resume this session with --device cuda on a machine "
        "with an NVIDIA GPU."
    )


def cap_notice(session: Session) -> str:
    settings, caps = session.settings, []
    if settings.budget_usd is not None:
        caps.append(f"${settings.budget_usd:.2f} (--budget-usd)")
    if settings.budget_tokens is not None:
        caps.append(f"{settings.budget_tokens:,} tokens (--budget-tokens)")
    sentences = [f"Spending is capped at {' and '.join(caps)}."] if caps else []
    if settings.budget_usd is not None:
        sentences += [
            f"{spec} counts as free; if it is not, state its --price."
            for spec in settings.models
            if spec.partition(":")[0] in servers_of(settings)
            and not tariff_of(spec, settings).is_paid
        ]
    if caps and any(map(is_command, settings.models)):
        sentences.append("A command counts by its prompt and reply; it may spend more unseen.")
    return " ".join(sentences)


def judge_notice(session: Session) -> str:
    if not session.is_outdated:
        return ""
    return (
        "An older judge gave these verdicts. With a GPU, `resume` and `export` judge the kernels "
        "again first."
    )


def comparison_notice(session: Session) -> str:
    """Whether the search has been worth it, allowing for the noise."""
    theirs = session.user_baseline.timing if session.user_baseline else None
    best = session.best_timing
    if not (theirs and best):
        return ""
    if best.beats(theirs):
        return "It beats your baseline."
    if theirs.beats(best):
        return "Your baseline is still faster."
    return "The times are too close, or too noisy, to tell it from your baseline."


def ties_notice(session: Session) -> str:
    ties = [f"#{c.id}" for c in session.ranking()[1:] if session.ties_with_best(c.id)]
    return f"Within the noise of it: {format_some(ties, _MOST_TIES)}." if ties else ""


def reserved_notice(session: Session) -> str:
    """Why a budget may be nearer its end than the usage suggests."""
    held = session.reserved
    if not held.tokens:
        return ""
    dollars = f" and ${held.usd:.2f}" if held.usd else ""
    return (
        f"The budget also counts {held.tokens:,} tokens{dollars}: the worst case of calls that "
        "are in flight or were cut off."
    )


def forecast_notice(session: Session) -> str:
    """Empty unless a model is paid for."""
    settings = session.settings
    if not any(tariff_of(spec, settings).is_paid for spec in settings.models):
        return ""
    past = session.calls.values()
    tokens, usd = _cost(settings, _calls_a_round(settings), past)
    first_tokens, first_usd = _cost(settings, {} if session.best else _first_calls(settings), past)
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


def cost_lines(settings: Settings, searches: int | None = 1) -> list[str]:
    """What these settings should cost, before there is a session. None is a model's regions."""
    if not any(tariff_of(spec, settings).is_paid for spec in settings.models):
        is_known = {*settings.models} <= {NONE, MAILBOX}
        return ["Nothing: no paid model is called." if is_known else "This model counts as free."]
    tokens, usd = _cost(settings, _calls_a_round(settings), ())
    first_tokens, first_usd = _cost(settings, _first_calls(settings), ())
    count = searches or 1
    all_tokens = count * (first_tokens + settings.rounds * tokens)
    all_usd = usd and count * ((first_usd or 0) + settings.rounds * usd)
    each = {None: " a region", 1: ""}.get(searches, f" on {searches} problems")
    rounds, cap = format_count(settings.rounds, "round"), budget_text(settings)
    pairs = ((all_usd, settings.budget_usd), (all_tokens, settings.budget_tokens))
    is_short = any(need and limit is not None and need > limit for need, limit in pairs)
    limit = "The budget stops it sooner, at" if is_short else "It never spends more than"
    whole, one = _amount(all_tokens, all_usd), _amount(tokens, usd)
    return [f"About {whole}{each} for {rounds}, at {one} a round.", f"{limit} {cap}."]


def budget_text(settings: Settings) -> str:
    """Empty if there is no cap."""
    usd, tokens = settings.budget_usd, settings.budget_tokens
    caps = ("" if usd is None else f"${usd:.2f}", "" if tokens is None else f"{tokens:,} tokens")
    return " or ".join(filter(None, caps))


def _amount(tokens: float, usd: float | None) -> str:
    return f"${usd:,.2f}" if usd else f"{round(tokens, -3):,.0f} tokens"


def _first_calls(settings: Settings) -> dict[CallKind, float]:
    return {"code": 1 if settings.strategy == "sequential" else settings.branches}


def _calls_a_round(settings: Settings) -> dict[CallKind, float]:
    if settings.strategy == "sequential":
        return {"code": 1}
    branches = settings.ideas * settings.branches
    repairs = branches * _REPAIRS_A_BRANCH if settings.repairs else 0
    return {"ideas": min(settings.seeds, settings.ideas), "code": branches, "repair": repairs}


def _cost(
    settings: Settings, calls: dict[CallKind, float], past: Collection[Call]
) -> tuple[float, float | None]:
    """In tokens, and in dollars if every price is known. The models take turns."""
    models = settings.models
    bills = [
        (count / len(models), _typical(settings, spec, kind, past))
        for kind, count in calls.items()
        for spec in models
    ]
    usd = sum(count * (bill.usd or 0.0) for count, bill in bills)
    is_known = all(bill.usd is not None for _, bill in bills)
    return sum(count * bill.tokens for count, bill in bills), usd if is_known else None


def _typical(settings: Settings, spec: str, kind: CallKind, past: Collection[Call]) -> Usage:
    room, tariff = room_of(spec), tariff_of(spec, settings)
    # Round 0's prompts hold no seed and its kernels are plain, so they would promise too much.
    bills = [
        call.usage
        for call in past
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
