"""A region's exported package as a kernel for its pattern."""

import importlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .nodes import Pattern
from .private import outside_tracing
from .rewriting import RegionKernel

PATTERN = "pattern.json"


def load_kernel(name: str, module_name: str) -> RegionKernel:
    package: Any = importlib.import_module(module_name)
    kernel, places = package._kernel, operand_places(package)

    def load(place: int, device: torch.device) -> Any:
        with outside_tracing():
            return kernel.variants[place].obstacle(device)

    def obstacle(tensors: Sequence[Tensor]) -> Any:
        operands = [tensors[place] for place in places]
        return kernel.mismatch(operands) or kernel.obstacle(operands, load)

    def call(tensors: Sequence[Tensor]) -> Any:
        return kernel.dispatch([tensors[place] for place in places])

    bind = kernel.at_addresses if kernel.needs_only_addresses else None
    return RegionKernel(name, Pattern.load(_stored(package)), call, obstacle, kernel.op, bind)


def operand_places(package: Any) -> list[int]:
    """Where each operand of the package's operator is among its pattern's inputs."""
    names, plan = _stored(package)["operands"], package.PLANS[0]
    return [names.index(each.name) for each in (*plan.inputs, *plan.parameters)]


def _stored(package: Any) -> Any:
    return json.loads(Path(package.__file__).with_name(PATTERN).read_bytes())
