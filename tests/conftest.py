import functools
import shutil
import subprocess

import pytest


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
        for name in (
            "OPENAI_API_KEY",
            "OPENAI_BASE_URL",
            "GOOGLE_API_KEY",
            "GEMINI_API_KEY",
            "GOOGLE_GEMINI_BASE_URL",
        ):
            patch.delenv(name, raising=False)
        patch.setenv("KERNELTUI_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("KERNELTUI_DATA_DIR", str(tmp_path_factory.mktemp("data")))
        yield


@pytest.fixture(autouse=True)
def private_data(tmp_path_factory, monkeypatch):
    """One test's winners must not seed another's search."""
    monkeypatch.setenv("KERNELTUI_DATA_DIR", str(tmp_path_factory.mktemp("data")))
