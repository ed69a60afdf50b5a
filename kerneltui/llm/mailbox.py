"""A model that is a folder: prompts are written to it, and anyone may write the answers."""

import time
from asyncio import sleep
from contextlib import suppress
from pathlib import Path

from kerneltui.llm.model import NO_USAGE, CallFailed, ModelUnavailable, OnText, Reply, Request
from kerneltui.llm.replies import MAX_REPLY_CHARS, is_unfinished
from kerneltui.records.errors import UserError
from kerneltui.records.files import decode, write_whole
from kerneltui.records.search import Usage

_POLL_S = 0.2
_BLANK = " \t\n\0"  # a file system may show a file that is not yet written as zeros
_MAX_BYTES = 2 * MAX_REPLY_CHARS
# Without this, a coding agent tends to obey "reply with" and answer in its chat.
_DELIVERY = (
    "\n\n---\n\nIf you can write files, deliver that reply by saving it as `{answer}` in the "
    "folder that holds this prompt, and do not repeat it in your chat: only the file is read.\n"
)


class Mailbox:
    """Writes prompts to a folder, and waits for their answers."""

    spec = "mailbox"

    def __init__(self, folder: Path, settle_s: float = 0.5, patience_s: float = 60.0) -> None:
        """An answer is taken once its file has been still for `settle_s`.

        One that breaks off inside a code block or a list is taken only after `patience_s`, and
        then fails like any other cut reply.
        """
        self._folder = folder
        self._settle_s = settle_s
        self._patience_s = patience_s
        self._first_seen: dict[Path, tuple[tuple[int, int], float]] = {}

    def prompt_path(self, request: Request) -> Path:
        return self._folder / f"{request.id:04d}-{request.kind}.prompt.md"

    def answer_path(self, request: Request) -> Path:
        return self._folder / f"{request.id:04d}-{request.kind}.answer.md"

    def post(self, request: Request) -> None:
        """Write the prompt, unless it is there already."""
        path = self.prompt_path(request)
        delivery = _DELIVERY.format(answer=self.answer_path(request).name)
        data = (request.prompt + delivery).encode(errors="replace")
        with suppress(OSError):
            if path.is_file() and path.read_bytes() == data:
                return
        try:
            write_whole(path, data)
        except UserError as error:  # it is stored, and a session holds no paths
            cause = str(error).replace(str(path), f"mailbox/{path.name}")
            raise ModelUnavailable(f"{cause} Then resume.") from None

    async def collect(self, request: Request, on_text: OnText | None = None) -> Reply | None:
        """The answer if it is there, else None. Waits only for a fresh file to settle."""
        path = self.answer_path(request)
        try:
            text = await self._settled_text(path)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise ModelUnavailable(
                f"Cannot read mailbox/{path.name}: {error.strerror}. "
                "Make it a readable text file, then resume."
            ) from None
        except UserError as error:
            raise ModelUnavailable(f"{error} Then resume.") from None
        if text is None:
            return None
        if on_text:
            on_text(text)
        return Reply(text, NO_USAGE)

    async def complete(self, request: Request, on_text: OnText | None = None) -> Reply:
        self.post(request)
        while (reply := await self.collect(request, on_text)) is None:
            await sleep(_POLL_S)
        return reply

    def worst_case(self, request: Request) -> Usage:
        return NO_USAGE

    async def aclose(self) -> None:
        self._first_seen.clear()

    async def _settled_text(self, path: Path) -> str | None:
        if (missing := self._settle_s - self._still_for(path)) > 0:
            await sleep(missing)
        text = _read(path)
        needed = self._patience_s if is_unfinished(text) else self._settle_s
        return text if text.strip(_BLANK) and self._still_for(path) >= needed else None

    def _still_for(self, path: Path) -> float:
        """By the file's time or by our own watch, since a file server's clock may be ahead."""
        status = path.stat()
        version = (status.st_mtime_ns, status.st_size)
        seen = self._first_seen.get(path)
        if seen is None or seen[0] != version:
            seen = self._first_seen[path] = (version, time.monotonic())
        return max(time.time() - status.st_mtime, time.monotonic() - seen[1])


def _read(path: Path) -> str:
    if not path.is_file():  # opening a pipe would block
        raise OSError(0, "it is not a plain file")
    with path.open("rb") as file:
        data = file.read(_MAX_BYTES + 1)
    if len(data) > _MAX_BYTES:
        raise CallFailed(f"mailbox/{path.name} is over {_MAX_BYTES // 10**6} MB: not an answer.")
    return decode(data, f"mailbox/{path.name}", "replace")
