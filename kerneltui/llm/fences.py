"""Markdown code blocks, as models write them: not always on lines of their own, or closed."""

import re
from dataclasses import dataclass

# At the start of a line, a fence may be followed by a title. After prose, by a language only.
_OPENING = re.compile(
    r"(?P<indent>[ \t]*+)(?P<fence>`{3,}+|~{3,}+)[ \t]*+(?P<language>[\w+#.-]*+)(?P<rest>[^`]*+)"
)
_OPENING_AFTER_PROSE = re.compile(r"[^`]++(?P<fence>`{3,}+)(?P<language>[\w+#.-]*+)[ \t]*+")


@dataclass(frozen=True)
class Block:
    """One fenced block of a reply."""

    language: str
    text: str
    closed: bool


def fenced_blocks(markdown: str) -> list[Block]:
    blocks = []
    lines = iter(markdown.split("\n"))
    for line in lines:
        opening = _OPENING.fullmatch(line) or _OPENING_AFTER_PROSE.fullmatch(line)
        if not opening:
            continue
        parts = opening.groupdict()
        indent, rest = parts.get("indent", ""), parts.get("rest", "").strip()
        body = [rest] if rest.startswith("/*") else []
        closed = False
        for inner in lines:
            last = _before_closing(inner, parts["fence"])
            closed = last is not None
            if last != "":
                body.append((last or inner).removeprefix(indent))
            if closed:
                break
        blocks.append(Block(parts["language"].lower(), "\n".join(body), closed))
    return blocks


def _before_closing(line: str, fence: str) -> str | None:
    """What is left of a line that closes the block; None if it does not."""
    line = line.rstrip()
    if not line.endswith(fence):
        return None
    code = line.rstrip(fence[0]).rstrip()
    return code if not code or code.endswith(("}", "]", ";", "*/")) else None
