"""The least time that a problem can take on a card, and how near a time comes to it."""

from kerneltui.judge.means import mean
from kerneltui.records.card import Card
from kerneltui.records.measurement import Measurement, Precision, Setup, SizeResult, SizeSetup
from kerneltui.records.problem import ProblemInfo


def floor_us(info: ProblemInfo, card: Card, precision: Precision) -> float | None:
    if not card.copy_gbps:
        return None
    rates = card.matmul_tflops
    # Scaled float16 operands are as exact as TF32, and three products of them as float32.
    products = 3 if precision is Precision.FP32 else 1
    tflops = max(rates["fp32"], max(rates["tf32"], rates["fp16"], rates["bf16"]) / products)
    return max(info.bytes / card.copy_gbps / 1e3, info.flops / tflops / 1e6)


def with_rates(measurement: Measurement, setup: Setup) -> Measurement:
    if not measurement.time_us or not setup.floor_us:
        return measurement
    sizes = tuple(
        result.model_copy(update=_rates(size, size.floor_us, result))
        for size, result in zip(setup.sizes, measurement.sizes, strict=True)
    )
    rates = _rates(setup.problem, setup.floor_us, measurement)
    if sizes:
        rates = {
            name: mean((getattr(size, name) for size in sizes), setup.weights) for name in rates
        }
    shares = [size.floor_share or 0 for size in sizes] or [rates["floor_share"] or 0]
    floors = [size.floor_us for size in setup.sizes] or [setup.floor_us]
    warnings = [
        f"faster than the floor of {floor:.1f} µs: unless it saves work by algebra or structure, "
        "doubt this time"
        for floor, share in zip(floors, shares, strict=True)
        if share > 1
    ]
    flags = {"under_floor": bool(warnings), "warnings": (*measurement.warnings, *warnings[-1:])}
    return measurement.model_copy(update={**rates, **flags, "sizes": sizes})


def _rates(
    work: ProblemInfo | SizeSetup, floor: float | None, result: Measurement | SizeResult
) -> dict[str, float | None]:
    assert floor and result.timing
    time_us = result.timing.median_us
    return {
        "gbps": work.bytes / time_us / 1e3,
        "tflops": work.flops / time_us / 1e6 or None,
        "floor_share": floor / time_us,
    }
