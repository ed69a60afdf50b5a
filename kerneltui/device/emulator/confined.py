"""The process in which a candidate's kernels run. It shares only the tensors with its parent.

Requests come on standard input, and answers go to standard output. Once it is confined it can do
nothing else: it can open no file or socket, start no program and signal no process.
"""

import ctypes
import errno
import marshal
import mmap
import sys
import time
from typing import Any

from kerneltui.device.emulator.library import Answer, Library

_PR_SET_PDEATHSIG, _SIGKILL = 1, 9
_NEEDED = (
    *("read", "write"),  # its only descriptors are the two pipes, the tensors and /dev/null
    *("mmap", "munmap", "mremap", "mprotect", "brk"),
    *("clock_gettime", "rt_sigprocmask", "rt_sigreturn", "exit", "exit_group"),
)
# A call's later launches are not watched for races, or it could time out.
_WATCHED_NANOSECONDS = 2 * 10**9


def confine() -> str:
    """Why this process could not be confined, if it could not."""
    try:
        import pyseccomp

        rules = pyseccomp.SyscallFilter(pyseccomp.ERRNO(errno.EPERM))
        for name in _NEEDED:
            rules.add_rule(pyseccomp.ALLOW, name)
        rules.load()
    except (ImportError, RuntimeError, OSError) as error:
        return str(error) or type(error).__name__
    return ""


def main() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, _SIGKILL)
    if not (opening := _request()):
        _reply(marshal.dumps((confine(), 0)))
        return
    path, exports, descriptor = opening
    library, slots = Library(path, exports), mmap.mmap(descriptor, 0)
    first_slot = ctypes.addressof(ctypes.c_char.from_buffer(slots))
    _reply(marshal.dumps((confine(), first_slot)))
    while True:
        sizes, launches, watch_races = _request()
        library.lay_out(first_slot, sizes)
        _reply(bytes(_run(library, launches, watch_races)))


def _run(library: Library, launches: list[Any], watch_races: bool) -> Answer:
    answer, start, spent = Answer(), time.thread_time_ns(), 0
    for kernel, grid, block, shared, args, reverse in launches:
        watch_races &= spent < _WATCHED_NANOSECONDS
        try:
            answer = library.launch(kernel, grid, block, shared, args, reverse, watch_races)
        except ValueError as error:
            answer = Answer(fault=str(error).encode()[:399])
        answer.nanoseconds = spent = time.thread_time_ns() - start
        if not answer.is_clean:
            break
    return answer


def _request() -> Any:
    return marshal.loads(marshal.load(sys.stdin.buffer))  # wrapped, to be read in one piece


def _reply(content: bytes) -> None:
    sys.stdout.buffer.write(content)
    sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
