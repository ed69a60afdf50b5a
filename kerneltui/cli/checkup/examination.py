"""Every check, in the order in which they are shown."""

import asyncio
import json
import os
import signal
import subprocess
from collections.abc import Callable, Iterator

from kerneltui.cli.checkup import libraries, probes
from kerneltui.cli.checkup.finding import Finding, Status
from kerneltui.cli.checkup.launch import check_launch
from kerneltui.compile.headers import toolkit_program
from kerneltui.judge.workers import python_module
from kerneltui.llm import endpoint
from kerneltui.records.errors import UserError
from kerneltui.records.settings import Settings
from kerneltui.records.text import last_line, without_secrets

_PROBES = (probes.driver, probes.torch, probes.cupy, probes.nvrtc, probes.host_compiler)
_SECONDS = 180
_TOOLS = {"compute-sanitizer": "`check --sanitize`", "nvdisasm": "the SASS tab"}


async def examine(show: Callable[[Finding], None]) -> list[Finding]:
    """`show` gets each finding as soon as it is known."""
    findings: list[Finding] = []

    def note(*found: Finding) -> None:
        for finding in found:
            findings.append(finding)
            show(finding)

    asked = (asyncio.to_thread(ask, probe) for probe in _PROBES)
    driver, torch, cupy, nvrtc, host_compiler = await asyncio.gather(*asked)
    note(libraries.check_driver(driver), libraries.check_torch(torch, driver))
    note(libraries.check_cupy(cupy, driver), libraries.check_nvrtc(nvrtc, driver))
    note(libraries.check_host_compiler(host_compiler, driver))
    obstacles = ", ".join(found.name for found in findings if found.status is Status.FAULT)
    note(*libraries.check_headers(nvrtc))
    if obstacles:
        note(*(Finding(n, Status.SKIPPED, f"needs {obstacles}") for n in ("launch", "profiler")))
    else:
        async for finding in check_launch(on_card=bool(driver["cards"])):
            note(finding)
    note(*map(check_tool, _TOOLS), *check_keys())
    return findings


def ask(probe: Callable[[], probes.Facts]) -> probes.Facts:
    output, failure = _run([*python_module(probes.__name__), probe.__name__])
    if failure:
        return {"error": failure}
    answer = output.rpartition(probes.MARK)[2].partition("\n")[0]
    return dict(json.loads(answer)) if probes.MARK in output else {"error": "it ended the process"}


def check_tool(name: str) -> Finding:
    fix = f"For {_TOOLS[name]}, install the CUDA toolkit, and put it on PATH or set CUDA_HOME."
    if (program := toolkit_program(name)) is None:
        return Finding(name, Status.OPTIONAL, "not installed", fix)
    if failure := _run([program, "--version"])[1]:
        return Finding(name, Status.OPTIONAL, f"{program} does not run: {failure}", fix)
    return Finding(name, Status.OK, program)


def check_keys() -> Iterator[Finding]:
    """Only which are set, and whether they are well formed. Nothing is sent anywhere."""
    for provider, service in endpoint.HOSTED.items():
        name, variable = f"{provider}-key", service.key_variable()
        if variable is None and not service.is_default:
            continue
        if variable is None:
            fix = f"For --model {provider}:NAME, set {' or '.join(service.key_variables)}."
            yield Finding(name, Status.OPTIONAL, "not set", fix)
            continue
        try:
            endpoint.find_endpoint(f"{provider}:{service.model}", Settings())
        except UserError as error:
            yield Finding(name, Status.FAULT, f"{variable} is set, but cannot be used", str(error))
        else:
            yield Finding(name, Status.OK, f"{variable} is set (not tried)")
    for server in endpoint.servers_with_keys():
        variable = endpoint.server_key_variable(server)
        yield Finding(f"{server}-key", Status.OK, f"{variable} is set (not tried)")


def _run(command: list[str]) -> tuple[str, str]:
    """Its output, and how it failed if it did."""
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            env=without_secrets(os.environ),
            timeout=_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return "", f"no answer within {_SECONDS} s"
    except OSError as error:
        return "", str(error.strerror)
    if done.returncode < 0:
        return "", f"the process died ({signal.strsignal(-done.returncode)})"
    if done.returncode:
        return "", last_line(done.stderr) or f"exit code {done.returncode}"
    return done.stdout, ""
