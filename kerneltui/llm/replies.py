"""Reading what a model wrote: a list of ideas, or a candidate's file."""

import json
import re
from dataclasses import dataclass

from kerneltui.records.search import Category

MAX_REPLY_CHARS = 1_000_000
_BLOCK = re.compile(r"```[^\n]*\n(.*?)(?:```|\Z)", re.S)


class MalformedReply(ValueError):
    """The reply does not hold what was asked for. The message can be shown to the model."""


@dataclass(frozen=True)
class ProposedIdea:
    title: str
    category: Category | None
    hypothesis: str


def parse_ideas(reply: str) -> list[ProposedIdea]:
    """At least one idea, or MalformedReply."""
    try:
        items = json.loads(reply[reply.index("[") : reply.rindex("]") + 1])
        return [ProposedIdea(i["title"], i["category"], i["hypothesis"]) for i in items]
    except (ValueError, KeyError, TypeError):
        raise MalformedReply("The reply holds no JSON list of ideas.") from None


def parse_code(reply: str) -> str:
    """The candidate's file, or MalformedReply. The judge reports a missing plan."""
    if code := code_so_far(reply):
        return code
    raise MalformedReply("The reply holds no code.")


def code_so_far(partial: str) -> str:
    """The file in a reply that is still being written; empty until it starts."""
    blocks = _BLOCK.findall(partial)
    return blocks[-1] if blocks else ""


def is_unfinished(reply: str) -> bool:
    """Whether the text breaks off inside a code block or a list."""
    return reply.count("```") % 2 == 1
