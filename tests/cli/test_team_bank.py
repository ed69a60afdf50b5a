"""Exporting, importing and sharing the bank."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from typer.testing import CliRunner

from kerneltui.engine.bank.storage import add_entry, read_bank, share_entry
from kerneltui.engine.consent import Consent
from kerneltui.records.errors import UserError
from kerneltui.records.paths import config_dir
from kerneltui.store.session import Session
from tests.cli.test_searching import app, cli, machine  # noqa: F401
from tests.engine.standins import INFO, kernel
from tests.engine.test_bank import entry_of

RUN = "run double.py --model none --rounds 0"


@pytest.fixture
def become(monkeypatch):
    return lambda user: monkeypatch.setenv("KERNELTUI_DATA_DIR", str(Path(user).absolute()))


@pytest.fixture
def team(machine):  # noqa: F811
    Path("team").mkdir()
    return Path("team").absolute()


def own():
    return {entry.name: entry.source for entry in read_bank().entries if not entry.bundled}


def test_an_export_is_imported_once_and_replaces_nothing(become):
    add_entry(entry_of(INFO, source=kernel(1)))
    cli("bank export out.jsonl")
    with pytest.raises(UserError, match="--force"):
        cli("bank export out.jsonl")
    become("bob")
    add_entry(entry_of(INFO, source=kernel(2)))
    assert "Imported 1 kernel;" in cli("bank import out.jsonl")
    assert "Imported 0 kernels; the bank already had 1" in cli("bank import out.jsonl")
    assert own()["mine"] == kernel(2) and sorted(own().values()) == [kernel(1), kernel(2)]


def test_damaged_lines_are_named_and_the_rest_is_imported():
    good = entry_of(INFO).model_dump_json()
    newer = json.dumps(json.loads(good) | {"novelty": 1})
    Path("in.jsonl").write_text(f"{good[:50]}\n{newer}\n[1]\n\n{good}\n", encoding="utf-16")
    result = CliRunner().invoke(app, ["bank", "import", "in.jsonl"])
    assert result.exit_code == 1 and list(own()) == ["mine"]
    for cause in ("line 1 is damaged", "line 2 is from a newer release", "line 3 is damaged"):
        assert cause in result.stderr
    with pytest.raises(UserError, match=r"double\.py holds no kernel"):
        cli("bank import double.py")


def test_the_bank_folder_of_the_first_release_is_imported():
    cli("bank import", str(Path(__file__).parents[1] / "engine" / "released" / "bank"))
    assert list(own()) == ["cached/best-b93ece"]


def test_what_an_entry_from_others_claims_earns_it_no_trust():
    claims = {"name": "softmax/split_row", "author": "bank", "note": "\x1b[2Jfast\nest"}
    Path("in.jsonl").write_text(entry_of(INFO, **claims).model_dump_json())
    cli("bank import in.jsonl")
    entry = read_bank().entries[-1]
    assert entry.name.startswith("softmax/split_row@") and entry.note == "fast est"
    cli("new double.py --model none --session s")
    with Session(Path("s")) as session:
        assert session.candidates[1].name == entry.name and not session.measurement(1)
        assert not Consent(session.origin.id, session.folder).may_emulate(entry.source)
    cli("bank remove", entry.name)
    assert not own()


def test_a_winner_seeds_a_teammate_and_is_judged_again(team, become, machine, caplog):  # noqa: F811
    cli(f"{RUN} --seed-file seed.cu --team-bank team")
    (shared,) = team.iterdir()
    assert shared.stat().st_mode & 0o044 == 0o044 and "get_inputs" not in shared.read_text()
    (team / "cut.json").write_text(shared.read_text()[:99])
    os.mkfifo(team / "pipe.json")
    become("bob")
    machine.asked.clear()
    (seed,) = cli(f"{RUN} --team-bank team --json")["candidates"]
    assert seed["verdict"] == "ok" and "measure" in machine.asked
    assert "cut.json is damaged" in caplog.text and "pipe.json is not a file" in caplog.text
    name = cli("bank list --team-bank team --json")[-1]["name"]
    assert name.startswith("team/double/best-") and len([*team.iterdir()]) == 3
    assert "Added candidate 2" in cli("seed double-2 --no-start", name)
    with pytest.raises(UserError, match="neither a file nor in the bank"):
        cli("seed double-2 team/misspelt")


def test_writers_at_once_lose_nothing_and_copies_count_once(team):
    entries = [entry_of(INFO, source=kernel(number % 20)) for number in range(60)]
    with ThreadPoolExecutor(12) as threads:
        list(threads.map(lambda entry: share_entry(entry, team), entries))
    bank = read_bank(team)
    theirs = {entry.name: entry.source for entry in bank.entries if entry.taken_from}
    assert sorted(theirs.values()) == sorted(map(kernel, range(20))) and not bank.skipped
    assert not share_entry(entries[0], team)


def test_a_damaged_copy_is_left_and_the_kernel_is_shared_again(team):
    add_entry(entry_of(INFO))
    assert "Shared mine." in cli("bank share --team-bank team")
    next(team.iterdir()).write_text("{")
    assert "Shared mine." in cli("bank share --team-bank team")
    assert len([*team.iterdir()]) == 2


def test_a_folder_that_is_not_mounted_is_not_made_and_the_winner_is_kept(caplog):
    cli(f"{RUN} --seed-file seed.cu --team-bank absent --session s")
    assert "no folder" in caplog.text and not Path("absent").exists() and own()
    Path("absent").mkdir()
    cli("resume s")
    assert len([*Path("absent").iterdir()]) == 1


def test_a_folders_settings_send_nothing_until_they_are_trusted(team):
    add_entry(entry_of(INFO))
    Path("kerneltui.toml").write_text('team_bank = "team"')
    for line in (RUN, "bank share"):
        with pytest.raises(UserError, match=f"would copy your winning kernels to {team}"):
            cli(line)
    cli(f"{RUN} --team-bank off")
    assert not [*team.iterdir()]
    cli("trust")
    assert "1 new kernel" in cli("bank share")


def test_a_copied_session_sends_nothing_until_it_is_trusted(team, caplog):
    cli("new double.py --model none --rounds 0 --seed-file seed.cu --team-bank team --session s")
    shutil.copytree("s", "copy")
    cli("resume copy")
    assert not [*team.iterdir()] and "kerneltui trust SESSION" in caplog.text
    assert str(team) in cli("trust copy")
    cli("resume copy")
    assert len([*team.iterdir()]) == 1


def test_a_relative_folder_is_settled_where_it_was_named(team):
    config_dir().mkdir(parents=True, exist_ok=True)
    (config_dir() / "kerneltui.toml").write_text('team_bank = "team"')
    shown = cli("new double.py --seed-file seed.cu --model none --session s --json")
    assert shown["settings"]["team_bank"] == str(config_dir() / "team")
    cli("configure s --team-bank team")
    assert cli("show s --json")["settings"]["team_bank"] == str(team)
