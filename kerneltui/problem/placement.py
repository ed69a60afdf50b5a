"""Making a problem's tensors on the device of our choice, whatever its file asks for."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy
import torch
from torch.overrides import TorchFunctionMode


@contextmanager
def placed_on(device: torch.device) -> Iterator[None]:
    with device, _Redirect(device):
        yield


def seed_everything(seed: int) -> None:
    random.seed(seed)
    numpy.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        torch.cuda.manual_seed(seed)


class _Redirect(TorchFunctionMode):
    """`.cuda()` and `device="cuda"` mean the device in use."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._device = device

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is torch.Tensor.cuda:
            return args[0].to(self._device)
        if func in (torch.Tensor.to, torch._C._nn._parse_to):
            args = [self._redirected(argument) for argument in args]
        if kwargs and "device" in kwargs:
            kwargs = {**kwargs, "device": self._redirected(kwargs["device"])}
        return func(*args, **(kwargs or {}))

    def _redirected(self, argument: object) -> object:
        is_cuda = isinstance(argument, str | torch.device) and str(argument).startswith("cuda")
        return self._device if is_cuda else argument
