import json
import os
import subprocess
import sys

import pytest

from kerneltui.cli.checkup import examination, libraries
from kerneltui.cli.checkup.finding import Status
from kerneltui.cli.checkup.launch import read_profile
from kerneltui.judge import nvidia_tools

KEY = "sk-not-a-real-key-0123456789"
NO_DRIVER = {"cuda": None, "cards": []}
HOPPER = {"cuda": "12.8", "cards": [{"name": "H100", "capability": 90}]}
VOLTA = {"cuda": "13.0", "cards": [{"name": "V100", "capability": 70}]}
NVRTC_13 = {"cuda": "13.0", "architectures": [75, 90]}
BROKEN = {"error": "No module named that"}


def doctor(*flags, **variables):
    command = [sys.executable, "-m", "kerneltui", "doctor", *flags]
    return subprocess.run(command, env={**os.environ, **variables}, capture_output=True, text=True)


def program(folder, name, body):
    (folder / name).write_text(f"#!/bin/sh\n{body}\n")
    (folder / name).chmod(0o755)


def test_a_healthy_machine_launches_a_kernel_and_shows_no_key():
    done = doctor("--json", OPENAI_API_KEY=KEY)
    report = json.loads(done.stdout)
    checks = {check["name"]: check for check in report["checks"]}
    assert (done.returncode, report["ok"]) == (0, True), report
    for name in ("torch", "nvrtc", "cuda_fp16.h", "mma.h", "cub/cub.cuh", "launch", "openai-key"):
        assert checks[name]["status"] == "ok"
    assert checks["gemini-key"]["status"] == "optional"
    assert all(check["fix"] for check in checks.values() if check["status"] == "optional")
    assert KEY not in done.stdout + done.stderr


def test_a_card_in_exclusive_process_mode_is_no_fault():
    card = {"name": "A100", "capability": 80, "is_exclusive": True}
    finding = libraries.check_driver({"cuda": "12.2", "cards": [card]})
    assert finding.status is Status.OK
    assert finding.detail == "CUDA 12.2; A100 (sm_80, in exclusive-process mode)"


def test_libraries_that_crash_or_are_missing_are_reported(tmp_path):
    (tmp_path / "torch.py").write_text("import os\nos.kill(os.getpid(), 9)")
    (tmp_path / "cupy.py").write_text("raise ImportError('====\\nno libcudart')")
    (tmp_path / "sitecustomize.py").write_text("import sys\nsys.modules['cuda.bindings'] = None")
    done = doctor(PYTHONPATH=str(tmp_path), CXX="no-such-compiler")
    lines = {line.split()[1]: line for line in done.stdout.splitlines() if line[:1].islower()}
    assert (done.returncode, done.stderr) == (1, "")
    assert lines["torch"].startswith("fault") and "the process died" in lines["torch"]
    assert "no libcudart" in lines["cupy"]
    assert "no-such-compiler" in lines["host-compiler"]
    assert lines["nvrtc"].startswith("fault") and "kerneltui[cu1" in done.stdout
    assert lines["mma.h"].startswith("skipped") and lines["launch"].startswith("skipped")


@pytest.mark.parametrize(
    ("finding", "status", "fix"),
    [
        (libraries.check_driver(NO_DRIVER), Status.OPTIONAL, "--gpus all"),
        (libraries.check_driver({**HOPPER, "cards": []}), Status.OPTIONAL, "CUDA_VISIBLE_DEVICES"),
        (libraries.check_driver({**HOPPER, "cuda": "11.8"}), Status.FAULT, "525"),
        (libraries.check_driver(BROKEN), Status.FAULT, "reboot"),
        (libraries.check_cupy(BROKEN, NO_DRIVER), Status.OPTIONAL, "cu13"),
        (libraries.check_cupy(BROKEN, HOPPER), Status.FAULT, "kerneltui[cu12]"),
        (libraries.check_cupy({"version": "14.2", "cuda": "13"}, HOPPER), Status.FAULT, "13x"),
        (libraries.check_cupy({"version": "13.6", "cuda": "12"}, HOPPER), Status.FAULT, "cu12"),
        (libraries.check_nvrtc(NVRTC_13, HOPPER), Status.FAULT, "cu12"),
        (libraries.check_nvrtc(NVRTC_13, VOLTA), Status.FAULT, "cu12"),
        (libraries.check_host_compiler(BROKEN, NO_DRIVER), Status.FAULT, "g++"),
        (libraries.check_host_compiler(BROKEN, HOPPER), Status.OPTIONAL, "g++"),
    ],
)
def test_what_is_a_fault_depends_on_the_card(finding, status, fix):
    assert finding.status is status
    assert fix in finding.fix


def test_torch_must_be_recent_and_see_the_card():
    torch = {"version": "2.11.0+cpu", "cuda": None, "sees_card": False}
    assert libraries.check_torch(torch, NO_DRIVER).status is Status.OK
    assert libraries.check_torch({**torch, "version": "2.8.0"}, NO_DRIVER).status is Status.FAULT
    assert "built for CUDA 12" in libraries.check_torch(torch, HOPPER).fix


def test_a_missing_header_names_its_wheel():
    headers = {"cuda_fp16.h": "", "mma.h": "cannot open crt/mma.h", "cub/cub.cuh": ""}
    findings = list(libraries.check_headers({**NVRTC_13, "headers": headers}))
    assert [finding.status for finding in findings] == [Status.OK, Status.FAULT, Status.OK]
    assert "cuda-toolkit[cudart,crt]==13.0.*" in findings[1].fix


def test_forbidden_counters_come_with_the_driver_option(tmp_path, monkeypatch):
    program(tmp_path, "ncu", "true")
    monkeypatch.setenv("PATH", str(tmp_path))
    finding = read_profile(nvidia_tools.read_profile("==ERROR== ERR_NVGPUCTRPERM", {}))
    assert finding.status is Status.OPTIONAL
    assert "NVreg_RestrictProfilingToAdminUsers=0" in finding.fix


def test_a_tool_is_run_and_not_only_found(tmp_path, monkeypatch):
    program(tmp_path, "nvdisasm", "echo 13.0")
    program(tmp_path, "compute-sanitizer", "echo no libsanitizer >&2; exit 1")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert examination.check_tool("nvdisasm").status is Status.OK
    assert "no libsanitizer" in examination.check_tool("compute-sanitizer").detail


def test_each_key_that_is_set_is_listed(monkeypatch):
    for name in ("ANTHROPIC_API_KEY", "AZURE_OPENAI_API_KEY", "KERNELTUI_MY_BOX_API_KEY"):
        monkeypatch.setenv(name, KEY)
    findings = {finding.name: finding for finding in examination.check_keys()}
    assert {name: finding.status for name, finding in findings.items()} == {
        "openai-key": "optional",
        "gemini-key": "optional",
        "anthropic-key": "ok",
        "azure-key": "fault",
        "my_box-key": "ok",
    }
    assert "AZURE_OPENAI_ENDPOINT" in findings["azure-key"].fix and KEY not in repr(findings)


def test_a_malformed_key_is_a_fault_that_does_not_quote_it(monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", f"Bearer {KEY}")
    finding = next(f for f in examination.check_keys() if f.name == "gemini-key")
    assert finding.status is Status.FAULT
    assert KEY not in repr(finding)
