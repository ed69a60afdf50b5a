"""The commands' JSON: the API's results, with more detail."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kerneltui.app.results import result_of, size_result
from kerneltui.app.sessions import current_status
from kerneltui.llm.specs import MAILBOX
from kerneltui.records.base import finite
from kerneltui.records.comparison import Timed, compared
from kerneltui.records.measurement import Measurement, Setup, TunedValues
from kerneltui.records.problem import ProblemInfo, TensorInfo
from kerneltui.records.search import Candidate
from kerneltui.records.sizes import Dynamic
from kerneltui.store.lease import is_held
from kerneltui.store.session import Session

if TYPE_CHECKING:
    from kerneltui.app.verify import Verification


def result_fields(
    name: str, measurement: Measurement | None, tuned: TunedValues | None = None
) -> dict[str, Any]:
    """With no measurement, the fields of a candidate that still waits for the judge."""
    found = measurement or Measurement.awaited()
    fields = {
        **asdict(result_of(name, found, tuned or {})),
        **_speed_details(found),
        "sizes": [asdict(size_result(entry)) | _speed_details(entry) for entry in found.sizes],
        "trials": [trial.model_dump() for trial in found.trials],
        "launches": [launch.model_dump() for launch in found.launches],
    }
    return {field: finite(value) for field, value in fields.items()}


def baseline_fields(name: str, measurement: Measurement | None) -> dict[str, Any]:
    return {"name": name, **result_fields(name, measurement)}


def _speed_details(timed: Timed) -> dict[str, Any]:
    return {
        "interval_us": timed.timing and [timed.timing.low_us, timed.timing.high_us],
        **timed.model_dump(include={"gbps", "tflops", "floor_share", "graph_baselines_us"}),
    }


def problem_fields(dynamic: Dynamic | None, setup: Setup | None) -> dict[str, Any]:
    """The range is the one that the device runs, once there is a device."""
    dynamic = setup.problem.dynamic if setup else dynamic
    return {
        "dynamic": dynamic and dynamic.model_dump(),
        "launch_bound": bool(setup and setup.launch_bound),
    }


def verification_fields(package: Path, report: "Verification") -> dict[str, Any]:
    return {
        "package": str(package),
        "device": report.card.label,
        "passed": not report.failures,
        "failures": report.failures,
        "kernels": [
            {
                **result_fields(check.kernel.folder, check.measurement, check.kernel.facts.tuned),
                **problem_fields(None, check.setup),
                "shipped_build": check.is_shipped_build,
                "exported": result_fields(check.kernel.folder, check.kernel.facts.measurement),
            }
            for check in report.kernels
        ],
    }


def described_fields(info: ProblemInfo) -> dict[str, Any]:
    shown = {"scalars", "updated_inputs", "checked_buffers", "bytes", "flops", "dynamic"}
    groups = {"inputs": info.inputs, "outputs": info.outputs, "parameters": info.parameters}
    return {
        **{name: [_tensor_fields(t) for t in group] for name, group in groups.items()},
        # Strict JSON has no infinity, which a mask's constant can be.
        **json.loads(info.model_dump_json(include=shown), parse_constant=str),
    }


def _tensor_fields(tensor: TensorInfo) -> dict[str, Any]:
    fields = tensor.model_dump(mode="json", include={"name", "shape", "dtype"})
    if tensor.extents:
        fields["dynamic_axes"] = {str(axis): extent for axis, extent in tensor.extents.items()}
    return fields


def session_fields(session: Session) -> dict[str, Any]:
    status, setup, own = current_status(session), session.setup, session.baseline_measurement
    return {
        "session": str(session.folder),
        "problem": session.origin.problem.name,
        "state": status.state.value,
        "reason": status.reason,
        "running": is_held(session.folder),
        "device": setup.card.label if setup else None,
        "precision": setup.precision.value if setup else None,
        "older_judge": session.is_outdated,
        "baselines_us": setup.baselines_us if setup else {},
        "graph_baselines_us": setup.graph_baselines_us if setup else {},
        **problem_fields(session.origin.info.dynamic, setup),
        "baseline": session.baseline
        and baseline_fields(session.baseline.main, own and compared(own, setup)),
        "round": max(session.rounds, default=None),
        "best": session.best.id if session.best else None,
        "pinned": list(session.steering.pinned),
        "note": session.steering.note,
        "usage": session.usage.model_dump(),
        "settings": session.settings.model_dump(mode="json"),
        "awaiting": [
            f"{call.id:04d}-{call.kind}"
            for call in session.pending_calls.values()
            if call.model == MAILBOX
        ],
        "ideas": [idea.model_dump(exclude={"original"}) for idea in session.ideas.values()],
        "calls": [
            call.model_dump(exclude={"prompt", "reply", "count"}) for call in session.calls.values()
        ],
        "candidates": [candidate_fields(session, c) for c in session.candidates.values()],
    }


def candidate_fields(session: Session, candidate: Candidate) -> dict[str, Any]:
    name, result = candidate.name or str(candidate.id), session.result(candidate.id)
    return candidate.model_dump(exclude={"source", "name"}) | result_fields(
        name, result, candidate.tuned
    )
