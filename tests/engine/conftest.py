import pytest

from tests.engine.standins import Machine


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "session"


@pytest.fixture
def gpu_box():
    return Machine()


@pytest.fixture
def laptop():
    return Machine(gpu=None)
