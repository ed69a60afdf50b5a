import pytest

from kerneltui.records.problem import ProblemInfo, TensorInfo
from kerneltui.records.sizes import Dynamic


@pytest.fixture(scope="session")
def info():
    return ProblemInfo(
        inputs=(
            TensorInfo(name="x", shape=(6, 128), dtype="float32"),
            TensorInfo(name="labels", shape=(6,), dtype="int64"),
            TensorInfo(name="h", shape=(6, 128), dtype="float16"),
        ),
        outputs=(TensorInfo(name="out", shape=(6, 128), dtype="float32"),),
        parameters=(TensorInfo(name="self.net[0].weight", shape=(128,), dtype="float32"),),
        scalars={
            "self.eps": 1e-5,
            "self.stride[0]": 4,
            "self.stride[1]": 2,
            "self.net[0].bias": None,
        },
        aliases={"self.tied": "self.net[0].weight"},
        bytes=0,
        flops=0,
    )


@pytest.fixture(scope="session")
def dynamic_info():
    def tensor(name, *shape, **fields):
        return TensorInfo(name=name, shape=shape, dtype="float32", **fields)

    return ProblemInfo(
        inputs=(tensor("x", 64, 32, extents={0: "tokens"}), tensor("bias", 32)),
        outputs=(tensor("out", 2, 65, extents={1: "tokens + 1"}),),
        parameters=tuple(tensor(f"self.layers[{n}].weight", 4, 32) for n in range(3)),
        scalars={"self.eps": 1e-5},
        bytes=0,
        flops=0,
        dynamic=Dynamic(name="tokens", low=1, high=64, timed=(1, 64)),
    )
