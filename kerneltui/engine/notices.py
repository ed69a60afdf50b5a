"""The sentences that tell a user what kind of search this is, and how to get another kind."""

from kerneltui.engine.catalog import is_example
from kerneltui.engine.forecast import forecast_notice
from kerneltui.llm.endpoint import servers_of
from kerneltui.llm.prices import tariff_of
from kerneltui.llm.specs import HOW_TO_GET_A_MODEL, MAILBOX, NONE, is_command
from kerneltui.problem.sharing.sources import sharing_notice
from kerneltui.store.session import Session

GO_TO_A_GPU = "Copy the session's folder to a machine with a GPU, and step or resume it there."


def mode_notices(session: Session) -> list[str]:
    """The device's sentence appears once the session has met one."""
    notices = [model_notice(session), device_notice(session), cap_notice(session)]
    notices.append(sharing_notice(session.origin.problem, session.baseline))
    if not any(call.usage.tokens for call in session.calls.values()):
        notices.append(forecast_notice(session))
    return [notice for notice in (judge_notice(session), *notices) if notice]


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
        sentences.append(
            f"Mailbox: each prompt is written to {session.folder}/mailbox/ID-KIND.prompt.md; put "
            "its reply beside it, in ID-KIND.answer.md."
        )
    return " ".join(sentences)


def device_notice(session: Session) -> str:
    if not (session.setup and session.setup.card.emulated):
        return ""
    return (
        "Emulated on the CPU: these times say nothing about a GPU. For real ones, resume this "
        "session with --device cuda on a machine with an NVIDIA card."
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
    if not (session.setup and session.setup.is_outdated):
        return ""
    return (
        "An older judge gave these verdicts. With a GPU, `resume` and `export` judge the kernels "
        "again first."
    )


def mark_notice(session: Session) -> str:
    """Whether the search has been worth it, allowing for the noise."""
    mark = session.mark.timing if session.mark else None
    best = session.best_timing
    if not (mark and best):
        return ""
    if best.beats(mark):
        return "It beats your baseline."
    if mark.beats(best):
        return "Your baseline is still faster."
    return "The times are too close, or too noisy, to tell it from your baseline."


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
