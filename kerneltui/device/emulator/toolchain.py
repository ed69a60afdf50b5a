"""Finding the host's C++ compiler, and running it within limits."""

import errno
import functools
import math
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kerneltui.records.errors import UserError
from kerneltui.records.files import unwritable
from kerneltui.records.text import without_secrets

INSTALL_HINT = (
    "Install g++ 11 or clang++ 14 or newer (on Debian or Ubuntu: apt install g++), "
    "or set CXX to one."
)

_USUAL_COMPILERS = ("g++", "clang++", "c++")
_NEARLY_FULL = 256 << 20
_MEMORY_LIMIT_KB = 4 << 20
# The CPU limit also ends a compiler whose worker has been killed.
_WITHIN_LIMITS = 'ulimit -v "$1" 2>&-; ulimit -t "$2" 2>&-; shift 2; exec "$@"'


def host_compiler() -> str:
    if chosen := os.environ.get("CXX"):
        if found := shutil.which(chosen):
            return str(Path(found).absolute())
        raise UserError(
            f"The emulator needs a C++ compiler, and CXX is {chosen!r}, which is not a program. "
            "Unset CXX, or set it to the path of g++ or clang++."
        )
    for name in _USUAL_COMPILERS:
        if found := shutil.which(name):
            return str(Path(found).absolute())
    raise UserError(f"The emulator needs a C++ compiler, and none is on PATH. {INSTALL_HINT}")


@functools.cache
def identity(compiler: str) -> str:
    """The compiler's name, version and target, in its own words."""
    try:
        answers = [
            subprocess.run(
                [compiler, question],
                capture_output=True,
                check=True,
                timeout=60,
                env=_environment(),
            ).stdout.decode(errors="replace")
            for question in ("--version", "-dumpmachine")
        ]
    except (OSError, subprocess.SubprocessError) as error:
        raise UserError(f"{compiler} does not run as a C++ compiler. {INSTALL_HINT}") from error
    return " ".join(answer.partition("\n")[0] for answer in answers)


class CompilerFailed(Exception):
    """Holds the compiler's messages, which may quote any file."""


@dataclass(frozen=True)
class Workshop:
    """A scratch folder in which several runs of the compiler share one deadline."""

    compiler: str
    folder: Path
    deadline: float  # by time.monotonic()

    def run(self, arguments: Sequence[str], source: str = "") -> str:
        """Its standard output. Raises CompilerFailed or TimeoutError."""
        seconds = max(self.deadline - time.monotonic(), 0)
        limits = [str(_MEMORY_LIMIT_KB), str(math.ceil(seconds) + 1)]
        with subprocess.Popen(
            ["/bin/sh", "-c", _WITHIN_LIMITS, "sh", *limits, self.compiler, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=self.folder,
            env={**_environment(), "TMPDIR": str(self.folder)},
            process_group=0,
        ) as process:
            try:
                output, messages = process.communicate(source.encode(errors="replace"), seconds)
            except subprocess.TimeoutExpired:
                raise TimeoutError from None
            finally:
                if process.returncode is None:
                    os.killpg(process.pid, signal.SIGKILL)
        if process.returncode and _disk_is_full(self.folder, messages):
            raise unwritable(self.folder.parent, os.strerror(errno.ENOSPC))
        if process.returncode:
            raise CompilerFailed(messages.decode(errors="replace"))
        return output.decode(errors="replace")


def _disk_is_full(folder: Path, messages: bytes) -> bool:
    """The messages alone could be a candidate's own words."""
    return b"No space left" in messages and shutil.disk_usage(folder).free < _NEARLY_FULL


def _environment() -> dict[str, str]:
    """Without the variables that add include folders in spite of -nostdinc."""
    kept = {
        name: value
        for name, value in without_secrets(os.environ).items()
        if name != "CPATH" and not name.endswith("INCLUDE_PATH")
    }
    return {**kept, "LC_ALL": "C"}
