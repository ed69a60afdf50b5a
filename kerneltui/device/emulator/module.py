"""Running a built candidate in this very process, on any memory and with no confinement.

The judge uses `runner.py`. This is for code that is trusted, such as the emulator's benchmark.
"""

from collections.abc import Sequence
from pathlib import Path

from kerneltui.device.emulator.answers import raise_fault
from kerneltui.device.emulator.build import private_copy
from kerneltui.device.emulator.library import Dim3, Library
from kerneltui.device.emulator.unit import export_name


class EmulatedModule:
    """The candidate can crash or hang this process. Neither bounds nor races are checked."""

    def __init__(self, path: Path, kernels: Sequence[str]) -> None:
        with private_copy(path.read_bytes()) as copy:
            self._library = Library(str(copy), {name: export_name(name) for name in kernels})

    def launch(
        self,
        kernel: str,
        grid: Dim3,
        block: Dim3,
        shared: int,
        args: Sequence[bytes],
        *,
        reverse: bool = False,
    ) -> None:
        raise_fault(self._library.launch(kernel, grid, block, shared, args, reverse, False))

    def close(self) -> None:
        self._library.close()
