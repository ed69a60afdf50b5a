"""Finding out, once for a problem, whether and how a kernel for it can be judged."""

import itertools
import statistics
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

import torch
from torch import Tensor

from kerneltui.judge import bounds
from kerneltui.judge.deviation import deviation, has_nan
from kerneltui.judge.evidence import Evidence, draws_needed, joined, shortfall
from kerneltui.judge.timing import timing_kind
from kerneltui.judge.workload import GIVES_NAN, Workload
from kerneltui.judge.workloads import Workloads
from kerneltui.problem import captured, needs, stated
from kerneltui.problem.describe import dtype_name
from kerneltui.problem.extents import failing_at
from kerneltui.problem.hazards import Undefined
from kerneltui.problem.inputs import PARAMETERS
from kerneltui.problem.kinds import GIVEN, NORMAL, REDRAWN, Kind
from kerneltui.problem.load import blamed_on
from kerneltui.problem.placement import seed_everything
from kerneltui.problem.state import Tensors
from kerneltui.problem.structure import Domain
from kerneltui.records.measurement import Precision, Trial
from kerneltui.records.sizes import ascending
from kerneltui.records.text import format_some

_FEW = 16
_DOMAINS: tuple[Domain, ...] = ("positive", "between 0 and 1", "as given")
_ARCS = {"asin", "acos", "atanh", "erfinv"}
_FEWEST_DRAWS, _MOST_DRAWS, _DRAWING_SECONDS = 5, 25, 1  # for the bytes that are needed
_SAMPLE = 1 << 20
_SUMS = 61
_LEAST_SENTINEL = 1e4


class BadProblem(Exception):
    """No kernel can be judged by this reference."""


def vet(workload: Workload) -> tuple[Precision, list[str]]:
    """Fills in the workload's findings. Returns the class of torch's default run, and notes."""
    findings = workload.findings
    findings.strictest = Precision(workload.info.half_precision or findings.strictest)
    notes = list(_check_it_runs(workload))
    notes += _find_domains(workload)
    _check_it_repeats(workload)
    _check_it_varies(workload)
    _find_fit_kinds(workload)
    notes += [
        f"{name} is kept {structure.name} in every kind of input"
        for name, structure in workload.inputs.structures.items()
        if structure.name not in ("", "discrete")
        and name in (tensor.name for tensor in workload.info.inputs)
    ]
    default = _choose_timing_kind(workload)
    if workload.task.precision is not Precision.PAPER:
        _check_enough_kinds(workload)
    return default, [*notes, *_remarks(workload)]


def vet_other_sizes(workloads: Workloads) -> None:
    """A trace has no values, so an index that is too large for a small size shows only here."""
    if dynamic := workloads.dynamic:
        for size in ascending({*dynamic.corners, *dynamic.timed} - {dynamic.top}):
            with failing_at(dynamic, size):
                _run_as_given(workloads.at(size))


def answers(workload: Workload) -> list[float]:
    """The truth on fixed draws, folded into a few sums."""
    sums = []
    for kind in (GIVEN, NORMAL):
        for tensor in (_answer(workload, kind) or {}).values():
            padded = torch.nn.functional.pad(_comparable(tensor), (0, -len(tensor) % _SUMS))
            sums += padded.view(-1, _SUMS).sum(0).tolist()
    return sums


def answers_alike(workload: Workload, earlier: list[float]) -> bool:
    now, then = ({"": torch.tensor(s, dtype=torch.float64)} for s in (answers(workload), earlier))
    return len(now[""]) == len(earlier) and not _differ(workload, now, then)


def _run_as_given(workload: Workload) -> Tensors:
    workload.fill(GIVEN, 0)
    with blamed_on(workload.task.problem):
        results = workload.reference.default(workload.data)
        workload.device.synchronize()
    for name, tensor in results.items():
        traced = workload.checked.get(name)
        if (
            traced
            and "float8" not in traced.dtype
            and (dtype := dtype_name(tensor.dtype)) != traced.dtype
        ):
            raise BadProblem(
                f"{name} is {dtype} when the reference runs, and {traced.dtype} when it is traced; "
                "give autocast `x.device.type` and a dtype, or cast the result with .to(dtype)"
            )
    return results


def needed_bytes(workload: Workload) -> int:
    """On a typical timed draw. Labels and lengths can hide most of a cache, or of the experts."""
    reference, counts = workload.reference, list[int]()
    names = needs.may_be_partly_needed(reference)
    deadline = time.monotonic() + _DRAWING_SECONDS
    for seed in range(_MOST_DRAWS if names else 0):
        if seed >= _FEWEST_DRAWS and time.monotonic() > deadline:
            break
        workload.fill(timing_kind(workload), 10 * seed)
        if not (idle := needs.unneeded(workload.reference, workload.data, names)) and not counts:
            break
        counts.append(needs.needed_bytes(reference, workload.data, idle))
    return min(workload.info.bytes, statistics.median_low(counts or [workload.info.bytes]))


