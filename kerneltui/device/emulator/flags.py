"""What the host compiler is told at each step."""

from pathlib import Path

from kerneltui.compile import library

INCLUDE_FOLDER = Path(__file__).parent / "include"
RUNTIME_FOLDER = Path(__file__).parent / "runtime"

_CODE = (
    "-std=gnu++17",
    "-O2",
    "-fPIC",
    "-fvisibility=hidden",
    "-fno-exceptions",
    "-fno-rtti",
    "-fno-threadsafe-statics",
    "-fno-asynchronous-unwind-tables",
    "-fno-stack-protector",
    "-fno-math-errno",
    "-ffp-contract=off",  # the same bits on every host
    "-fno-strict-aliasing",  # kernels cast pointers freely
    "-fwrapv",
)
_LENIENT = ("-w", "-Wno-narrowing")  # NVRTC has already passed judgement
_MOST_PARAMETERS = "-ftemplate-depth=4200"  # include/entry.h counts them by recursion

RUNTIME = (*_CODE, "-c", str(RUNTIME_FOLDER / "runtime.cpp"))
PREPROCESS = (
    *(*_CODE, "-w", "-nostdinc", "-E"),
    *("-I", str(INCLUDE_FOLDER), "-I", str(library.FOLDER)),  # so that our stand-ins win
    *("-x", "c++", "-"),
)
LINK = (
    *("-shared", "-nodefaultlibs", "-nostartfiles", "-lm", "-lc", "-lgcc"),
    # No code may run on loading: no function can have this name, and the script moves the rest.
    *("-Wl,-init=no.function", "-T", str(RUNTIME_FOLDER / "link.ld")),
)


def compile_flags(compiler_identity: str) -> list[str]:
    """The sanitizers only insert calls, which runtime/instrumentation.h answers."""
    flags = [
        *_CODE,
        *_LENIENT,
        _MOST_PARAMETERS,
        "-nostdinc",
        "-fsanitize=alignment,thread",
        "-g1",
        "-gdwarf-4",
    ]
    if "clang" in compiler_identity:
        flags += ["-ferror-limit=1", "-fno-caret-diagnostics"]
        flags += ["-mllvm", "-tsan-instrument-read-before-write"]
        tsan_option = ["-mllvm", "-tsan-{}"]
    else:
        flags += ["-fmax-errors=1", "-fno-diagnostics-show-caret", "-fpermissive", "-pipe"]
        flags += ["-fno-gnu-unique"]
        # These would make loads that the candidate does not, which could look like races.
        flags += ["-fno-tree-loop-im", "-fno-hoist-adjacent-loads"]
        tsan_option = ["--param=tsan-{}"]
    for setting in ("distinguish-volatile=1", "instrument-func-entry-exit=0"):
        flags += [part.format(setting) for part in tsan_option]
    return [*flags, "-c", "-x", "c++-cpp-output", "-"]
