"""Reading what a model wrote: a list of ideas, or a candidate's file, whole or as edits."""

import re
from dataclasses import dataclass
from typing import Any

from kerneltui.llm import edits
from kerneltui.llm.fences import Block, fenced_blocks
from kerneltui.llm.loose_json import objects_in
from kerneltui.records.search import Category
from kerneltui.records.text import printable

MAX_REPLY_CHARS = 1_000_000
_LONGEST_TITLE = 160
_LONGEST_HYPOTHESIS = 4000

_TAGS = "think|thinking|thought|reasoning"
_THINKING_START = re.compile(rf"\s*+[<\[](?:{_TAGS})[>\]]", re.I)
_THINKING_END = re.compile(rf"[<\[]/(?:{_TAGS})[>\]]", re.I)
# Some chat templates open the tag themselves. Inside a line, the tag is only being quoted.
_LONE_THINKING_END = re.compile(rf"^{_THINKING_END.pattern}|{_THINKING_END.pattern}$", re.I | re.M)

_PLAN = re.compile(r"/\*[ \t]*+plan\b")
_KERNEL = "__global__"
_C_LANGUAGES = {"", "c", "c++", "cpp", "cu", "cuda", "cuda-cpp", "cxx"}
_CODE_START = re.compile(
    r"^[ \t]*+(?:/[*/]|#[ \t]*+(?:include|define|if|pragma)|__\w+__|extern\b|template\b|typedef\b"
    r"|using\b|namespace\b|struct\b|static\b|constexpr\b|const\b|inline\b|enum\b)",
    re.M,
)
_CODE_END = re.compile(r"(?:[};]|\*/|^#[ \t]*+\w++.*+)[ \t]*+(?://.{0,200}+)?$", re.M)
_NOT_BRACES = re.compile(r"//[^\n]*+|/\*.*?(?:\*/|\Z)|\"(?:[^\"\\\n]|\\.)*+\"?", re.S)

_LIST_START = re.compile(r"\[\s*+(?:\{|\Z)")
_LIST_END = re.compile(r"[\s,]*+\]")
_LAST_ITEM_END = re.compile(rf"\}}{_LIST_END.pattern}")
_CATEGORY_WORDS: dict[Category, str] = {
    "memory": r"mem|cach|coalesc|bandwidth",
    "async": r"async|latency|pipelin|overlap|prefetch",
    "precision": r"precision|data.?type|dtype|numeric",
    "compute": r"comput|instruction|arithmetic|tensor.?core|math|algorithm",
    "occupancy": r"occupancy|parallel|launch",
    "control": r"control|loop|branch|unroll|divergen",
}
_CATEGORY = re.compile("|".join(f"(?P<{name}>{it})" for name, it in _CATEGORY_WORDS.items()), re.I)


class MalformedReply(ValueError):
    """The reply does not hold what was asked for. The message can be shown to the model."""


@dataclass(frozen=True)
class ProposedIdea:
    """An idea as a model wrote it."""

    title: str
    category: Category | None  # None: it named none of the six
    hypothesis: str


def parse_ideas(reply: str) -> list[ProposedIdea]:
    """At least one idea, or MalformedReply. Of several lists, the longest and then the last."""
    text = _answer(reply)
    lists: list[dict[str, ProposedIdea]] = [{}]
    read_to = 0
    for start, end, fields in objects_in(text):
        if start >= read_to and (idea := _idea(fields)):
            lists[-1].setdefault(idea.title.casefold(), idea)
            read_to = end
            if _LIST_END.match(text, end):
                lists.append({})
    if ideas := max(reversed(lists), key=len):
        return list(ideas.values())
    raise MalformedReply(
        'The reply holds no ideas. Expected a JSON list of {"title", "category", "hypothesis"}.'
    )


def parse_code(reply: str, parent: str | None = None) -> str:
    """The candidate's whole file. `parent` is the file that the prompt showed, which it may edit.

    Raises MalformedReply or EditFailed. The judge reports a missing plan or kernel.
    """
    text = _answer(reply)
    file = _edited(text, parent) or _file(text)
    if file is None:
        raise MalformedReply(
            "The reply holds no kernel. Expected the whole .cu file, with its /* plan comment, "
            "in one fenced block."
        )
    if not file.closed and _breaks_off(file.text):
        raise MalformedReply("The reply breaks off in the middle of the file.")
    return file.text.strip("\n").rstrip() + "\n"


def code_so_far(partial: str) -> str:
    """The file or the edits in a reply that is still being written; empty until they start."""
    text = _answer(partial[:MAX_REPLY_CHARS])
    blocks = fenced_blocks(text)
    if blocks and not blocks[-1].closed and blocks[-1].language in _C_LANGUAGES:
        return blocks[-1].text.rstrip("`")
    if span := edits.span_of_edits(text):
        return text[slice(*span)]
    file = _file(text)
    return file.text if file else ""


