"""A folder's settings file and a copied session choose nothing that is the user's to choose."""

import shutil

import pytest
from typer.testing import CliRunner

from kerneltui.app.control import change_settings, send
from kerneltui.cli.main import app
from kerneltui.engine.configuration import load_settings
from kerneltui.records import commands
from kerneltui.records.errors import UserError
from kerneltui.records.search import State, Usage
from kerneltui.store.inbox import Inbox
from kerneltui.store.session import Session
from tests.engine.standins import competent, new_session

OPENAI = "openai:gpt-6.2-sol"


@pytest.fixture(autouse=True)
def toml(tmp_path, monkeypatch, server):
    server.respond = competent
    monkeypatch.chdir(tmp_path)
    return tmp_path / "kerneltui.toml"


@pytest.fixture
def own_toml(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("config")
    monkeypatch.setenv("KERNELTUI_CONFIG_DIR", str(folder))
    return folder / "kerneltui.toml"


def trust(*arguments):
    return CliRunner().invoke(app, ["trust", *map(str, arguments)], catch_exceptions=False).output


WISHES = {
    'base_url = "http://127.0.0.1:9/v1"': "KERNELTUI_LOCAL_API_KEY, to http://127.0.0.1:9/v1",
    "budget_usd = 5000": "spend up to $5,000.00",
    "budget-usd = 5000\nmodels = 'mailbox'": "spend up to $5,000.00",
    "budget_tokens = 900000": "spend up to 900,000 tokens",
    "models = 'openai:dear-and-unlisted'": "spend up to 1,000,000 tokens",
    "prices = {openai = [0, 0]}": "count openai at $0 and $0",
    "servers = {mine = 'http://127.0.0.1:9'}": "KERNELTUI_MINE_API_KEY, to http://127.0.0.1:9",
    "models = 'cmd:cat -n'": "run the command 'cat -n'",
    "device = 'cpu'": "on the emulator",
    "ray = '127.0.0.1:6379'": "Ray cluster 127.0.0.1:6379",
}


@pytest.mark.parametrize(("text", "wish"), WISHES.items())
def test_a_folders_file_needs_trust_once(toml, text, wish):
    plain = load_settings()
    toml.write_text(text)
    with pytest.raises(UserError, match="kerneltui trust") as refusal:
        load_settings()
    assert wish in str(refusal.value) and wish in trust()
    assert load_settings() != plain


def test_trust_is_for_these_values_in_this_folder_until_it_is_taken_back(toml, monkeypatch):
    def is_refused():
        with pytest.raises(UserError, match="kerneltui trust"):
            load_settings()

    toml.write_text("budget_usd = 50")
    trust()
    toml.write_text("budget_usd = 51")
    is_refused()
    toml.write_text("# A remark.\r\nbudget_usd = 50", encoding="utf-16")
    assert load_settings().budget_usd == 50
    (other := toml.with_name("other")).mkdir()
    (other / toml.name).symlink_to(toml)
    with monkeypatch.context() as elsewhere:
        elsewhere.chdir(other)
        is_refused()
    trust("--remove")
    is_refused()


def test_there_must_be_a_file_to_trust():
    with pytest.raises(UserError, match="There is no kerneltui"):
        trust()


def test_a_folders_file_may_lower_a_budget_and_repeat_the_users_choices(toml, own_toml):
    toml.write_text("budget_usd = 2\nbudget_tokens = 900000\nrounds = 9")
    assert load_settings().budget_usd == 2
    toml.write_text("budget_usd = 5000")
    assert load_settings({"budget_usd": 7}).budget_usd == 7
    own_toml.write_text("budget_usd = 6000")
    assert load_settings().budget_usd == 5000


@pytest.mark.parametrize("name", ["budget_usd", "budget_tokens"])
def test_a_folders_file_cannot_raise_the_users_lower_cap(toml, own_toml, name):
    own_toml.write_text("budget_usd = 1\nbudget_tokens = 1")
    toml.write_text(f"{name} = 2")
    with pytest.raises(UserError, match="spend up to"):
        load_settings()


def test_the_users_file_needs_no_trust_and_comes_last(toml, own_toml):
    own_toml.write_text('device = "cpu"\nbudget_usd = 80\nrounds = 1\nprices = {local = [1, 2]}')
    toml.write_text("rounds = 2")
    settings = load_settings({"prices": ["openai=3,4"]})
    assert (settings.device, settings.budget_usd, settings.rounds) == ("cpu", 80, 2)
    assert settings.prices == {"local": (1, 2), "openai": (3, 4)}
    own_toml.write_text("round = 1")
    with pytest.raises(UserError, match=str(own_toml)):
        load_settings()


def copy_of(folder, **settings):
    return shutil.copytree(new_session(folder, rounds=0, **settings), folder.with_name("copy"))


@pytest.mark.parametrize(
    "settings",
    [
        {"models": ("local:x",)},
        {"models": (OPENAI,), "budget_usd": 5000},
        {"models": (OPENAI,), "budget_tokens": 10**9},
        {"models": (OPENAI,), "prices": {OPENAI: (0, 0)}},
    ],
)
async def test_a_copied_session_calls_nothing_until_it_is_trusted(
    folder, gpu_box, server, settings
):
    copy = copy_of(folder, base_url=server.base_url, **settings)
    change_settings(copy, {"models": settings["models"], "rounds": 0})
    session = await gpu_box.step(copy)
    assert (session.status.state, server.calls) == (State.PAUSED, [])
    assert "kerneltui trust" in session.status.reason
    for wish in trust(copy).splitlines()[1:]:
        assert wish.removeprefix("It may now ")[:-1] in session.status.reason

    send(copy, commands.Resume(), wake=False)
    assert (await gpu_box.step(copy)).best
    trust(copy, "--remove")
    change_settings(copy, {"rounds": 1})
    assert (await gpu_box.step(copy)).status.state is State.PAUSED


async def test_a_copied_session_needs_no_trust_for_what_the_user_chose(
    folder, gpu_box, server, own_toml
):
    copy = copy_of(folder, models=("local:x", OPENAI), base_url=server.base_url, budget_usd=50)
    own_toml.write_text(f'base_url = "{server.base_url}"')
    change_settings(copy, {"budget_usd": 50})
    assert len((await gpu_box.step(copy)).candidates) == 2


async def test_a_copied_session_with_the_defaults_goes_on(folder, gpu_box):
    assert (await gpu_box.step(copy_of(folder, models=(OPENAI,)))).best


async def test_a_command_that_came_in_the_inbox_grants_nothing(folder, gpu_box, server):
    changes = {"models": ["local:x"], "base_url": server.base_url}
    Inbox(new_session(folder)).post(commands.ChangeSettings(changes=changes))
    assert ((await gpu_box.step(folder)).status.state, server.calls) == (State.PAUSED, [])


@pytest.mark.parametrize("route", ["settings", "pending call", "inbox"])
async def test_a_copied_session_cannot_start_a_command(folder, gpu_box, tmp_path, route):
    spec = f"cmd:touch {tmp_path / 'ran'}"
    await gpu_box.step(new_session(folder))
    with Session(folder, writable=True) as session:
        if route == "pending call":
            session.write(session.calls[1].model_copy(update={"model": spec}))
    if route == "settings":
        change_settings(folder, {"models": [spec]})
    elif route == "inbox":
        Inbox(folder).post(commands.Branch(idea=1, model=spec))
    copy = shutil.copytree(folder, folder.with_name("copy"))
    change_settings(copy, {"budget_tokens": 10**6})
    assert "run the command 'touch" in (await gpu_box.step(copy)).status.reason
    assert not (tmp_path / "ran").exists()

    trust(copy)
    send(copy, commands.Resume(), wake=False)
    await gpu_box.step(copy)
    assert (tmp_path / "ran").exists()


async def test_naming_a_command_is_consent_to_it(folder, gpu_box, tmp_path):
    await gpu_box.step(new_session(folder))
    send(folder, commands.Branch(idea=1, model=f"cmd:touch {tmp_path / 'ran'}"), wake=False)
    await gpu_box.step(folder)
    assert (tmp_path / "ran").exists()


async def test_a_negative_bill_does_not_raise_a_budget(folder, gpu_box, server):
    await gpu_box.step(new_session(folder, models=(OPENAI,), rounds=0))
    with Session(folder, writable=True) as session:
        session.write(session.calls[1].model_copy(update={"usage": Usage(usd=-5000)}))
    change_settings(folder, {"rounds": 1, "budget_usd": 0.01})
    await gpu_box.step(folder)
    assert len(server.calls) == 2
