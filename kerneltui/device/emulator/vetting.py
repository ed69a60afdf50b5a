"""Refuses preprocessed code that needs a GPU, or that could reach the host's assembler."""

import re
from collections.abc import Sequence

from kerneltui.device.emulator.refusals import cannot_run
from kerneltui.device.emulator.tokens import Token, group_end

_NEEDS_HARDWARE = {
    "inline PTX or other asm": r"asm|__asm|__asm__",
    "tensor cores": r"wmma|__[bdhi]mma_\w+",
    "clusters": r"__cluster\w+|this_cluster|cluster_group",
    "TMA": r"CUtensorMap\w*",
    "shared-memory addresses for PTX": r"__cvta_\w+",
    "8-bit floats": r"__nv_\w*fp8\w+",
    "a directive that a macro wrote": r"#",
    "a stray quotation mark": r"['\"]",
}
_REFUSED = re.compile("|".join(f"({pattern})" for pattern in _NEEDS_HARDWARE.values()))
_RUNS_ON_LOADING = re.compile(r"_*(constructor|destructor)_*")


def vet(tokens: Sequence[Token]) -> None:
    for index, token in enumerate(tokens):
        if (refused := _REFUSED.fullmatch(token.text)) and refused.lastindex:
            raise cannot_run(list(_NEEDS_HARDWARE)[refused.lastindex - 1], token.line)
        if _opens_attribute(tokens, index):
            _vet_attribute(tokens[index : group_end(tokens, index)])


def _opens_attribute(tokens: Sequence[Token], index: int) -> bool:
    before = tokens[index - 1].text if index else ""
    return before in ("__attribute__", "__attribute") or before == tokens[index].text == "["


def _vet_attribute(tokens: Sequence[Token]) -> None:
    """The string in `section`, `alias` or `symver` is pasted into the assembly as it stands."""
    for token in tokens:
        if '"' in token.text or _RUNS_ON_LOADING.fullmatch(token.text):
            raise cannot_run("an attribute that is meant for the host", token.line)
