"""The worker that compiles. It loads no torch, and its builds are cached by content."""

import pickle
import resource
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from kerneltui.compile import nvrtc
from kerneltui.device.base import Build
from kerneltui.device.emulator import build as emulator
from kerneltui.device.watch import build as watch
from kerneltui.judge.messages import Phase
from kerneltui.plan import limits
from kerneltui.records.base import digest
from kerneltui.records.cache import read_entry, write_entry
from kerneltui.records.errors import UserError
from kerneltui.records.problem import Scalar

_CACHE_FORMAT = "3"  # builds are pickled, so it changes when their classes do
_CACHED_BUILDS = 5000
_MOST_MEMORY = 8 << 30  # a macro or a template can expand without end


class Handler:
    """What a compile worker can be asked to do."""

    def __init__(self, announce: Callable[[Phase], None]) -> None:
        self._announce = announce
        with suppress(ValueError):  # the limit is already lower
            resource.setrlimit(resource.RLIMIT_DATA, (_MOST_MEMORY, _MOST_MEMORY))

    def check_tools(self, capability: int, emulated: bool) -> None:
        if capability not in nvrtc.architectures():
            raise UserError(
                f"NVRTC {nvrtc.version()} cannot compile for sm_{capability}. Install the CUDA "
                "version that suits this GPU: kerneltui[cu12] or kerneltui[cu13]."
            )
        if emulated:
            emulator.host_compiler()
        else:  # NVRTC's first compile loads it, which the first candidate should not wait for
            nvrtc.compile_source("__global__ void warm() {}", {}, (), f"sm_{capability}")

    def build(
        self,
        source: str,
        macros: dict[str, Scalar],
        kernels: Sequence[str],
        arch: str,
        line_info: bool,
    ) -> Build:
        key = digest(nvrtc.compiler_identity(), source, repr((macros, kernels, arch, line_info)))
        binary = self._cached(
            key,
            lambda: pickle.dumps(nvrtc.compile_source(source, macros, kernels, arch, line_info)),
        )
        return Build(pickle.loads(binary))

    def build_watched(self, binary: nvrtc.Binary, is_cooperative: bool) -> Build:
        limited = binary.kernels if is_cooperative or watch.needs_registers(binary.ptx) else {}
        registers = {kernel.symbol: kernel.resources.registers for kernel in limited.values()}
        cubin = self._watched(binary.ptx, registers)
        return Build(replace(binary, cubin=cubin, ptx=""), is_watched=True)

    def begin_watched(
        self, source: str, macros: dict[str, Scalar], kernels: Sequence[str], arch: str
    ) -> None:
        """Puts the watched build in the cache while another worker makes the plain one."""
        key = digest(nvrtc.compiler_identity(), source, repr((macros, kernels, arch, "PTX")))
        ptx = self._cached(
            key, lambda: nvrtc.compile_to_ptx(source, macros, kernels, arch).encode()
        )
        if not watch.needs_registers(ptx.decode()):
            self._watched(ptx.decode(), {})

    def source_line(self, plain: nvrtc.Binary, with_lines: nvrtc.Binary, site: int) -> int | None:
        return watch.source_line(plain, with_lines, site)

    def build_for_host(
        self, source: str, macros: dict[str, Scalar], kernels: Sequence[str]
    ) -> bytes:
        key = digest(emulator.build_version(), source, repr((macros, kernels)))
        seconds = limits.COMPILE_SECONDS - 1
        return self._cached(key, lambda: emulator.build(source, macros, kernels, seconds))

    def _watched(self, ptx: str, registers: dict[str, int]) -> bytes:
        source = watch.watched_source(ptx, registers)
        return self.build(source, {}, (), watch.architecture(ptx), False).binary.cubin

    def _cached(self, key: str, make: Callable[[], bytes]) -> bytes:
        name = digest(_CACHE_FORMAT, key)
        if (content := read_entry("builds", name)) is None:
            self._announce(Phase("compiling", limits.COMPILE_SECONDS, candidate_runs=True))
            write_entry("builds", name, content := make(), _CACHED_BUILDS)
        return content
