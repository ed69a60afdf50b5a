"""A terminal workbench that searches for CUDA kernels faster than PyTorch's.

The commands, the file formats and the names in `__all__` are public. Every submodule is private.
"""

__all__: list[str] = []
