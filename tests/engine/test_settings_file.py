import pytest

from kerneltui.engine.configuration import FILE_NAME, load_settings


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_settings_saved_on_windows_are_read(tmp_path, monkeypatch, encoding):
    (tmp_path / FILE_NAME).write_bytes("rounds = 7\r\nideas = 4\r\n".encode(encoding))
    monkeypatch.chdir(tmp_path)
    settings = load_settings()
    assert (settings.rounds, settings.ideas) == (7, 4)
