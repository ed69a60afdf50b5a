"""Measurements and problems as the JSON fields of `check`, `show`, `bench` and `describe`."""

import json
from typing import Any

from kerneltui.records.base import finite
from kerneltui.records.comparison import EAGER, MARK, Timed, speedup_over
from kerneltui.records.measurement import Measurement, Setup
from kerneltui.records.problem import Dynamic, ProblemInfo, PythonSource, TensorInfo


def check_fields(measurement: Measurement | None) -> dict[str, Any]:
    """With no measurement, the fields of a candidate that still waits for the judge."""
    result = measurement or Measurement.awaited()
    fields = {
        "verdict": result.verdict.value,
        "reason": result.reason,
        "line": result.line,
        "device": result.device or None,
        "emulated": result.emulated,
        "precision": result.precision and result.precision.value,
        "reached": result.reached and result.reached.value,
        "error": result.error,
        **_speed_fields(result),
        "once_us": result.once_us,
        "scratch_bytes": result.scratch_bytes,
        "packed_bytes": result.packed_bytes,
        "assumed": list(result.assumed),
        "older_judge": result.is_outdated,
        "sizes": [{"size": entry.size, **_speed_fields(entry)} for entry in result.sizes],
        "under_floor": result.under_floor,
        "trials": [trial.model_dump() for trial in result.trials],
        "launches": [launch.model_dump() for launch in result.launches],
        "warnings": list(result.warnings),
    }
    return {name: finite(value) for name, value in fields.items()}


def baseline_fields(
    source: PythonSource | None, measurement: Measurement | None
) -> dict[str, Any] | None:
    return {"name": source.main, **check_fields(measurement)} if source else None


def problem_fields(dynamic: Dynamic | None, setup: Setup | None) -> dict[str, Any]:
    """The range is the one that the device runs, once there is a device."""
    dynamic = setup.problem.dynamic if setup else dynamic
    return {
        "dynamic": dynamic and dynamic.model_dump(),
        "launch_bound": bool(setup and setup.launch_bound),
    }


def described_fields(info: ProblemInfo) -> dict[str, Any]:
    shown = {"scalars", "updated_inputs", "checked_buffers", "bytes", "flops", "dynamic"}
    groups = {"inputs": info.inputs, "outputs": info.outputs, "parameters": info.parameters}
    return {
        **{
            name: [_tensor_fields(t, info.dynamic) for t in group] for name, group in groups.items()
        },
        # Strict JSON has no infinity, which a mask's constant can be.
        **json.loads(info.model_dump_json(include=shown), parse_constant=str),
    }


def _tensor_fields(tensor: TensorInfo, dynamic: Dynamic | None) -> dict[str, Any]:
    fields = tensor.model_dump(mode="json", include={"name", "shape", "dtype"})
    if dynamic and tensor.extents:
        axes = tensor.extents.items()
        fields["dynamic_axes"] = {str(axis): extent.spelled(dynamic.name) for axis, extent in axes}
    return fields


def _speed_fields(timed: Timed) -> dict[str, Any]:
    timing = timed.timing
    return {
        "time_us": timing and timing.median_us,
        "interval_us": timing and [timing.low_us, timing.high_us],
        "speedup": speedup_over(timed, EAGER),
        "speedup_baseline": speedup_over(timed, MARK),
        "baselines_us": timed.baselines_us,
        "gbps": timed.gbps,
        "tflops": timed.tflops,
        "floor_share": timed.floor_share,
        "graph_us": timed.graph_us,
        "graph_baselines_us": timed.graph_baselines_us,
    }
