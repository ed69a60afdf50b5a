"""Whether this machine's nvcc builds a header. Nothing that it builds is run."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

from kerneltui.compile.headers import toolkit_program
from kerneltui.export.cpp.header import Header
from kerneltui.records.text import one_line, without_secrets

_LIMIT_S = 300


def build_trouble(header: Header) -> str | None:
    if (nvcc := toolkit_program("nvcc")) is None:
        return "There is no nvcc here, so it has not been built."
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "export.cuh").write_text(header.text([]), encoding="utf-8")
        caller = f'#include "export.cuh"\nauto launcher = {header.namespace}::run;\n'
        Path(folder, "caller.cu").write_text(caller)
        try:
            result = subprocess.run(
                [nvcc, *header.flags, "-c", "caller.cu"],
                cwd=folder,
                env=without_secrets(os.environ),
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
                timeout=_LIMIT_S,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            return f"nvcc could not try it here ({type(error).__name__}), so it has not been built."
    if not result.returncode:
        return None
    first = re.search(r"(?:error|fatal)\b.*", result.stdout)
    cause = one_line(first[0] if first else result.stdout, 300)
    return f"nvcc does not build it here, though NVRTC did ({cause}). Mend it before you use it."