def _find_fit_kinds(workload: Workload) -> None:
    """Infinities and stale NaNs are tried only where the reference itself survives them."""
    findings = workload.findings
    for kind in workload.inputs.kinds:
        if kind.watched and not kind.partial and _answer(workload, kind) is None:
            findings.unfit.add(kind.name)
    for name, probes in workload.inputs.label_probes.items():
        with suppress(Undefined):  # as where the same ids index an embedding
            _evidence(workload, probes[0])
            findings.labels.append(name)
    weights = set(workload.inputs.parameters.as_built).difference(workload.info.checked_buffers)
    names = [name for name in needs.may_be_partly_needed(workload.reference) if name not in weights]
    idle: set[str] = set()
    for seed in range(2 if names else 0):  # in one draw, the lengths may happen to be full
        workload.fill(NORMAL, seed)
        idle.update(needs.unneeded(workload.reference, workload.data, names))
    for name in sorted(idle):
        with suppress(Undefined):
            kind = workload.stale_kind([name])
            for seed in range(2):
                workload.fill(kind, seed)
                workload.truth(kind)
            findings.stale.append(name)


def _remarks(workload: Workload) -> Iterator[str]:
    if tables := workload.unvaried:
        yield (
            f"every draw has the same {format_some(tables, 3)}; where a kernel has those values "
            "built in, its export checks that they are unchanged"
        )
    problem = workload.reference.problem
    if hasattr(problem.module, captured.CONSTANT):
        tensors = stated.captured_inputs(problem)
        if tensors is None:
            yield "the captured inputs are not on this machine, so they are not tried"
        elif not workload.info.dynamic and not stated.fit(tensors, workload.info):
            yield "the captured inputs have other shapes or types, so they are not tried"


def _check_it_runs(workload: Workload) -> Iterator[str]:
    reference = workload.reference
    is_defined = not any(map(has_nan, _run_as_given(workload).values()))
    try:
        workload.truth(GIVEN)
    except Undefined as undefined:
        if is_defined and undefined.__cause__:
            if hasattr(reference.problem.module, "get_exact_output"):
                raise BadProblem(f"get_exact_output fails: {undefined}") from None
            workload.findings.has_float64 = reference.has_float64 = False
            yield f"the truth is torch's IEEE run, because in float64 {undefined}"


def _find_domains(workload: Workload) -> list[str]:
    """A normal draw may lie outside the op's domain. Narrows as few tensors as will mend that."""
    domains = workload.inputs.domains
    if _is_defined(workload):
        return []
    names = [tensor.name for tensor in workload.info.inputs if workload.inputs.is_free(tensor.name)]
    names += [PARAMETERS] if workload.info.parameters else []
    is_an_arc = bool(set(workload.info.ops) & _ARCS)
    for domain in ("between -1 and 1", *_DOMAINS) if is_an_arc else _DOMAINS:
        domains.update(dict.fromkeys(names, domain))
        if _is_defined(workload):
            break
    else:
        domains.clear()
        return []
    for name in names:
        del domains[name]
        if not _is_defined(workload):
            domains[name] = domain
    return [f"the reference is defined only with {name} {domain}" for name in domains]


def _is_defined(workload: Workload) -> bool:
    """An input of a few elements, such as a step's number, can be positive in one draw by luck."""
    inputs = workload.inputs
    few = [
        tensor.name
        for tensor in workload.info.inputs
        if tensor.numel < _FEW and inputs.is_free(tensor.name) and tensor.name not in inputs.domains
        if not inputs.structures[tensor.name].name
    ]

    def negate(data: Mapping[str, Tensor]) -> None:
        for name in few:
            data[name].copy_(-data[name].double().abs())

    kinds = [NORMAL, replace(NORMAL, edit=negate)] if few else [NORMAL]
    return all(_answer(workload, kind) is not None for kind in kinds)


def _check_it_repeats(workload: Workload) -> None:
    # A random start can be forgotten on some inputs and kept on others, as by an LSTM.
    for kind in _mild_kinds(workload)[: None if workload.info.random_modules else 2]:
        first, second = (_answer(workload, kind, luck=luck) for luck in (1, 2))
        if first is not None and second is not None and _differ(workload, first, second):
            modules = ", ".join(workload.info.random_modules[:3])
            can_switch = "ropout" in modules or "RReLU" in modules
            if can_switch and not workload.task.problem.eval_mode:
                fix = "pass --eval to switch that off"
            else:
                fix = "make the random values inputs of forward"
            raise BadProblem(
                "the reference is random: it gives different outputs for the same input"
                f"{f', because of {modules}' if modules else ''}; {fix}"
            )


def _check_it_varies(workload: Workload) -> None:
    """Holds the parameters still: an output that follows only them is constant to a kernel."""
    answers: list[Tensors] = []
    kinds = [kind for kind in _mild_kinds(workload) if kind.partial or not kind.edit]
    for seed, kind in enumerate((*kinds, GIVEN)):
        answer = _answer(workload, kind, 10 * seed, parameters=NORMAL)
        if answer is None or not all(
            t.double().isfinite().any() for t in answer.values() if t.numel()
        ):
            continue
        answers.append(answer)
        if _differ(workload, answers[0], answer):
            workload.findings.sentinels = _sentinels(answers[0], answer)
            return
    if not answers:
        raise BadProblem("the reference is never finite: each input gives NaN or only infinities")
    if len(answers) > 1:
        raise BadProblem(
            "the reference's output is constant, whatever the input, so a kernel that computes "
            "nothing would pass"
        )


