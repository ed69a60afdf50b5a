"""Calls into cuda.bindings, whose functions return a status before their result."""

from typing import Any


class CudaError(RuntimeError):
    """A call of the driver or of NVRTC has failed."""


def call(function: Any, *arguments: object) -> Any:
    status, *results = function(*arguments)
    if status:
        raise CudaError(f"{function.__name__}: {status.name}")
    return results[0] if results else None
