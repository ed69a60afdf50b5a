import pytest

from tests.llm.server import ModelServer
from tests.search.standins import Machine


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "session"


@pytest.fixture
def gpu_box():
    return Machine()


@pytest.fixture
def laptop():
    return Machine(gpu=None)


@pytest.fixture
def server(monkeypatch):
    with ModelServer() as server:
        for name, value in server.environment().items():
            monkeypatch.setenv(name, value)
        yield server
