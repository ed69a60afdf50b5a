"""Reading a seed file: a kernel with a plan, or the user's own GPU code for a model to port."""

import re
from collections.abc import Sequence
from pathlib import Path

from kerneltui.app.launchers import Launcher, Survey, fitting, model_calling, torch_functions
from kerneltui.plan.parse import has_plan
from kerneltui.plan.source import read_candidate
from kerneltui.problem.sharing.private import with_strings_hidden
from kerneltui.problem.sharing.sources import MAX_BLOCK_CHARS, defined_names, shown_part
from kerneltui.problem.source import read_python
from kerneltui.records.base import digest
from kerneltui.records.commands import PortKernel
from kerneltui.records.errors import UserError
from kerneltui.records.problem import ProblemInfo, PythonSource
from kerneltui.records.search import Original
from kerneltui.records.text import format_some

_MOST_LISTED = 6
_CUDA = re.compile(r"__global__|<<<|\b(?:torch|at)::Tensor\b")
_EXTENSION = """import re

from torch.utils.cpp_extension import load_inline

CUDA = {text}
CUDA = re.sub(r"PYBIND11_MODULE\\s*\\([^,]*,", "inline void own_module(pybind11::module_&", CUDA)
BINDING = 'PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {{ m.def("launch", &{function}); }}'
extension = load_inline(
    "seed_{name}",
    cpp_sources="",
    cuda_sources=["#include <torch/extension.h>", CUDA, BINDING],
    extra_cuda_cflags=["-O3"],
)
"""


def read_seed(path: Path) -> str | PythonSource:
    """A candidate's text, or the files of a kernel that must be ported. Nothing is run."""
    if _is_python(path.name):
        source = read_python(path)
        survey = Survey(source)
        is_plain_torch = survey.defines("ModelNew") and not re.search(r"\.cu\b", source.text)
        if not (is_plain_torch or (survey.has_code and survey.roots)):
            raise UserError(
                f"{path} has no Triton kernel and no CUDA source that it builds, so there is "
                "nothing to port. If its CUDA is in a file of its own, give that file."
            )
        return source
    text = read_candidate(path)
    if has_plan(text):
        return text
    if "\0" in text or not _CUDA.search(text):
        raise UserError(
            f"{path} has no launch plan and no CUDA kernel. Give a .cu file, or a .py file with a "
            "Triton kernel or load_inline."
        )
    return PythonSource(main=path.name, files={path.name: with_strings_hidden(text)})


def port_command(source: PythonSource, info: ProblemInfo) -> PortKernel:
    """What the model is shown of it and, if it can be called on this problem, a baseline."""
    command = (_from_python if _is_python(source.main) else _from_cuda)(source, info)
    if (length := sum(map(len, command.original.files.values()))) > MAX_BLOCK_CHARS:
        raise UserError(
            f"The code to port from {source.main} has {length:,} characters, and a prompt has room "
            f"for {MAX_BLOCK_CHARS:,}. Copy the kernel and its launcher into a file of their own."
        )
    return command


def _from_python(source: PythonSource, info: ProblemInfo) -> PortKernel:
    survey, text, obstacle = Survey(source), source.text, ""
    if survey.defines("ModelNew"):
        pass
    elif survey.launches("Model"):
        text += "\n\nModelNew = Model\n"
    elif len(launchers := fitting(survey.launchers(), info)) == 1:
        text += model_calling(launchers[0].name, launchers[0], info)
    else:
        text, obstacle = f"__all__ = {survey.roots!r}\n{text}", _obstacle(launchers, info)
    whole = source.model_copy(update={"files": {**source.files, source.main: text}})
    shown = shown_part(whole)
    sent = f"Only its used definitions are sent: {defined_names(shown)}."
    original = Original(main=source.main, files=shown.files, sent=sent, obstacle=obstacle)
    return PortKernel(original=original, baseline=None if obstacle else whole)


def _from_cuda(source: PythonSource, info: ProblemInfo) -> PortKernel:
    text, launchers = source.text, fitting(torch_functions(source.text), info)
    obstacle = "" if len(launchers) == 1 else _obstacle(launchers, info)
    sent = "All of it is sent, and no file that it includes."
    original = Original(main=source.main, files=source.files, sent=sent, obstacle=obstacle)
    if obstacle:
        return PortKernel(original=original)
    quotes = next((each for each in ('"""', "'''") if each not in text), None)
    python = _EXTENSION.format(
        text=f"r{quotes}\n{text}\n{quotes}" if quotes else repr(text),
        function=launchers[0].name,
        name=digest(text)[:12],
    )
    main = f"{source.main}.py"
    python += model_calling("extension.launch", launchers[0], info)
    return PortKernel(original=original, baseline=PythonSource(main=main, files={main: python}))


def _obstacle(launchers: Sequence[Launcher], info: ProblemInfo) -> str:
    if names := [launcher.name for launcher in launchers]:
        cause = f"any of {format_some(names, _MOST_LISTED)} could be the function to call"
    else:
        names = [tensor.name for tensor in (*info.inputs, *info.parameters)]
        cause = f"no function in it takes just the torch tensors {format_some(names, _MOST_LISTED)}"
    return f"{cause}. To time it, call it from a ModelNew, and give that as the baseline"


def _is_python(name: str) -> bool:
    return name.lower().endswith(".py")
