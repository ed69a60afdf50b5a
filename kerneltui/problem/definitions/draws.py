"""The Python that draws an input which a workload calls random."""

import re

from kerneltui.problem.definitions.schema import Operand

_NORMAL = "torch.randn({shape}, dtype={dtype})"
_UNIFORM = "torch.empty({{shape}}, dtype={{dtype}}).uniform_({}, {})".format
_PROBABILITIES = "torch.randn({shape}).softmax(-1).to({dtype})"
_CAUSAL = "torch.full({shape}, torch.finfo({dtype}).min, dtype={dtype}).triu(1)"
_BINARY = "torch.randint(2, {shape}).to({dtype})"
_NORM = r"(norm|.*norm\d*)_"

# SOL-ExecBench goes by an input's name, and then by its description. The first match counts.
_BY_ROLE = (
    (_NORM + "weight", "", "torch.ones({shape}, dtype={dtype})"),
    (_NORM + "bias", "", "torch.zeros({shape}, dtype={dtype})"),
    ("(attention|causal)_mask", "", _CAUSAL),
    (".*", "(?=.*attention mask)(?=.*causal)", _CAUSAL),
    ("(x|text|aspect_ratio|drop|attention)_mask", "", _BINARY),
    (".*_mask", r".*(binary|\{0, 1\}|0 or 1|1\.0 for valid|0\.0 for masked)", _BINARY),
    ("(rope_)?cos|cos_cached", "", _NORMAL + ".cos()"),
    ("(rope_)?sin|sin_cached", "", _NORMAL + ".sin()"),
    (r"(.*_)?(rstd|std|var|variance)\d*", "", _NORMAL + ".abs() + 0.1"),
    ("A_cumsum", "", _UNIFORM(-0.1, 0) + ".cumsum(-1)"),
    ("A_log", "", _UNIFORM(-5, -1)),
    ("A", "", _UNIFORM(-1, -0.001)),
    ("g", "", _UNIFORM(-5, 0)),
    ("(attn|attention|routing)_weights", "", _PROBABILITIES),
    (".*", "(?=.*softmax)(?=.*output)", _PROBABILITIES),
)
_MATRIX = r"(weight|.*_(weights?|projs?|weight_matrix))\d*"


def random_input(name: str, operand: Operand, axes: list[str], by_role: bool) -> str:
    """`axes` are its lengths, as Python."""
    shape = f"({', '.join(axes)}{',' if len(axes) == 1 else ''})"
    return _template(name, operand, axes, by_role).format(
        shape=shape, dtype=f"torch.{operand.dtype}"
    )


def _template(name: str, operand: Operand, axes: list[str], by_role: bool) -> str:
    if operand.dtype == "bool":
        return _BINARY
    if "int" in operand.dtype:
        most = 128 if operand.dtype.endswith("8") else 1024
        low = 0 if operand.dtype.startswith("u") else -most
        return f"torch.randint({low}, {most}, {{shape}}, dtype={{dtype}})"
    if operand.dtype.startswith("float8"):
        return "torch.randn({shape}).clamp(-2, 2).to({dtype})"
    if name == "probs":
        return _PROBABILITIES
    is_square = len(axes) > 1 and axes[-1] == axes[-2]
    for names, words, template in _BY_ROLE if by_role else ():
        matches = re.fullmatch(names, name) and re.match(words, operand.description, re.I | re.S)
        if matches and (is_square or template != _CAUSAL):
            return template
    if by_role and len(axes) > 1 and re.fullmatch(_MATRIX, name):
        return f"{_NORMAL} / {axes[-1]} ** 0.5"
    return _NORMAL
