"""A candidate in a confined process of its own, as the worker sees it."""

import ctypes
import marshal
import mmap
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

import kerneltui
from kerneltui.device.emulator import answers
from kerneltui.device.emulator.build import private_copy
from kerneltui.device.emulator.library import (
    MOST_TENSORS,
    SLOT_BYTES,
    SLOT_LEAD,
    Answer,
    Dim3,
    Finding,
)
from kerneltui.device.emulator.unit import export_name
from kerneltui.plan.errors import KernelFault, NeedsGpu
from kerneltui.records.errors import UserError
from kerneltui.records.problem import TensorInfo


class Request(NamedTuple):
    """One launch."""

    kernel: str
    grid: Dim3
    block: Dim3
    shared: int
    arguments: list[bytes]
    reverse: bool


class Runner:
    """Tensors are copied to it and back, so a kernel never sees the worker's memory."""

    def __init__(
        self, library: bytes, kernels: Sequence[str], tensor_count: int, must_confine: bool
    ) -> None:
        if tensor_count > MOST_TENSORS:
            raise NeedsGpu(f"the emulator takes at most {MOST_TENSORS} tensors")
        self._library = library
        with ExitStack() as held, private_copy(library) as path:
            with os.fdopen(os.memfd_create("tensors"), "wb") as file:
                file.truncate(tensor_count * SLOT_BYTES)  # only the pages that are used take memory
                self._slots = held.enter_context(mmap.mmap(file.fileno(), 0))
                self._process = held.enter_context(_Process(file.fileno()))
                exports = {name: export_name(name) for name in kernels}
                obstacle, self._their_start = self._process.open(
                    (str(path), exports, file.fileno())
                )
            if obstacle and must_confine:
                raise _unconfined(obstacle)
            self._own_start = ctypes.addressof(ctypes.c_char.from_buffer(self._slots))
            self.close = held.pop_all().close

    def addresses(self, tensors: Sequence[TensorInfo]) -> dict[str, int]:
        """As kernels see them."""
        return _places(tensors, self._their_start)

    def run(
        self,
        requests: Sequence[Request],
        tensors: Sequence[TensorInfo],
        addresses: Mapping[str, int],
        watch_races: bool,
    ) -> int:
        """On the tensors at these addresses of ours. Returns the kernels' nanoseconds."""
        if self._slots.closed:
            raise ValueError("this runner is closed")
        copies = _places(tensors, self._own_start)
        for tensor in tensors:
            ctypes.memmove(copies[tensor.name], addresses[tensor.name], tensor.nbytes)
        sizes = [tensor.nbytes for tensor in tensors]
        answer = self._process.ask((sizes, list(map(tuple, requests)), watch_races))
        finding: Finding = answer.finding
        if finding.kind:
            raise answers.memory_fault(finding, tensors, self._library)
        answers.raise_fault(answer)
        for tensor in tensors:
            ctypes.memmove(addresses[tensor.name], copies[tensor.name], tensor.nbytes)
        return int(answer.nanoseconds)


def check_confinement() -> None:
    """Raises UserError if a kernel could not be confined on this machine."""
    with _Process() as process:
        if obstacle := process.open(None)[0]:
            raise _unconfined(obstacle)


class _Process(subprocess.Popen[bytes]):
    def __init__(self, *descriptors: int) -> None:
        paths = [str(Path(kerneltui.__file__).parent.parent), *sys.path]
        environment = {n: os.environ[n] for n in ("PATH", "LD_LIBRARY_PATH") if n in os.environ}
        super().__init__(
            [sys.executable, "-P", "-S", "-m", "kerneltui.device.emulator.confined"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            pass_fds=descriptors,
            env=environment | {"PYTHONPATH": os.pathsep.join(filter(None, paths))},
        )

    def __exit__(self, *exception: Any) -> None:
        self.kill()
        with suppress(BrokenPipeError):
            super().__exit__(*exception)

    def open(self, opening: object) -> tuple[str, int]:
        """No code of the candidate's has run yet, so this one answer can be trusted."""
        assert self.stdout
        self._send(opening)
        try:
            obstacle, first_slot = marshal.load(self.stdout)
        except EOFError:
            raise RuntimeError(f"the emulator's process did not start ({self._end()})") from None
        return obstacle, first_slot

    def ask(self, request: object) -> Answer:
        assert self.stdout
        self._send(request)
        if len(content := self.stdout.read(ctypes.sizeof(Answer))) == ctypes.sizeof(Answer):
            return Answer.from_buffer_copy(content)
        how = self._end()
        if self.returncode in (-signal.SIGKILL, -signal.SIGTERM):  # as when memory runs out
            raise ChildProcessError(f"the emulator's process was ended from outside ({how})")
        raise KernelFault(f"it crashed the emulator ({how})")

    def _send(self, request: Any) -> None:
        assert self.stdin
        with suppress(BrokenPipeError):  # the missing answer says why
            self.stdin.write(marshal.dumps(marshal.dumps(request)))
            self.stdin.flush()

    def _end(self) -> str | None:
        code = self.wait()
        return signal.strsignal(-code) if code < 0 else f"exit code {code}"


def _places(tensors: Sequence[TensorInfo], first_slot: int) -> dict[str, int]:
    return {t.name: first_slot + n * SLOT_BYTES + SLOT_LEAD for n, t in enumerate(tensors)}


def _unconfined(obstacle: str) -> UserError:
    return UserError(
        f"There is no GPU, and the emulator cannot be confined here ({obstacle}), so a kernel "
        "would run as you, with your files. Install libseccomp (on Debian or Ubuntu: apt install "
        "libseccomp2), or pass --device cpu to run kernels that you trust without it."
    )
