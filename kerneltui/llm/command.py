"""A model that is a program: it gets the prompt on standard input, and prints its reply."""

import asyncio
import math
import os
import shlex
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kerneltui.llm.model import CallFailed, ModelUnavailable, OnText, Reply, ReplyCut, Request
from kerneltui.llm.prices import Tariff, Tokens
from kerneltui.llm.provider import CUT_AT_LIMIT
from kerneltui.llm.replies import MAX_REPLY_CHARS
from kerneltui.records.errors import UserError
from kerneltui.records.search import Usage
from kerneltui.records.text import printable, redact

_BYTES_A_TOKEN = 3  # a program reports no usage, so it is estimated from the text
_POLL_S = 0.05
_LONGEST_QUOTE = 300
_LAST_BYTES = 10_000
# The shell becomes the program, and leaves a watcher that reads from us. When we end, even by
# kill -9, the watcher ends the program and all that it has started.
_LAUNCHER = 'exec 3<&0; ( (read _ <&3; kill -KILL 0) & ); exec "$@" <../prompt 3<&-'


def command_words(spec: str) -> list[str]:
    """Raises UserError unless the command can be started here. No shell reads it."""
    if redact(spec) != spec:
        raise UserError("A command is stored and shown, so it must hold no key. Use a variable.")
    try:
        words = shlex.split(spec.partition(":")[2])
    except ValueError as error:
        raise UserError(f"Cannot read the command in {spec!r}: {error}.") from None
    if not words or not spec.isprintable():
        raise UserError("cmd: needs a command on one line, such as --model 'cmd:claude -p'.")
    words = [os.path.expanduser(word) for word in words]  # noqa: PTH111 - most are not paths
    if "/" in words[0] and not words[0].startswith("/"):
        raise UserError(f"{spec} runs in an empty folder, so give the whole path of {words[0]}.")
    if not (program := shutil.which(words[0])):
        raise UserError(f"{spec} cannot start: there is no program {words[0]}. Check it and PATH.")
    return [str(Path(program).absolute()), *words[1:]]


class CommandModel:
    """Each call is a run of the program in an empty folder, with the user's own environment."""

    def __init__(self, spec: str, tariff: Tariff, deadline_s: float) -> None:
        self.spec = spec
        self._words = command_words(spec)
        self._tariff = tariff
        self._deadline_s = deadline_s

    def worst_case(self, request: Request) -> Usage:
        return self._usage(request, request.max_output_tokens)

    async def complete(self, request: Request, on_text: OnText | None = None) -> Reply:
        try:
            with tempfile.TemporaryDirectory(
                prefix="kerneltui-", ignore_cleanup_errors=True
            ) as folder:
                return await self._run(request, Path(folder), on_text)
        except OSError as error:
            raise ModelUnavailable(f"{self.spec} cannot run: {error}. Then resume.") from None

    async def aclose(self) -> None:
        """A call leaves nothing behind."""

    async def _run(self, request: Request, folder: Path, on_text: OnText | None) -> Reply:
        limit = min(_BYTES_A_TOKEN * request.max_output_tokens, MAX_REPLY_CHARS)
        data, status = b"", None
        with (
            self._started(request, folder) as process,
            (folder / "output").open("rb") as output,
            suppress(TimeoutError),
        ):
            async with asyncio.timeout(self._deadline_s):
                while status is None and len(data) <= limit:
                    await asyncio.sleep(_POLL_S)
                    status, fresh = process.poll(), output.read(limit + 1 - len(data))
                    data += fresh
                    if fresh and on_text:
                        on_text(printable(data.decode("utf-8-sig", "replace")))
        text = printable(data[:limit].decode("utf-8-sig", "replace"))
        tokens = _tokens_in(data[:limit])
        usage = self._usage(request, tokens)
        if len(data) > limit:
            raise ReplyCut(f"{self.spec}: {CUT_AT_LIMIT}.", usage, text)
        if status is None:
            flaw = f"no whole reply within {self._deadline_s:g} s. Raise --deadline-seconds"
        elif status:
            flaw = f"it ended with status {status} ({_last_words(folder)})"
        elif not text.strip():
            flaw = f"the reply was empty ({_last_words(folder)})"
        else:
            return Reply(text, usage, tokens)
        raise CallFailed(f"{self.spec}: {flaw}.", usage, text)

    @contextmanager
    def _started(self, request: Request, folder: Path) -> Iterator[subprocess.Popen[bytes]]:
        """Files, not pipes: a program may read nothing, or leave a child that keeps a pipe open."""
        (folder / "prompt").write_bytes(request.prompt.encode(errors="replace"))
        (folder / "empty").mkdir()
        with (
            (folder / "output").open("wb") as output,
            (folder / "errors").open("wb") as errors,
            subprocess.Popen(
                ["/bin/sh", "-c", _LAUNCHER, "sh", *self._words],
                cwd=folder / "empty",
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=errors,
                start_new_session=True,
            ) as process,
        ):
            try:
                yield process
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)

    def _usage(self, request: Request, output_tokens: int) -> Usage:
        input_tokens = _tokens_in(request.prompt.encode(errors="replace"))
        return self._tariff.usage(Tokens(input_tokens, output_tokens))


def _tokens_in(data: bytes) -> int:
    return math.ceil(len(data) / _BYTES_A_TOKEN)


def _last_words(folder: Path) -> str:
    """Some programs print their errors on standard output. Keys are hidden before the cut."""
    for path in (folder / "errors", folder / "output"):
        with path.open("rb") as file:
            file.seek(max(path.stat().st_size - _LAST_BYTES, 0))
            if words := redact(file.read(_LAST_BYTES).decode(errors="replace")).split():
                return " ".join(words)[-_LONGEST_QUOTE:]
    return "it printed nothing"
