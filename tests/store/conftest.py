import pytest

from kerneltui.store.session import Session
from tests.store.records import ORIGIN


@pytest.fixture
def folder(tmp_path):
    Session.create(tmp_path / "session", ORIGIN)
    return tmp_path / "session"
