import pytest

from kerneltui.judge.means import mean_timing
from kerneltui.judge.nvidia_tools import read_profile
from kerneltui.judge.roofline import floor_us, with_rates
from kerneltui.judge.timing import summarise
from kerneltui.records.card import ASSUMED_GPU, EMULATOR
from kerneltui.records.measurement import (
    Measurement,
    Precision,
    Setup,
    SizeResult,
    SizeSetup,
    Verdict,
)
from kerneltui.records.problem import ProblemInfo

RATES = {"fp32": 50.0, "tf32": 400.0, "fp16": 900.0, "bf16": 800.0}
CARD = ASSUMED_GPU.model_copy(update={"copy_gbps": 3000.0, "matmul_tflops": RATES})


def work(bytes=0, flops=0):
    return ProblemInfo(inputs=(), outputs=(), bytes=bytes, flops=flops)


@pytest.mark.parametrize(
    ("info", "precision", "expected"),
    [
        (work(bytes=3 * 10**9, flops=10**9), Precision.FP32, 1000),
        (work(bytes=10**6, flops=9 * 10**10), Precision.FP32, 300),
        (work(bytes=10**6, flops=9 * 10**10), Precision.TF32, 100),
        (work(bytes=10**6, flops=9 * 10**10), Precision.FP16, 100),
    ],
)
def test_the_floor_is_the_slower_of_bytes_and_products(info, precision, expected):
    assert floor_us(info, CARD, precision) == pytest.approx(expected)
    assert floor_us(info, EMULATOR, precision) is None


@pytest.mark.parametrize(("time_us", "flagged"), [(2000, False), (900, True)])
def test_a_time_under_the_floor_is_flagged(time_us, flagged):
    info = work(bytes=3 * 10**9)
    setup = Setup(key="", card=CARD, problem=info, precision=Precision.FP32, floor_us=1000)
    result = with_rates(Measurement(verdict=Verdict.OK, timing=summarise([time_us])), setup)
    assert (result.under_floor, bool(result.warnings)) == (flagged, flagged)
    assert (result.gbps, result.floor_share) == pytest.approx((3e6 / time_us, 1000 / time_us))


def test_the_profilers_table_is_read_and_its_refusal_explained():
    table = (
        '==PROF== Connected\n"ID","Kernel Name","Metric Name","Metric Unit","Metric Value"\n'
        '"0","_Z3runPfi","lts__t_sector_hit_rate.pct","%","48.2"\n'
    )
    assert read_profile(table, {"_Z3runPfi": "run"}).counters == (
        ("run", {"L2 hit rate": "48.2 %"}),
    )
    assert "administrators" in read_profile("==ERROR== ERR_NVGPUCTRPERM", {}).unavailable


def test_each_size_has_its_own_rates_and_floor():
    sizes = [SizeSetup(size=n, bytes=3 * 10**6 * n, flops=0, floor_us=n) for n in (1, 100)]
    setup = Setup(
        key="", card=CARD, problem=work(), precision=Precision.FP32, floor_us=10, sizes=sizes
    )
    results = [SizeResult(size=n, timing=summarise([t])) for n, t in ((1, 20), (100, 80))]
    timing = mean_timing([result.timing for result in results], setup.weights)
    result = with_rates(Measurement(verdict=Verdict.OK, timing=timing, sizes=results), setup)
    assert [size.floor_share for size in result.sizes] == pytest.approx([0.05, 1.25])
    assert (result.time_us, result.floor_share) == pytest.approx((40, 0.25))
    assert result.under_floor and "100.0 µs" in result.warnings[0]
