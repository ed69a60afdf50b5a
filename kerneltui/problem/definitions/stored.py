"""What only the workloads can tell, as a Python file: hidden axes, and tensors from safetensors.

The tensors are copied into it, so that a session, a cluster and an export need no other file.
"""

import base64
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import safetensors

from kerneltui.problem.definitions.schema import Stored
from kerneltui.records.errors import UserError
from kerneltui.records.files import read_bytes

MODULE = "workload_tables"

_MOST_BYTES = 64 << 20
_DTYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    **{
        f"{kind[0].upper()}{bits}": f"{kind}{bits}"
        for kind in ("int", "uint", "float")
        for bits in (8, 16, 32, 64)
    },
}
_TEXT = '''\
"""What each workload holds besides its sizes."""

import base64
import random
import zlib

import numpy
import torch


def workload_at(*sizes):
    found = [values for own, values in WORKLOADS if own == sizes]
    if not found:
        raise LookupError("no workload has these sizes, and only a workload gives valid inputs")
    return random.choice(found)


def unpacked(text, shape, dtype):
    data = numpy.frombuffer(zlib.decompress(base64.b64decode(text)), numpy.uint8)
    return torch.tensor(data).view(dtype).view(shape)


WORKLOADS = [
{rows}
]
'''


class Blobs:
    """The safetensors files of one definition."""

    def __init__(self, definition: Path) -> None:
        self._folders = definition.absolute().parents
        self._last: tuple[str, dict[str, Any]] | None = None
        self._bytes = 0

    def packed(self, name: str, stored: Stored, shape: list[int], dtype: str) -> bytes:
        if not self._last or self._last[0] != stored.path:
            self._last = stored.path, self._tensors(name, stored.path)
        if not (tensor := self._last[1].get(stored.tensor_key)):
            raise UserError(f"{stored.path!r} holds no tensor {stored.tensor_key!r}, for {name}.")
        found = _DTYPES.get(tensor["dtype"], tensor["dtype"])
        if (found, tensor["shape"]) != (dtype, shape):
            raise UserError(
                f"{name} must be {dtype} {shape} in its workload, and {stored.path!r} has "
                f"{found} {tensor['shape']}."
            )
        text = base64.b64encode(zlib.compress(tensor["data"], 1))
        self._bytes += len(text)
        if self._bytes > _MOST_BYTES:
            raise UserError(
                f"Its workloads store over {_MOST_BYTES >> 20} MiB of tensors, which is too much "
                f"for a session. Keep fewer of them with --set, or make {name} random."
            )
        return text

    def _tensors(self, name: str, path: str) -> dict[str, Any]:
        """A path starts at the data set's root, or at some folder that held the data set."""
        parts = Path(path).parts
        tails = (Path(*parts[start:]) for start in range(len(parts)))
        places = (folder / tail for tail in tails for folder in self._folders)
        if not (file := next(filter(_is_file, places), None)):
            raise UserError(
                f"{name} is stored in {path!r}, which is in no folder from {self._folders[0]} "
                "upwards. Download the data set's blobs."
            )
        try:
            return dict(safetensors.deserialize(read_bytes(file)))  # type: ignore[no-untyped-call]
        except safetensors.SafetensorError as error:
            raise UserError(
                f"{file} is not a safetensors file: {error}. If Git LFS holds it, run git lfs pull."
            ) from None


def tables_text(rows: Sequence[tuple[tuple[int, ...], Mapping[str, int | bytes]]]) -> str:
    return _TEXT.format(rows="\n".join(f"    {row!r}," for row in rows))


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:
        return False