def _choose_timing_kind(workload: Workload) -> Precision:
    """Timed data must change from call to call, and be fit to check a result on."""
    findings, inputs = workload.findings, workload.inputs
    as_given = ([REDRAWN] if workload.info.parameters else []) + [GIVEN]
    kinds = [kind for kind in _mild_kinds(workload) if not kind.edit and not kind.private]
    for kind in itertools.chain(as_given if inputs.varies else kinds[1:], kinds):
        with suppress(Undefined):
            evidence = _evidence(workload, kind)
            if any(has_nan(t) for t in evidence.truth.values()):
                continue
            usable = [
                n for n in workload.checked if not evidence.bound(n, findings.strictest).is_loose
            ]
            if usable:
                findings.timing_kind = kind.name
                return _default_class(workload, evidence, usable)
    raise BadProblem(
        "the reference's output is mostly rounding error: on every kind of input, torch itself is "
        "too far from float64 for a kernel to be checked"
    )


def _check_enough_kinds(workload: Workload) -> None:
    """Or a search would pay for kernels that can get no verdict."""
    usable, skipped = Counter[str](), list[Trial]()
    for kind in [kind for kind in workload.kinds if kind.is_ordinary]:
        try:
            evidence = _evidence(workload, kind)
        except Undefined as undefined:
            skipped.append(Trial(kind=kind.name, skipped=str(undefined)))
            continue
        evidence.leave_nans_open(evidence.truth)
        for name in workload.checked:
            if evidence.is_open(name):
                skipped.append(Trial(kind=kind.name, skipped=GIVES_NAN))
            elif evidence.bound(name, workload.findings.strictest).is_loose:
                skipped.append(Trial(kind=kind.name, skipped="it is mostly rounding error"))
            else:
                usable[name] += 1
        if not shortfall(workload, usable, skipped):
            return
    raise BadProblem(shortfall(workload, usable, skipped))


def _evidence(workload: Workload, kind: Kind) -> Evidence:
    evidence = Evidence(workload, kind, list(range(0, 10 * draws_needed(workload), 10)), {})
    evidence.truth = evidence.rerun(lambda: workload.truth(kind))
    return evidence


def _default_class(workload: Workload, evidence: Evidence, names: list[str]) -> Precision:
    """Measured, because cuDNN uses TF32 for some convolutions and not for others."""
    strictest = workload.findings.strictest
    default = evidence.rerun(lambda: workload.reference.default(workload.data))
    errors = {name: evidence.deviation(name, default[name]).norm for name in names}
    workload.findings.eager_error = max(errors.values())
    floor = bounds.floor(Precision.FP32, 1, shifted=False).norm / 4
    rounds_more = any(
        error > max(floor, 4 * evidence.torch_error(name, strictest).norm)
        for name, error in errors.items()
    )
    return Precision.TF32 if rounds_more and strictest is Precision.FP32 else strictest


def _mild_kinds(workload: Workload) -> list[Kind]:
    return [kind for kind in workload.inputs.kinds if not kind.harsh]


def _answer(
    workload: Workload, kind: Kind, seed: int = 0, luck: int = 0, parameters: Kind | None = None
) -> Tensors | None:
    """A sample of the truth. `luck` seeds whatever `forward` itself draws."""
    workload.fill(kind, seed)
    if parameters and workload.info.inputs:
        workload.inputs.fill_parameters(workload.data, parameters, 1)
    seed_everything(luck)
    try:
        truth = joined([workload.truth(kind)])
    except Undefined:
        return None
    if any(map(has_nan, truth.values())):
        return None
    return {name: t[:: len(t) // _SAMPLE | 1].clone() for name, t in truth.items()}


def _differ(workload: Workload, first: Tensors, second: Tensors) -> bool:
    noise = 1e-10 if workload.findings.has_float64 else 1e-4
    errors = (deviation(_comparable(second[name]), _comparable(first[name])) for name in first)
    return any(error.worst > noise and error.scale * error.worst > 1e-13 for error in errors)


def _comparable(tensor: Tensor) -> Tensor:
    return tensor.double().clamp(-1e30, 1e30).asinh()  # a mask's huge values must not hide the rest


def _sentinels(first: Tensors, second: Tensors) -> dict[str, float]:
    """A huge value that two draws share, such as a mask's -1e9, beside far smaller ones."""
    found = {}
    for name in first:
        if first[name].is_floating_point() and first[name].numel():
            sizes = [
                torch.nan_to_num(draw[name].double(), 0, 0, 0).abs() for draw in (first, second)
            ]
            peak, again = (float(size.max()) for size in sizes)
            is_apart = not ((sizes[0] > 0.01 * peak) & (sizes[0] < 0.99 * peak)).any()
            if peak >= _LEAST_SENTINEL and abs(peak - again) < 0.01 * peak and is_apart:
                found[name] = peak
    return found