def is_unfinished(reply: str) -> bool:
    """Whether the text breaks off inside its thinking, a code block, an edit, a file or a list."""
    text = _answer(reply)
    if edits.ends_inside_an_edit(text):
        return True
    if blocks := fenced_blocks(text):
        return not blocks[-1].closed
    if edits.span_of_edits(text):
        return False
    if file := _file(text):
        return _breaks_off(file.text)
    if opened := _LIST_START.search(text):
        return not _LAST_ITEM_END.search(text, opened.start())
    return not text.strip()


def _answer(reply: str) -> str:
    """The reply after its thinking, without what a chat window or a broken stream leaves in it."""
    if len(reply) > MAX_REPLY_CHARS:
        raise MalformedReply(f"The reply is longer than {MAX_REPLY_CHARS:,} characters.")
    text, start = _plain(reply), 0
    if not _THINKING_START.match(text) and (end := _LONE_THINKING_END.search(text)):
        start = end.end()
    while _THINKING_START.match(text, start):
        if not (end := _THINKING_END.search(text, start)):
            return ""
        start = end.end()
    return text[start:]


def _plain(text: str) -> str:
    text = re.sub("[\ufeff\u200b]", "", text).replace("\r\n", "\n")
    return printable(re.sub("[\xa0\u202f\f]", " ", text.replace("\r", "\n")))


def _idea(fields: dict[str, Any]) -> ProposedIdea | None:
    values = {key.strip().lower(): value for key, value in fields.items()}
    if isinstance(values.get("ideas"), list):  # a wrapper, even if it has a title
        return None

    def text(*keys: str) -> str:
        value = next((values[key] for key in keys if values.get(key)), "")
        parts = value if isinstance(value, list) else [value]
        return printable(" ".join(part for part in parts if isinstance(part, str))).strip()

    title = " ".join(text("title", "name", "idea").split())
    if not any(character.isalnum() for character in title):  # such as the "..." of an example
        return None
    named = _CATEGORY.search(text("category"))
    return ProposedIdea(
        title=title[:_LONGEST_TITLE],
        category=next((name for name in _CATEGORY_WORDS if named and named[name]), None),
        hypothesis=text("hypothesis", "description", "rationale")[:_LONGEST_HYPOTHESIS],
    )


def _edited(text: str, parent: str | None) -> Block | None:
    """A whole file after the edits is their result. One before them is what they edit."""
    blocks = _blocks(text)
    places = [place for place, block in enumerate(blocks) if _holds_edits(block)]
    files = [at for at, block in enumerate(blocks) if _is_whole(block) and not _holds_edits(block)]
    if not (places or edits.span_of_edits(text)):
        return None
    if files and places and files[-1] > places[-1]:
        return blocks[files[-1]]
    if places and not blocks[places[-1]].closed:  # more edits may have been meant to follow
        raise edits.EditFailed("The reply breaks off before the end of its edits' fenced block.")
    if (start := blocks[files[-1]].text if files else parent) is None:
        raise MalformedReply("The reply holds edits, and there is no file to edit. Write it whole.")
    return Block("", edits.apply_edits(_plain(start), edits.edits_in(text)), closed=True)


def _holds_edits(block: Block) -> bool:
    return block.language in edits.DIFFS or bool(edits.span_of_edits(block.text))


def _is_whole(block: Block) -> bool:
    return _KERNEL in block.text and bool(_PLAN.search(block.text))


def _file(text: str) -> Block | None:
    blocks = _blocks(text)
    if whole := list(filter(_is_whole, blocks)):
        return whole[-1]
    plans = [block for block in blocks if _PLAN.search(block.text)]
    kernels = [block for block in blocks if _KERNEL in block.text]
    if plans and kernels:  # one file, told in several blocks
        pieces = [
            block
            for block in blocks
            if block is plans[-1]
            or (block.language in _C_LANGUAGES and not _PLAN.search(block.text))
        ]
        return Block("", "\n\n".join(block.text for block in pieces), pieces[-1].closed)
    if found := plans or kernels:
        return found[-1]
    return _unfenced(text)


def _blocks(text: str) -> list[Block]:
    return [inner for block in fenced_blocks(text) for inner in _unwrapped(block)]


def _unwrapped(block: Block) -> list[Block]:
    """A whole reply is sometimes put in a Markdown block."""
    inner = fenced_blocks(block.text) if block.language in ("markdown", "md") else []
    return inner or [block]


def _unfenced(text: str) -> Block | None:
    start = _CODE_START.search(text)
    if not start or not (_PLAN.search(code := text[start.start() :]) or _KERNEL in code):
        return None
    if not _breaks_off(code):
        code = code[: max((end.end() for end in _CODE_END.finditer(code)), default=len(code))]
    return Block("", code, closed=False)


def _breaks_off(code: str) -> bool:
    bare = _NOT_BRACES.sub("", code)
    return "{" not in bare or bare.count("{") > bare.count("}")
