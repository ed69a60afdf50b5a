"""Small candidates on the header library, and the tensors to try them on."""

import pytest
import torch

GPU = pytest.mark.gpu
C_TYPES = {
    torch.bfloat16: "kt::bf16",
    torch.float16: "half",
    torch.float32: "float",
    torch.float8_e4m3fn: "__nv_fp8_e4m3",
    torch.float8_e5m2: "__nv_fp8_e5m2",
    torch.int8: "int8_t",
    torch.uint8: "uint8_t",
    torch.int32: "int",
}
ARCHS = {"vec": None, "sm80": "sm_80", "tma": "sm_90", "wgmma": "sm_90a", "sm90": "sm_90a"}


def normal(*shape, dtype=torch.bfloat16, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed + sum(shape))).to(dtype)


def whole(*shape, dtype=torch.bfloat16, seed=0):
    """Small whole numbers, whose products and sums are exact in any order."""
    generator = torch.Generator().manual_seed(seed + sum(shape))
    return torch.randint(0 if dtype is torch.uint8 else -2, 3, shape, generator=generator).to(dtype)


def poison(*shape, dtype=torch.bfloat16):
    return torch.full(shape, float("nan"), dtype=dtype)


def candidate(
    header, body, tensors, maps=None, grid=1, block=32, shared=0, cluster=1, arch=None, kind=None
):
    """Each tensor is a parameter: a pointer, or a tensor map if `maps` has its box and swizzle."""
    maps, arch = maps or {}, arch or ARCHS[header]

    def parameter(name, tensor):
        element = C_TYPES[tensor.dtype]
        if name in maps:
            typed = kind or f"kt::TensorMap<{element}, {tensor.dim()}>"
            return f"const __grid_constant__ {typed} {name}"
        return f"{'' if name == 'out' else 'const '}{element}* {name}"

    lines = [
        "/* plan",
        f'arch = "{arch}"' if arch else "",
        "[tensor_map]",
        *(f'{name}_map = {{ tensor = "{name}", {keys} }}' for name, keys in maps.items()),
        "[[launch]]",
        f'kernel = "kernel"\ngrid = [{grid}]\nblock = [{block}]\nshared = "{shared}"',
        f"args = {[f'{name}_map' if name in maps else name for name in tensors]}",
        "*/",
        f"#include <kerneltui/v1/{header}.cuh>",
        f"__global__ void __launch_bounds__({block}, 1)",
        f"__cluster_dims__({cluster}, 1, 1)" if cluster > 1 else "",
        f"kernel({', '.join(parameter(*each) for each in tensors.items())}) {{\n{body}\n}}",
    ]
    return "\n".join(lines)


def boxes(tensor):
    """What a kt::TensorMap wants."""
    return f"swizzle = 128, box = {[*[1] * (tensor.dim() - 2), 64, 128 // tensor.itemsize]}"
