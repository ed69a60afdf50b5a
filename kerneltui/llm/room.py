"""How many tokens each family of models needs for a reply, reasoning included, and can take."""

import re
from dataclasses import dataclass

from kerneltui.llm.endpoint import COMMAND, bare_name


@dataclass(frozen=True)
class Room:
    """Output caps for one model."""

    least: int  # a smaller cap would likely cut the reply, and so waste the call
    usual: int  # the whole cap is set aside from the budget, so it is not the largest at first
    most: int
    reasons: bool = True


# A fast kernel is about 8,000 tokens, and OpenAI advises at least 25,000 for reasoning.
_FAMILIES = {
    r"gpt-3|gpt-4(-|$)|claude-3-(haiku|sonnet|opus)": Room(4_096, 4_096, 4_096, reasons=False),
    r"gemini-(1|2\.0)|claude-3[-.]5|deepseek-chat": Room(8_192, 8_192, 8_192, reasons=False),
    r"(chat)?gpt-4(o|\.5)|gpt-.*-chat": Room(16_000, 16_384, 16_384, reasons=False),
    r"gpt-4\.1": Room(16_000, 32_768, 32_768, reasons=False),
    r"claude-opus-4([-.][01]|-\d{8}|$)": Room(32_000, 32_000, 32_000),
    r"claude-(3|\w+-4([-.][0-5]|$))|deepseek-reasoner": Room(40_000, 64_000, 64_000),
    r"o\d(-|$)": Room(40_000, 64_000, 100_000),
    r"gpt-\d|claude-|grok-": Room(40_000, 64_000, 128_000),
    r"gemini-[23]": Room(40_000, 65_536, 65_536),
    r"gemini-": Room(40_000, 131_072, 262_144),
}
# Many servers refuse a call whose prompt and cap together pass their context.
_OTHER = Room(32_000, 32_000, 64_000)
_COMMAND = Room(16_000, 32_000, 128_000, reasons=False)  # only what it prints is seen


def room_of(spec: str) -> Room:
    provider, _, model = spec.partition(":")
    if provider == COMMAND:
        return _COMMAND
    name = bare_name(model)
    return next((room for family, room in _FAMILIES.items() if re.match(family, name)), _OTHER)
