"""Building a candidate into a shared object for this machine's CPU."""

import functools
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from kerneltui.compile import library
from kerneltui.compile.headers import standins
from kerneltui.device.emulator import flags, refusals, unit
from kerneltui.device.emulator.shared_memory import rewrite_shared
from kerneltui.device.emulator.tokens import render, tokenize
from kerneltui.device.emulator.toolchain import (
    INSTALL_HINT,
    CompilerFailed,
    Workshop,
    host_compiler,
    identity,
)
from kerneltui.device.emulator.vetting import check_symbols, vet
from kerneltui.plan.errors import NeedsGpu
from kerneltui.records.base import digest
from kerneltui.records.errors import UserError
from kerneltui.records.files import unwritable
from kerneltui.records.paths import cache_dir
from kerneltui.records.problem import Scalar

__all__ = ["build", "build_version", "host_compiler", "private_copy"]

_RUNTIME_TIMEOUT_S = 120
_LONGEST_EXPANSION = 4 << 20  # characters; reading more would outlast any deadline


def build(
    source: str, macros: Mapping[str, Scalar], kernels: Sequence[str], timeout_s: float
) -> bytes:
    """Raises NeedsGpu for what cannot be emulated, and UserError if the compiler is unusable."""
    compiler = host_compiler()
    runtime = _runtime(compiler)
    with tempfile.TemporaryDirectory(prefix="kerneltui-") as folder:
        workshop = Workshop(compiler, Path(folder), time.monotonic() + timeout_s)
        refused = []
        for arch in unit.architectures(source):
            text = unit.translation_unit(source, macros, kernels, arch)
            try:
                return _build_unit(workshop, text, runtime)
            except NeedsGpu as refusal:
                refused.append(refusal)
            except CompilerFailed as failure:
                refused.append(refusals.from_compiler(str(failure), str(flags.INCLUDE_FOLDER)))
            except TimeoutError:
                late = f"this file: the host's C++ compiler took over {timeout_s:g} s on it"
                raise refusals.cannot_run(late) from None
        raise refused[0]


def build_version() -> str:
    """Changes when anything but the candidate could change what `build` returns."""
    compiler = host_compiler()
    return digest(compiler, identity(compiler), _own_sources())


@contextmanager
def private_copy(built: bytes) -> Iterator[Path]:
    """Loaded twice under one name, a file would share its __device__ variables.

    The copy is made in the cache, because hardened machines let nothing run from /tmp.
    """
    folder = cache_dir().absolute() / "emulator"
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as private:
        path = Path(private, "candidate.so")
        path.write_bytes(built)
        yield path


@functools.cache
def _own_sources() -> str:
    """The Python files count too: they hold the flags and the rewriting."""
    files = sorted(Path(__file__).parent.rglob("*"))
    suffixes = (".py", ".h", ".cuh", ".cpp", ".ld")
    texts = [file.read_text("utf-8") for file in files if file.suffix in suffixes]
    return digest(standins()["prelude.h"], *library.headers().values(), *texts)


def _build_unit(workshop: Workshop, text: str, runtime: Path) -> bytes:
    preprocessed = workshop.run(flags.PREPROCESS, text)
    headers, _, candidate = preprocessed.partition(unit.CANDIDATE_BEGINS)
    if len(candidate) > _LONGEST_EXPANSION:
        raise refusals.cannot_run("this file: its macros expand to too much code")
    tokens = tokenize(candidate)
    vet(tokens)
    compile_flags = flags.compile_flags(identity(workshop.compiler))
    workshop.run([*compile_flags, "-o", "candidate.o"], headers + render(rewrite_shared(tokens)))
    check_symbols((workshop.folder / "candidate.o").read_bytes())
    # runtime/shared_memory.h counts on this order.
    workshop.run(["candidate.o", str(runtime), *flags.LINK, "-o", "candidate.so"])
    return (workshop.folder / "candidate.so").read_bytes()


def _runtime(compiler: str) -> Path:
    """Compiled on first use. Processes that race each make one, and rename it into place."""
    path = cache_dir() / "emulator" / f"runtime-{build_version()}.o"
    if path.is_file():
        return path.absolute()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            deadline = time.monotonic() + _RUNTIME_TIMEOUT_S
            workshop = Workshop(compiler, Path(folder).absolute(), deadline)
            workshop.run([*flags.RUNTIME, "-o", "runtime.o"])
            workshop.run(["runtime.o", *flags.LINK, "-o", "trial.so"])  # not a candidate's fault
            (workshop.folder / "runtime.o").replace(path)
    except (CompilerFailed, TimeoutError) as failure:
        errors = [line for line in str(failure).splitlines() if "error" in line]
        cause = errors[0][-200:] if errors else "it gave no reason"
        raise UserError(
            f"{compiler} cannot build the emulator ({cause}). {INSTALL_HINT}"
        ) from failure
    except OSError as error:
        fix = "Set KERNELTUI_CACHE_DIR to a folder that you can write to."
        raise unwritable(path.parent, error.strerror, fix) from error
    return path.absolute()
