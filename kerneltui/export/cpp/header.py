"""A kernel and its plan as one C++ header."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kerneltui.compile.headers import definitions
from kerneltui.export.blueprint import Blueprint, Number, launches
from kerneltui.export.caveats import assumed_labels
from kerneltui.export.codegen import spelled_shape
from kerneltui.export.cpp.checksums import Checksums
from kerneltui.export.cpp.device_code import DeviceCode, device_code
from kerneltui.export.cpp.launcher import Launcher
from kerneltui.export.cpp.names import TYPE_HEADERS
from kerneltui.export.rendering import environment
from kerneltui.export.verified import Verified
from kerneltui.judge.compiler import Compiled
from kerneltui.present.figures import EXTRA_MEMORY, mean_notice, memory_text, speed_text
from kerneltui.records.problem import Scalar
from kerneltui.records.text import printable

TEMPLATES = Path(__file__).parent / "templates"

# The launcher's own, and those whose contents the judge's compiler gives every kernel.
_ALWAYS = (
    *("cfloat", "cinttypes", "climits", "cmath", "cstddef", "cstdint", "cstdio", "cstring"),
    *("initializer_list", "limits", "type_traits", "cuda_runtime.h"),
)


@dataclass(frozen=True)
class Header:
    """What a C++ header is made from."""

    verified: Verified
    compiled: Compiled
    blueprint: Blueprint
    name: str  # letters, digits and underscores
    tables: Checksums

    @property
    def namespace(self) -> str:
        return f"kerneltui_{self.name}"

    @property
    def labels(self) -> tuple[str, ...]:
        return assumed_labels(self.verified)

    @cached_property
    def code(self) -> DeviceCode:
        return device_code(self.verified.source, self.compiled.job.plan.macros)

    @cached_property
    def launcher(self) -> Launcher:
        return Launcher(self.blueprint, self.verified.setup.problem, [*self.tables], self.labels)

    @cached_property
    def shapes(self) -> dict[str, str]:
        """Of the tensors that a caller gives, as Python spells them."""
        operands = (parameter.operand for parameter in self.launcher.run_parameters)
        return {o.name: spelled_shape(o) for o in operands}

    @property
    def specific_arch(self) -> str | None:
        """One such as sm_90a, which no compiler picks by itself."""
        arch = self.compiled.job.plan.written.arch
        return arch if arch and arch[-1] in "af" else None

    @property
    def flags(self) -> tuple[str, ...]:
        arch = self.specific_arch or f"sm_{self.verified.setup.card.capability}"
        return ("-std=c++17", f"-arch={arch}", *self.code.flags)

    @property
    def multiprocessors(self) -> int | None:
        """The judged card's, if the plan depends on their number."""
        return self.verified.setup.card.sm_count if self._is_in_the_plan("SM_COUNT") else None

    @property
    def numbers(self) -> dict[str, Scalar | None]:
        """Those among forward's arguments, and those of the model that the plan names."""
        return {
            name: value
            for name, value in self.verified.setup.problem.scalars.items()
            if not name.startswith("self.") or self._is_in_the_plan(name)
        }

    def provenance(self) -> Iterator[str]:
        verified, info = self.verified, self.verified.setup.problem
        yield (
            f"{verified.problem.name}, exported by kerneltui from {verified.origin}. It was ok on "
            f"{verified.setup.card.name} at precision {verified.measurement.precision}, and took "
            f"{speed_text(verified.measurement)}. {mean_notice(info.dynamic)}"
        )
        yield f"Its {EXTRA_MEMORY}: {memory_text(verified.measurement)}."
        values = ", ".join(f"{name} = {value}" for name, value in self.numbers.items())
        yield f"The problem's shapes and settings are built in{f', with {values}' * bool(values)}."
        if self.multiprocessors:
            yield f"It runs only on a GPU with {self.multiprocessors} multiprocessors."

    def text(self, summary: Sequence[str]) -> str:
        """`summary` has the paragraphs of the opening comment."""
        macros = self.compiled.job.plan.macros
        uses_libcudacxx = any(name.startswith("cuda/") for name in self.code.headers)
        return printable(
            environment(TEMPLATES)
            .get_template("header.cuh.j2")
            .render(
                summary=list(comment_lines(summary)),
                namespace=self.namespace,
                headers=dict.fromkeys((*_ALWAYS, *self._type_headers(), *self.code.headers)),
                code=self.code,
                plan_macros=macros,
                definitions=definitions(macros),
                # libcu++ takes the host's own 64-bit types, and so must a kernel that calls it.
                has_long_long_types="int64_t" in self.code.text and not uses_libcudacxx,
                architecture=_condition(self.compiled.job.plan.written.arch),
                blueprint=self.blueprint,
                launcher=self.launcher,
                shapes=self.shapes,
                tables=self.tables,
                labels=self.labels,
                info=self.verified.setup.problem,
                multiprocessors=self.multiprocessors,
            )
        )

    def _is_in_the_plan(self, name: str) -> bool:
        return name in self._plan and bool(re.search(rf"\b{re.escape(name)}(?!\w)", self._plan))

    @cached_property
    def _plan(self) -> str:
        return self.compiled.job.plan.written.model_dump_json()

    def _type_headers(self) -> list[str]:
        every = launches((*self.blueprint.once, *self.blueprint.steps))
        dtypes = {a.dtype for launch in every for a in launch.arguments if isinstance(a, Number)}
        dtypes |= {parameter.operand.dtype for parameter in self.launcher.run_parameters}
        headers = sorted(TYPE_HEADERS[dtype] for dtype in dtypes & TYPE_HEADERS.keys())
        if self.tables or self.labels:
            headers += ["mutex", "set", "vector"]
        # Only where it is needed, since a program's own `#define N` breaks it.
        has_maps = self.blueprint.tensor_maps or re.search("CUtensorMap|cuuint", self.code.text)
        return [*headers, "cuda.h"] if has_maps else headers


def comment_lines(paragraphs: Sequence[str]) -> Iterator[str]:
    """No line ends in a backslash, which would swallow the next."""
    for place, paragraph in enumerate(paragraphs):
        if place:
            yield ""
        plain = " ".join(printable(paragraph).replace("\\", "/").split())
        yield from textwrap.wrap(plain, 96, break_on_hyphens=False, break_long_words=False)


def _condition(arch: str | None) -> str | None:
    """What holds while nvcc compiles for an architecture that the plan's `arch` admits."""
    if arch is None:
        return None
    number = int(arch.removeprefix("sm_").rstrip("af"))
    if arch.endswith("a"):
        return f"defined(__CUDA_ARCH_FEAT_SM{number}_ALL)"
    if arch.endswith("f"):
        return (
            f"(__CUDA_ARCH_FAMILY_SPECIFIC__ / 100 == {number // 10} && __CUDA_ARCH__ >= {number}0)"
        )
    return f"__CUDA_ARCH__ >= {number}0"
