import json
import os

import pytest

from kerneltui.export.destination import MANIFEST, write_files
from kerneltui.records.errors import UserError

FIRST = {"kernel.cu": b"one", "reference/old.py": b"old"}
SECOND = {"kernel.cu": b"two", "reference/new.py": b"new"}


def contents(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and path.name != MANIFEST)
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


@pytest.fixture
def folder(tmp_path):
    write_files(tmp_path / "out", FIRST, force=False)
    return tmp_path / "out"


def test_an_export_is_only_replaced_by_force_and_other_files_stay(folder):
    with pytest.raises(UserError, match="--force"):
        write_files(folder, SECOND, force=False)
    assert contents(folder) == FIRST
    (folder / "reference" / "notes.txt").write_bytes(b"mine")
    write_files(folder, SECOND, force=True)
    assert contents(folder) == {**SECOND, "reference/notes.txt": b"mine"}
    assert json.loads((folder / MANIFEST).read_text())["files"] == list(SECOND)


def test_files_get_the_usual_permissions(folder, tmp_path):
    (tmp_path / "usual").touch()
    assert (folder / "kernel.cu").stat().st_mode == (tmp_path / "usual").stat().st_mode


def test_force_does_not_enter_what_is_not_an_export(tmp_path):
    (tmp_path / "kernel.cu").write_bytes(b"mine")
    for target in (tmp_path, tmp_path / "kernel.cu", tmp_path / "kernel.cu" / "below"):
        with pytest.raises(UserError, match=r"is not an export|Cannot write"):
            write_files(target, FIRST, force=True)
    assert contents(tmp_path) == {"kernel.cu": b"mine"}


def test_force_does_not_overwrite_a_file_that_the_user_added(folder):
    (folder / "reference" / "new.py").write_bytes(b"mine")
    with pytest.raises(UserError, match="in the way"):
        write_files(folder, SECOND, force=True)
    assert contents(folder) == {**FIRST, "reference/new.py": b"mine"}


@pytest.mark.parametrize("listed", ["../precious", "link/precious", "{outside}/precious", 5])
def test_a_manifest_cannot_reach_outside_its_folder(folder, tmp_path, listed):
    (tmp_path / "precious").write_bytes(b"mine")
    (folder / "link").symlink_to(tmp_path)
    name = listed.format(outside=tmp_path) if isinstance(listed, str) else listed
    (folder / MANIFEST).write_text(json.dumps({"format": 1, "files": [*FIRST, name]}))
    with pytest.raises(UserError, match=r"outside|damaged"):
        write_files(folder, SECOND, force=True)
    assert (tmp_path / "precious").read_bytes() == b"mine"


def test_a_linked_file_is_replaced_and_not_written_through(folder, tmp_path):
    (folder / "kernel.cu").rename(tmp_path / "precious")
    (folder / "kernel.cu").symlink_to(tmp_path / "precious")
    write_files(folder, SECOND, force=True)
    assert (tmp_path / "precious").read_bytes() == b"one"


def test_a_full_disk_leaves_the_old_export(folder, monkeypatch):
    def fail(path, data):
        raise OSError(28, os.strerror(28))

    monkeypatch.setattr(type(folder), "write_bytes", fail)
    with pytest.raises(UserError, match="No space left"):
        write_files(folder, SECOND, force=True)
    assert contents(folder) == FIRST
