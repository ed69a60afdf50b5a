import pytest

from kerneltui.records.problem import ProblemInfo, TensorInfo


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
