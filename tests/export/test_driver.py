"""The runtime's calls of the driver, against NVIDIA's own bindings and a recording stand-in."""

import ctypes
import types

import pytest
import torch
from cuda.bindings import driver as cuda

from kerneltui.export.runtime import gpu
from kerneltui.export.runtime.records import Launch, TensorMap


@pytest.fixture
def card():
    card = object.__new__(gpu.Gpu)
    card._sm_count, card._context = 100, None
    card._module = types.SimpleNamespace(get_function=lambda symbol: types.SimpleNamespace(ptr=1))
    return card


def test_the_enumerations_are_cudas():
    for name in ("MAX_DYNAMIC_SHARED_SIZE_BYTES", "NON_PORTABLE_CLUSTER_SIZE_ALLOWED"):
        assert getattr(gpu, name) == getattr(cuda.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
    assert cuda.CUtensorMapL2promotion(gpu.L2_PROMOTION_128B).name.endswith("L2_128B")
    assert cuda.CUstreamCaptureMode(gpu.CAPTURE_MODE_RELAXED).name.endswith("RELAXED")
    for size, value in gpu.SWIZZLES.items():
        assert cuda.CUtensorMapSwizzle(value).name.endswith(f"_{size}B" if size else "NONE")
    for dtype, value in gpu.MAP_TYPES.items():
        assert cuda.CUtensorMapDataType(value).name.endswith(f"_{str(dtype)[6:].upper()}")
    for size, value in gpu.UNSIGNED_MAP_TYPES.items():
        assert cuda.CUtensorMapDataType(value).name.endswith(f"_UINT{8 * size}")


def test_the_launch_configuration_has_cudas_layout():
    ours = gpu.LaunchConfig((1, 2, 3), (4, 5, 6), 7, 8, None, 9)
    theirs = cuda.CUlaunchConfig(_ptr=ctypes.addressof(ours))
    assert (theirs.gridDimX, theirs.gridDimZ, theirs.blockDimY) == (1, 3, 5)
    assert (theirs.sharedMemBytes, int(theirs.hStream), theirs.numAttrs) == (7, 8, 9)


def test_a_tensor_map_is_encoded_innermost_first_and_in_bytes(card, monkeypatch):
    def encode(target, element, rank, base, shape, strides, box, steps, *options):
        assert (element, rank, base.value) == (6, 3, 2**40 + 32)
        assert (shape[:], strides[:2], box[:]) == ([64, 5, 2], [128, 1024], [32, 4, 1])
        assert (steps[:], options) == ([1, 1, 1], (0, 2, 2, 0))
        assert ctypes.cast(target, ctypes.c_void_p).value % 64 == 0
        ctypes.memmove(target, bytes(range(128)), 128)

    library = types.SimpleNamespace(cuTensorMapEncodeTiled=encode, cuCtxSetCurrent=lambda _: 0)
    monkeypatch.setattr(gpu, "_library", lambda: library)
    view = TensorMap("x", torch.float16, (2, 5, 64), (512, 64, 1), 16, (1, 4, 32), swizzle=64)
    assert card.encoder(view)(2**40).tobytes() == bytes(range(128))


@pytest.mark.parametrize(
    ("options", "attributes", "blocks"),
    [({}, [], 300), ({"shared": 9000, "cluster": (16, 1, 1)}, [(8, 9000), (14, 1)], 48)],
)
def test_resources_are_allowed_and_blocks_counted(card, monkeypatch, options, attributes, blocks):
    was_set = []

    def driver(function, first, *rest):
        if function == "cuFuncSetAttribute":
            was_set.append(rest)
        else:
            first._obj.value = 3

    monkeypatch.setattr(gpu, "_driver", driver)
    assert card.prepare(Launch("k", (16, 1, 1), (32, 1, 1), (), **options))[1] == blocks
    assert was_set == attributes
