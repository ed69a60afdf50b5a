"""A full disk under the output, the cache or /tmp is named, and no candidate is blamed for it."""

import shutil
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from kerneltui.device.emulator.toolchain import CompilerFailed, Workshop, host_compiler
from kerneltui.judge.workers import ForkServer
from kerneltui.records.errors import UserError


class Handler:
    def __init__(self, announce):
        pass

    def write(self):
        Path("/dev/full").write_text("a build")


def test_output_that_does_not_fit_gives_one_message():
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "kerneltui", "--version"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "No space left" in done.stderr


async def test_a_worker_that_cannot_write_faults_the_machine():
    server = ForkServer("tests.faults.test_scratch")
    try:
        with pytest.raises(UserError, match="No space left"):
            await (await server.spawn()).call(lambda handler: handler.write())
    finally:
        await server.close()


@pytest.mark.parametrize(("free", "fault"), [(0, UserError), (1 << 40, CompilerFailed)])
def test_a_compiler_is_believed_about_a_disk_only_if_it_is_full(tmp_path, monkeypatch, free, fault):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free))
    workshop = Workshop(host_compiler(), tmp_path, time.monotonic() + 60)
    with pytest.raises(fault, match="No space left"):
        workshop.run(["-x", "c++", "-S", "-o", "/dev/full", "-"], "int number = 1;")
