"""The runtime's calls of the driver, against NVIDIA's own bindings and a recording stand-in."""

import ctypes
import types

import pytest
import torch
from cuda.bindings import driver as cuda

from kerneltui.export.runtime import driver, gpu
from kerneltui.export.runtime.arguments import Cells
from kerneltui.export.runtime.formulas import At
from kerneltui.export.runtime.records import Card, Descriptor, TensorMap


def test_the_enumerations_are_cudas():
    for name in ("MAX_DYNAMIC_SHARED_SIZE_BYTES", "NON_PORTABLE_CLUSTER_SIZE_ALLOWED"):
        theirs = getattr(cuda.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
        assert getattr(driver, name) == theirs
    for name in ("COOPERATIVE", "PROGRAMMATIC_STREAM_SERIALIZATION"):
        theirs = getattr(cuda.CUlaunchAttributeID, f"CU_LAUNCH_ATTRIBUTE_{name}")
        assert getattr(driver, name) == theirs
    assert cuda.CUtensorMapL2promotion(driver.L2_PROMOTION_128B).name.endswith("L2_128B")
    assert cuda.CUstreamCaptureMode(driver.CAPTURE_MODE_RELAXED).name.endswith("RELAXED")
    for size, value in driver.SWIZZLES.items():
        assert cuda.CUtensorMapSwizzle(value).name.endswith(f"_{size}B" if size else "NONE")
    for dtype, value in driver.MAP_TYPES.items():
        assert cuda.CUtensorMapDataType(value).name.endswith(f"_{str(dtype)[6:].upper()}")
    for size, value in driver.UNSIGNED_MAP_TYPES.items():
        assert cuda.CUtensorMapDataType(value).name.endswith(f"_UINT{8 * size}")


def test_the_launch_configuration_has_cudas_layout():
    ours = driver.LaunchConfig((1, 2, 3), (4, 5, 6), 7, 2**40)
    ours.switch_on(driver.PROGRAMMATIC_STREAM_SERIALIZATION)
    theirs = cuda.CUlaunchConfig(_ptr=ctypes.addressof(ours))
    assert (theirs.gridDimX, theirs.gridDimZ, theirs.blockDimY) == (1, 3, 5)
    assert (theirs.sharedMemBytes, int(theirs.hStream), theirs.numAttrs) == (7, 2**40, 1)
    attribute = cuda.CUlaunchAttribute(_ptr=ctypes.addressof(ours.attributes[0]))
    assert attribute.id.name.endswith("PROGRAMMATIC_STREAM_SERIALIZATION")
    assert attribute.value.programmaticStreamSerializationAllowed == 1


def test_a_tensor_map_is_encoded_innermost_first_and_again_when_it_moves(monkeypatch):
    bases = []

    def encode(target, element, rank, base, shape, strides, box, steps, *options):
        assert (element, rank, target.value % 64) == (6, 3, 0)
        assert (shape[:], strides[:2], box[:]) == ([64, 5, 2], [128, 1024], [32, 4, 1])
        assert (steps[:], options) == ([1, 1, 1], (0, 2, 2, 0))
        bases.append(base.value)
        ctypes.memmove(target, bytes(range(128)), 128)

    library = types.SimpleNamespace(cuTensorMapEncodeTiled=encode)
    monkeypatch.setattr(driver, "library", lambda: library)
    view = TensorMap(
        "x",
        torch.float16,
        lambda at: (2, at.sizes["rows"], 64),
        (512, 64, 1),
        16,
        (1, 4, 32),
        swizzle=64,
    )
    cells = Cells({"x": 0}, {"tiles": view})
    cell = cells.cell(Descriptor(("tiles",)), At({"rows": 5}))
    for address in (2**40, 2**40, 2**41):
        cells.point_at([address])
    assert ctypes.string_at(cell, 128) == bytes(range(128))
    assert bases == [2**40 + 32, 2**41 + 32]


@pytest.mark.parametrize(
    ("shared", "cluster", "attributes", "blocks"),
    [(0, None, [], 300), (9000, (16, 1, 1), [(8, 9000), (14, 1)], 48)],
)
def test_resources_are_allowed_and_blocks_counted(monkeypatch, shared, cluster, attributes, blocks):
    was_set = []

    def call(function, first, *rest):
        if function == "cuFuncSetAttribute":
            was_set.append(rest)
        elif hasattr(first, "_obj"):
            first._obj.value = 3

    monkeypatch.setattr(driver, "call", call)
    module = gpu.Module(0, Card("any", 90, sm_count=100), b"", ["k"])
    assert module.capacity("k", (32, 1, 1), shared, cluster) == blocks
    assert was_set == attributes
