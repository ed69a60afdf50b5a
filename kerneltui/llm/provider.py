"""What a provider's file has to do: make one attempt, and note down what came back."""

import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from kerneltui.llm.model import OnText, Request
from kerneltui.llm.prices import Tokens
from kerneltui.llm.replies import MAX_REPLY_CHARS

CUT_AT_LIMIT = "the reply was cut at the output limit. Raise --max-output-tokens or lower --effort"
REFUSED = "the model refused to answer"
_MOST_CACHE_MARKS = 3  # the APIs allow four, and OpenAI's puts one at the end itself
_HEADING = re.compile(r"(?<=\n)# ")


class BadReply(Exception):
    """The stream is not worth reading on."""


@dataclass(eq=False)
class ServerError(Exception):
    """An error in the server's own words."""

    body: object
    status: int = 200  # as it is for an error inside a stream
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass
class Transcript:
    """One attempt. It outlasts an exception, so that the text and the bill are not lost."""

    on_text: OnText | None = None
    text: str = ""
    generating: bool = False  # the model has begun, if only to think
    tokens: Tokens | None = None  # as the provider reported them
    usd: float | None = None  # the bill, if the provider states it
    ended: bool = False  # a final status came
    flaw: str = ""  # why the text is not a whole answer
    resumes: str | None = None  # the token that this attempt goes on from
    continuation: str | None = None  # the token with which the provider offers to go on

    @property
    def may_be_billed(self) -> bool:
        return self.generating or self.tokens is not None

    def write(self, text: str | None) -> None:
        if not text:
            return
        self.generating = True
        if len(self.text) + len(text) > MAX_REPLY_CHARS:
            raise BadReply(f"the reply ran past {MAX_REPLY_CHARS:,} characters")
        self.text += text
        if self.on_text:
            self.on_text(self.text)

    def bill(
        self, input_: object, output: object, cache_read: object = 0, cache_write: object = 0
    ) -> None:
        """The SDKs do not validate counts. Ones that make no sense count as not reported."""
        if (input_tokens := count(input_)) and output == (output_tokens := count(output)):
            self.tokens = Tokens(input_tokens, output_tokens, count(cache_read), count(cache_write))

    def end(self, status: str | None, success: str, flaws: Mapping[str, str]) -> None:
        """Any final status but `success` spoils the reply. `flaws` has words for the usual ones."""
        self.ended = True
        if status != success:
            name = str(status)
            self.flaw = flaws.get(name, f"the reply ended as {name[:40]!r}")


def cached_parts(prompt: str) -> list[str]:
    """Calls differ in their last sections, so a cache mark goes after each part but the last."""
    marks = [heading.start() for heading in _HEADING.finditer(prompt)][-_MOST_CACHE_MARKS:]
    return [prompt[start:end] for start, end in itertools.pairwise([0, *marks, len(prompt)])]


def count(value: object) -> int:
    return value if isinstance(value, int) and 0 <= value < 2**31 else 0


class Provider(Protocol):
    """One SDK's way to stream a reply."""

    async def stream(self, request: Request, transcript: Transcript) -> None:
        """Sends one HTTP request, and lets the SDK's exceptions through."""

    async def aclose(self) -> None: ...
