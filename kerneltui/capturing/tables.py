"""Tensors whose values the file must hold, because no state_dict will bring them."""

import base64
import zlib
from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor

from kerneltui.capturing.document import WIDTH, Document, listed
from kerneltui.capturing.draws import comparable, constant, drawn, number, patterned
from kerneltui.capturing.origins import Unwritable
from kerneltui.capturing.sizes import Sizes
from kerneltui.problem.tracing import storage_of

LONGEST_LITERAL = 128
_MOST_BYTES = 16 << 20
_OPENING = '''"""The tables of {main}: tensors that are no part of its state_dict."""

import base64
import zlib

import torch


def table(name):
    dtype, shape, packed = _TABLES[name]
    data = bytearray(zlib.decompress(base64.b64decode(packed)))
    return torch.frombuffer(data, dtype=dtype).reshape(shape).to(torch.get_default_device())


'''


class Tables:
    """Large ones go in a second file, which keeps the problem readable."""

    def __init__(
        self, document: Document, sizes: Sizes, module_name: str, state: Collection[int]
    ) -> None:
        self._state = state  # storages that calls fill, and so may hold what came from real inputs
        self._document, self._sizes, self._module_name = document, sizes, module_name
        self._names: dict[tuple[Any, ...], str] = {}

    def brief(self, tensor: Tensor) -> str | None:
        shape = [self._sizes.of_weights(size) for size in tensor.shape]
        if storage_of(tensor) in self._state and comparable(tensor).any():
            return drawn(tensor, shape)
        if text := constant(tensor, shape) or patterned(tensor, shape, tensor.dtype):
            return text
        if tensor.numel() > LONGEST_LITERAL:
            return None
        values = comparable(tensor).cpu().flatten()
        if values.is_floating_point():  # NumPy prints the shortest digits that give the value back
            wide = values if values.dtype is torch.float64 else values.float()
            items = [number(float(str(value))) for value in wide.numpy()]
        else:
            items = [repr(value) for value in values.tolist()]
        text = listed("torch.tensor([", items, f"], dtype={tensor.dtype})")
        return text if tensor.dim() == 1 else f"{text}.reshape({tuple(tensor.shape)})"

    def exact(self, tensor: Tensor, hint: str) -> str:
        if text := self.brief(tensor):
            return text
        if tensor.nbytes > _MOST_BYTES:
            raise Unwritable(
                f"{hint} is a table of {tensor.nbytes >> 20} MiB that the state_dict leaves out. "
                "Register it as a persistent buffer"
            )
        data = tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().tobytes()
        key = (tensor.dtype, tuple(tensor.shape), data)
        taken = hint in self._names.values()
        name = self._names.setdefault(key, f"{hint}_{len(self._names)}" if taken else hint)
        reader = self._document.member_of(self._module_name, "table")
        return f'{reader}("{name}")'

    def files(self, main: str) -> dict[str, str]:
        if not self._names:
            return {}
        entries = []
        for (dtype, shape, data), name in self._names.items():
            packed = base64.b64encode(zlib.compress(data, 1)).decode()
            lines = "\n".join(packed[at : at + WIDTH] for at in range(0, len(packed), WIDTH))
            entries.append(f'    "{name}": ({dtype}, {shape}, """\n{lines}"""),\n')
        text = f"{_OPENING.format(main=main)}_TABLES = {{\n{''.join(entries)}}}\n"
        return {f"{self._module_name}.py": text}
