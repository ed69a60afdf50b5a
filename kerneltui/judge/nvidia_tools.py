"""compute-sanitizer, Nsight Compute and the disassembler, where they are installed."""

import csv
import os
import pickle
import re
import signal
import subprocess
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from kerneltui.compile.headers import toolkit_program
from kerneltui.judge import stalls
from kerneltui.judge.messages import Replay
from kerneltui.judge.offspring import kill_with_offspring
from kerneltui.judge.workers import python_module
from kerneltui.records.measurement import Profile

_SECONDS = 240
_PROFILED_LAUNCHES = 16
_COUNTERS = {
    "gpu__time_duration.sum": "time",
    "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed": "DRAM throughput",
    "lts__throughput.avg.pct_of_peak_sustained_elapsed": "L2 throughput",
    "l1tex__throughput.avg.pct_of_peak_sustained_elapsed": "L1 and shared throughput",
    "sm__throughput.avg.pct_of_peak_sustained_elapsed": "SM throughput",
    "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed": "tensor cores active",
    "sm__warps_active.avg.pct_of_peak_sustained_active": "achieved occupancy",
    "lts__t_sector_hit_rate.pct": "L2 hit rate",
    "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum": "shared bank conflicts",
    "l1tex__data_pipe_lsu_wavefronts_mem_shared.sum": "shared accesses",
    **{
        f"smsp__warp_issue_stalled_{cause}_per_warp_active.pct": f"stalled on {label}"
        for cause, label in (
            ("long_scoreboard", "global memory"),
            ("short_scoreboard", "shared memory"),
            ("barrier", "barriers"),
            ("math_pipe_throttle", "the math pipes"),
        )
    },
}


@dataclass(frozen=True)
class Sanitized:
    """What compute-sanitizer found."""

    fault: str = ""
    notes: tuple[str, ...] = ()


def sanitize(replay: Replay) -> Sanitized:
    program = toolkit_program("compute-sanitizer")
    if program is None:
        return Sanitized(
            notes=("not sanitized: compute-sanitizer (CUDA toolkit) is not installed",)
        )
    only = [
        f"--kernel-name=kns={kernel.symbol}" for kernel in replay.job.build.binary.kernels.values()
    ]
    notes = []
    for tool in ("memcheck", "racecheck"):
        options = [f"--tool={tool}", "--print-limit=1", "--show-backtrace=no"]
        options += ["--report-api-errors=no", "--padding=256"] if tool == "memcheck" else []
        status, output = _replay([program, *options, *only], replay)
        report = [line.lstrip("= ") for line in output.splitlines() if line.startswith("=====")]
        errors = re.search(r"(?:ERROR SUMMARY: |displayed \()(\d+) error", output)
        if errors and int(errors[1]) and "candidate.cu" in output:
            found = " ".join(line for line in report[1:6] if line and "SUMMARY" not in line)
            return Sanitized(fault=f"compute-sanitizer's {tool}: {found[:600]}")
        outcome = "is clean" if status == 0 and errors else f"did not finish: {_last_words(output)}"
        notes.append(f"compute-sanitizer's {tool} {outcome}")
    return Sanitized(notes=tuple(notes))


def profile(replay: Replay) -> Profile:
    program = toolkit_program("ncu")
    if program is None:
        return Profile(unavailable="Nsight Compute (ncu) is not installed")
    binary = replay.job.build.binary
    kernels = {kernel.symbol: name for name, kernel in binary.kernels.items()}
    command = [program, "--csv", "--clock-control=none", "--print-kernel-base=mangled"]
    command += ["--kernel-name-base=mangled", f"--kernel-name=regex:^({'|'.join(kernels)})$"]
    command += ["--profile-from-start=off"]  # the replay starts it after the `once` launches
    if any(launch.for_ for launch in replay.job.plan.written.launch):
        command += ["--filter-mode=per-launch-config", "--launch-count=1"]  # not each repeat
    else:
        command += [f"--launch-count={_PROFILED_LAUNCHES}"]
    _, output = _replay([*command, f"--metrics={','.join(_COUNTERS)}"], replay)
    if (found := read_profile(output, kernels)).unavailable:
        return found
    # A run of its own, so that a card that cannot sample still gives its counters.
    command += ["--section=SourceCounters", "--page=source", "--print-source=sass"]
    _, page = _replay(command, replay)
    listing = disassemble(binary.cubin, "--print-line-info-inline")
    return found.model_copy(update={"stalls": stalls.read_stalls(page, listing, kernels)})


def read_profile(output: str, kernels: Mapping[str, str]) -> Profile:
    """`kernels` has the plan's name for each symbol."""
    if "ERR_NVGPUCTRPERM" in output:
        return Profile(unavailable="the driver lets only administrators read the counters")
    launches: dict[str, tuple[str, dict[str, str]]] = {}
    for row in csv.DictReader(line for line in output.splitlines() if line.startswith('"')):
        symbol = row["Kernel Name"]
        _, counters = launches.setdefault(row["ID"], (kernels.get(symbol, symbol), {}))
        if row["Metric Name"] in _COUNTERS and row["Metric Value"] != "n/a":
            value = f"{row['Metric Value']} {row['Metric Unit']}".strip()
            counters[_COUNTERS[row["Metric Name"]]] = value
    if not launches:
        return Profile(unavailable=f"Nsight Compute gave no counters: {_last_words(output)}")
    return Profile(counters=tuple(launches.values()))


def disassemble(cubin: bytes, *options: str) -> str:
    program = toolkit_program("nvdisasm")
    if program is None:
        return "// SASS needs nvdisasm, from the CUDA toolkit."
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        Path(file.name).write_bytes(cubin)
        return _run([program, "--print-code", *options, file.name])[1]


def _replay(tool: list[str], replay: Replay) -> tuple[int, str]:
    with tempfile.NamedTemporaryFile(suffix=".pickle") as file:
        Path(file.name).write_bytes(pickle.dumps(replay))
        return _run([*tool, *python_module("kerneltui.judge.replay"), file.name])


def _run(command: list[str]) -> tuple[int, str]:
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        numbers = {"LC_ALL": "C.UTF-8"}  # ncu writes them as the locale does
        tool = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | numbers)
        try:
            tool.wait(_SECONDS)
        except subprocess.TimeoutExpired:
            kill_with_offspring(tool.pid)  # the replay under it holds the card
            tool.wait()
            return -signal.SIGKILL, f"it took over {_SECONDS} s; shrink the problem with --set"
        log.seek(0)
        return tool.returncode, log.read()


def _last_words(output: str) -> str:
    lines = output.strip().splitlines() or ["no output"]
    return next((line for line in lines if "rror" in line or "ERROR" in line), lines[-1])[:300]
