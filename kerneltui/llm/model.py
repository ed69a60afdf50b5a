"""What the search knows about a model: a request, a reply, and the ways a call can fail."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from kerneltui.records.search import CallKind, Usage
from kerneltui.records.text import printable, redact

NO_USAGE = Usage()

OnText = Callable[[str], None]


@dataclass(frozen=True)
class Request:
    """One prompt, with its cap on output."""

    id: int  # the call's id in its session
    kind: CallKind
    prompt: str  # in `# ` sections, the most stable first, so that provider caches hit
    max_output_tokens: int  # reasoning included


@dataclass(frozen=True)
class Reply:
    """A model's text, and what it used."""

    text: str
    usage: Usage
    output_tokens: int = 0  # as the provider counted them; 0 if it did not


class ModelError(Exception):
    """A call gave no reply. The message is safe to store and show."""

    def __init__(self, message: str, usage: Usage = NO_USAGE, partial: str = "") -> None:
        super().__init__(printable(redact(message)))
        self.usage = usage  # what was billed, or may have been
        self.partial = partial  # the text that had arrived


class CallFailed(ModelError):
    """The reply was cut, refused, empty, malformed or late. Another call may fare better."""


class ReplyCut(CallFailed):
    """The reply filled the output cap."""


class PromptRejected(CallFailed):
    """The server turned this request away, and billed nothing."""


class ModelUnavailable(ModelError):
    """Every call would fail until the user acts: a bad key, no quota, no such model or server."""


class ServerBusy(ModelUnavailable):
    """Every attempt met a rate limit or an outage."""


class Model(Protocol):
    """Anything that answers prompts."""

    @property
    def spec(self) -> str: ...

    async def complete(self, request: Request, on_text: OnText | None = None) -> Reply:
        """Raises CallFailed or ModelUnavailable. `on_text` gets all the text so far, as it grows.

        Any number of calls may be made at once. A call that is cancelled may have been billed up
        to its worst case.
        """

    def worst_case(self, request: Request) -> Usage:
        """The most that `complete` can be billed, retries included."""

    async def aclose(self) -> None: ...
