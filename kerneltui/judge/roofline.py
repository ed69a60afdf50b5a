"""The least time that a problem can take on a card, and how near a time comes to it."""

from kerneltui.records.card import Card
from kerneltui.records.measurement import Measurement, Precision, Setup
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
    time_us, floor = measurement.time_us, setup.floor_us
    if not time_us or not floor:
        return measurement
    warning = (
        f"faster than the floor of {floor:.1f} µs: unless it saves work by algebra or structure, "
        "doubt this time"
    )
    return measurement.model_copy(
        update={
            "gbps": setup.problem.bytes / time_us / 1e3,
            "tflops": setup.problem.flops / time_us / 1e6 or None,
            "floor_share": floor / time_us,
            "under_floor": time_us < floor,
            "warnings": (*measurement.warnings, *([warning] if time_us < floor else [])),
        }
    )
