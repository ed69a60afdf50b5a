"""Tokens and dollars, and how far each count can be trusted."""

from collections.abc import Iterable
from dataclasses import dataclass

from kerneltui.llm.model import NO_USAGE
from kerneltui.llm.specs import MAILBOX
from kerneltui.records.search import Call, Usage
from kerneltui.store.session import Session

_CHARS_PER_TOKEN = 4

ESTIMATE_NOTE = (
    f"≈ marks an estimate. The mailbox counts no tokens, so its prompts and replies are taken at "
    f"{_CHARS_PER_TOKEN} characters a token. That leaves out the model's reasoning: the true "
    "count may be much higher, and the price is unknown."
)
CEILING_NOTE = "≤ marks a ceiling: a call whose server reported no usage counts at its worst case."


@dataclass(frozen=True)
class Spent:
    calls: int = 0
    usage: Usage = NO_USAGE
    estimated: bool = False
    ceiling: bool = False

    def __add__(self, other: "Spent") -> "Spent":
        return Spent(
            self.calls + other.calls,
            self.usage + other.usage,
            self.estimated or other.estimated,
            self.ceiling or other.ceiling,
        )

    @property
    def is_exact(self) -> bool:
        return not (self.estimated or self.ceiling)

    @property
    def tokens(self) -> str:
        return self.spelled(self.usage.tokens)

    @property
    def dollars(self) -> str:
        if (usd := self.usage.usd) is None:
            return "unknown"
        return (
            "under $0.01" if 0 < usd < 0.005 else f"{'≤ ' * (self.ceiling and usd > 0)}${usd:,.2f}"
        )

    @property
    def notes(self) -> list[str]:
        return [ESTIMATE_NOTE] * self.estimated + [CEILING_NOTE] * self.ceiling

    def spelled(self, tokens: int) -> str:
        if self.estimated:
            return f"≈ {round(tokens, -3 if tokens >= 10_000 else -1):,}"
        return f"{'≤ ' * self.ceiling}{tokens:,}"


def spent_on(session: Session, call: Call) -> Spent:
    prompt = session.text(call.prompt)
    if call.model != MAILBOX:
        # A worst case has a token for each byte of the prompt, which no real count comes near.
        return Spent(1, call.usage, ceiling=call.usage.input_tokens > len(prompt.encode()))
    if call.reply is None:
        return Spent(1)
    guess = Usage(
        input_tokens=len(prompt) // _CHARS_PER_TOKEN,
        output_tokens=len(session.text(call.reply)) // _CHARS_PER_TOKEN,
        usd=None,
    )
    return Spent(1, guess, estimated=True)


def total(parts: Iterable[Spent]) -> Spent:
    return sum(parts, Spent())
