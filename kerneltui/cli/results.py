"""A measurement as the JSON fields of `check` and `show`."""

import math
from typing import Any

from kerneltui.records.measurement import Measurement, Verdict


def check_fields(measurement: Measurement | None) -> dict[str, Any]:
    """With no measurement, the fields of a candidate that still waits for the judge."""
    result = measurement or Measurement(verdict=Verdict.UNJUDGED, reason="not judged yet")
    timing = result.timing
    fields = {
        "verdict": result.verdict.value,
        "reason": result.reason,
        "line": result.line,
        "device": result.device or None,
        "emulated": result.emulated,
        "precision": result.precision and result.precision.value,
        "reached": result.reached and result.reached.value,
        "error": result.error,
        "time_us": result.time_us,
        "interval_us": timing and [timing.low_us, timing.high_us],
        "speedup": result.speedup,
        "baselines_us": result.baselines_us,
        "gbps": result.gbps,
        "tflops": result.tflops,
        "floor_share": result.floor_share,
        "under_floor": result.under_floor,
        "trials": [trial.model_dump() for trial in result.trials],
        "launches": [launch.model_dump() for launch in result.launches],
        "warnings": list(result.warnings),
    }
    return {name: _finite(value) for name, value in fields.items()}


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(value, dict):
        return {name: _finite(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
