import functools
import importlib
import os
import random
import resource
import shutil
import subprocess
from types import SimpleNamespace

import pytest

from kerneltui.judge import compiler, worker_client
from kerneltui.judge.messages import request_of
from kerneltui.llm.endpoint import HOSTED, server_key_variable, servers_with_keys
from tests.llm.server import ModelServer


@functools.cache
def has_gpu():
    if not shutil.which("nvidia-smi"):
        return False
    return b"GPU 0" in subprocess.run(["nvidia-smi", "-L"], capture_output=True).stdout


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("no CUDA card")


@pytest.fixture(scope="session", autouse=True)
def private_machine(tmp_path_factory):
    """No test sees the user's keys, settings, bank or cache."""
    with pytest.MonkeyPatch.context() as patch:
        for service in HOSTED.values():
            for name in (*service.key_variables, service.url_variable):
                patch.delenv(name, raising=False)
        for name in servers_with_keys():
            patch.delenv(server_key_variable(name))
        patch.setenv("KERNELTUI_CONFIG_DIR", str(tmp_path_factory.mktemp("config")))
        patch.setenv("KERNELTUI_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("KERNELTUI_DATA_DIR", str(tmp_path_factory.mktemp("data")))
        patch.setenv("KERNELTUI_WARM_SECONDS", "0")  # or its processes would outlive the tests
        yield


@pytest.fixture(autouse=True)
def private_data(tmp_path_factory, monkeypatch):
    """One test's winners must not seed another's search."""
    monkeypatch.setenv("KERNELTUI_DATA_DIR", str(tmp_path_factory.mktemp("data")))


class InProcess:
    """Stands in for a fork server and its workers, which would import torch for each test."""

    is_alive, has_slept = True, False

    def __init__(self, module):
        self.module = module

    async def spawn(self):
        worker = InProcess(self.module)
        worker.handler = importlib.import_module(self.module).Handler(lambda phase: None)
        return worker

    async def call(self, use):
        method, arguments = request_of(use)
        return getattr(self.handler, method)(*arguments)

    async def end(self):
        self.is_alive = False

    close = end


@pytest.fixture
def in_process(monkeypatch):
    import torch

    from kerneltui.judge import workload

    # The same draws in every run. JUDGE_SEED chooses others.
    seeds = random.Random(os.environ.get("JUDGE_SEED", "0"))
    monkeypatch.setattr(workload, "secrets", SimpleNamespace(randbits=seeds.getrandbits))
    monkeypatch.setattr(worker_client, "ForkServer", InProcess)
    monkeypatch.setattr(compiler, "ForkServer", InProcess)
    monkeypatch.setattr(resource, "setrlimit", lambda *_: None)
    with torch.no_grad():  # restores what the worker switches off
        yield


@pytest.fixture
def server(monkeypatch):
    with ModelServer() as server:
        for name, value in server.environment().items():
            monkeypatch.setenv(name, value)
        yield server
