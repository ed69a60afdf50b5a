"""A header wrapped as the one Python file that KernelBench evaluates."""

import ast
import math
import re
from collections.abc import Iterator, Sequence

from kerneltui.export.caveats import built_in_text
from kerneltui.export.codegen import python
from kerneltui.export.cpp.constructor import constructor_source
from kerneltui.export.cpp.declarations import COMMENT_OR_STRING
from kerneltui.export.cpp.header import TEMPLATES, Header, comment_lines
from kerneltui.export.rendering import environment
from kerneltui.export.verified import Verified
from kerneltui.records.base import digest
from kerneltui.records.errors import UserError
from kerneltui.records.measurement import Precision
from kerneltui.records.problem import ProblemInfo
from kerneltui.records.text import printable

_PRECISIONS = {"float32": "fp32", "float16": "fp16", "bfloat16": "bf16"}
# torch's build defines these, and the judge's does not.
_HALF_SWITCHES = ("HALF_OPERATORS", "HALF_CONVERSIONS", "HALF2_OPERATORS", "BFLOAT16_CONVERSIONS")


def check_problem(verified: Verified) -> None:
    """Raises UserError for a problem on which the evaluator could accept no solution."""
    info = verified.setup.problem
    obstacles = {
        f"compares one tensor, and forward returns {len(info.outputs)}": len(info.outputs) != 1,
        "gives the reference and the solution the same tensors, and forward updates "
        f"{', '.join(info.updated_inputs)} in place": bool(info.updated_inputs),
        f"reads one file, and {verified.problem.main} imports others": (
            len(verified.problem.files) > 1
        ),
        "runs forward without gradients, and this one needs them": info.needs_grad,
        "casts every input to float32, float16 or bfloat16, and this problem has no such tensor": (
            _evaluated_dtype(info) is None
        ),
    }
    for obstacle, is_there in obstacles.items():
        if is_there:
            raise UserError(f"KernelBench's evaluator {obstacle}. Use --format torch or cpp.")


def evaluator_precision(info: ProblemInfo) -> str:
    return _PRECISIONS[_evaluated_dtype(info) or ""]


def caveats(verified: Verified) -> Iterator[str]:
    problem, info = verified.problem, verified.setup.problem
    reached = verified.measurement.reached or verified.measurement.precision
    if evaluator_precision(info) == "fp32" and reached is not Precision.FP32:
        yield f"The evaluator allows 1e-4, which a kernel that only reached {reached} may miss."
    if problem.overrides:
        values = ", ".join(f"{name} = {value}" for name, value in problem.overrides.items())
        yield f"The problem that the evaluator is given must have {values}."
    if any(tensor.dtype.startswith("float8") for tensor in (*info.inputs, *info.parameters)):
        yield "The evaluator casts FP8 tensors to its precision, which the reference must accept."
    if problem.eval_mode:
        yield "It was judged with --eval, and the evaluator leaves the reference in training mode."
    if any(isinstance(node, ast.Try) for node in ast.walk(ast.parse(constructor_source(problem)))):
        yield f"KernelBench's static check refuses the `try` that comes from {problem.main}."


def solution(header: Header, summary: Sequence[str]) -> str:
    info = header.verified.setup.problem
    cuda = _for_the_checker(header.text([]))
    flags = ["-std=c++17", *header.code.flags, *(f"-U__CUDA_NO_{s}__" for s in _HALF_SWITCHES)]
    if arch := header.specific_arch:
        flags.append(f"-gencode=arch={arch.replace('sm', 'compute')},code={arch}")
    used = header.blueprint.tensors((*header.blueprint.once, *header.blueprint.steps))
    used |= {*header.tables, *header.labels, *info.checked_buffers}
    given = [*info.inputs, *(tensor for tensor in info.parameters if tensor.name in used)]
    template = environment(TEMPLATES).get_template("model_new.py.j2")
    text = template.render(
        summary=list(comment_lines(summary)),
        header=header,
        cuda=_quoted(cuda),
        constructor=_quoted(constructor_source(header.verified.problem)),
        library=f"{header.namespace}_{digest(cuda, *flags)[:8]}",
        flags=flags,
        precision=_evaluated_dtype(info),
        given=[(t, _reached(t.name), header.shapes[t.name]) for t in given],
        places={tensor.name: place for place, tensor in enumerate((*given, *info.outputs))},
        built_in_text=built_in_text,
        tables=[(name, _reached(name)) for name in header.tables],
        updated=[(name, _reached(name)) for name in info.checked_buffers],
        output=(info.outputs[0], header.shapes[info.outputs[0].name]),
        constants=[
            (name, _reached(name), value)
            for name, value in header.numbers.items()
            if value is None or math.isfinite(value)
        ],
        python=python,
    )
    return printable(text)


def _evaluated_dtype(info: ProblemInfo) -> str | None:
    return next((t.dtype for t in info.tensors.values() if t.dtype in _PRECISIONS), None)


def _reached(name: str) -> str:
    """Within ModelNew.forward, where `given` has its arguments."""
    return re.sub(r"^(?!self\b)\w+", lambda argument: f"given[{argument[0]!r}]", name)


def _for_the_checker(cuda: str) -> str:
    """It reads CUDA as Python, so it takes a variable or a /* remark */ for a bypass."""
    underscores = max(map(len, re.findall(r"\bpass(_*)", cuda)), default=0) + 1

    def without_keywords(found: re.Match[str]) -> str:
        if found[0] == "pass":
            return "pass" + "_" * underscores
        if found[0].startswith("//"):  # which it skips
            return found[0]
        return re.sub(r"\b(?:pass|except|try(?=\s*:))\b", r"\g<0>" + "_" * underscores, found[0])

    return re.sub(rf"{COMMENT_OR_STRING.pattern}|\bpass\b", without_keywords, cuda)


def _quoted(text: str) -> str:
    """A string literal that keeps the lines."""
    if "'''" not in text:
        return f"r'''\n{text}'''"
    escaped = text.replace("\\", "\\\\").replace("'", "\\'")
    return f"'''\n{escaped}'''"
