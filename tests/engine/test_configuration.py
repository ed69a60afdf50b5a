import pytest

from kerneltui.engine.budget import DEFAULT_CAP_USD
from kerneltui.engine.configuration import changed, load_settings
from kerneltui.records.errors import UserError


@pytest.fixture(autouse=True)
def toml(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "kerneltui.toml"


def test_flags_beat_the_environment_which_beats_the_file(toml, monkeypatch):
    toml.write_text('rounds = 1\nideas = 1\ntune-seconds = 1\nmodels = ["mailbox"]')
    monkeypatch.setenv("KERNELTUI_ROUNDS", "2")
    monkeypatch.setenv("KERNELTUI_IDEAS", "2")
    settings = load_settings({"rounds": 0, "ideas": None})
    assert (settings.rounds, settings.ideas, settings.tune_seconds) == (0, 2, 1)
    assert settings.models == ("mailbox",)


def test_a_cluster_comes_from_the_file_only_if_it_is_this_machines_own(toml, monkeypatch):
    toml.write_text('ray = "auto"')
    assert load_settings().ray == "auto"
    monkeypatch.setenv("KERNELTUI_RAY", "127.0.0.1:6379")
    assert load_settings().ray == "127.0.0.1:6379"


def test_a_key_brings_its_provider_and_a_cap(monkeypatch):
    assert load_settings().models == ("none",)
    monkeypatch.setenv("GEMINI_API_KEY", "not-a-real-key")
    settings = load_settings()
    assert settings.models[0].startswith("gemini:")
    assert settings.budget_usd == DEFAULT_CAP_USD


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("round = 3", "'round' in kerneltui.toml is not a setting. Did you mean 'rounds'"),
        ("rounds = -1", "Bad value for rounds in kerneltui.toml"),
        ("budget_usd = nan", "Bad value for budget_usd"),
        ("budget_usd = inf", "Bad value for budget_usd"),
        ("prices = {local = [-1, 2]}", "Bad value for prices"),
        ("prices = {local = 2}", "Bad value for prices"),
        ('prices = "local=2"', "SPEC=INPUT,OUTPUT"),
        ('servers = {openai = "http://localhost/v1"}', "built in"),
        ('servers = {"My box" = "http://localhost/v1"}', "a word in lower case"),
        ('servers = {mine = "http://me:secret@localhost/v1"}', "KERNELTUI_MINE_API_KEY"),
        ('servers = "http://localhost/v1?key=secret"', "a word in lower case"),
        ('servers = "http://localhost/v1"', "NAME=URL"),
        ("rounds =", "Cannot read the settings"),
        ('device = "tpu"', "not a device"),
        ('device = "cpu"', "consent"),
        ('ray = "127.0.0.1:6379"', "Ray cluster 127.0.0.1:6379"),
        ('ray = "local"', "not a cluster's address"),
        ('models = "none, mailbox"', "`none` alone"),
        ('models = "openai:gpt-5"', "OPENAI_API_KEY"),
        ('base_url = "http://me:secret@localhost/v1"', "no credentials"),
        ('base_url = "http://localhost/v1?key=secret"', "no credentials"),
        ('strategy = "sequential"', "needs a model"),
    ],
)
def test_a_bad_setting_is_named(toml, text, message):
    toml.write_text(text)
    with pytest.raises(UserError, match=message) as raised:
        load_settings()
    assert "secret" not in str(raised.value)


def test_an_own_server_is_not_silently_passed_over_for_a_hosted_one(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "not-a-real-key")
    own = {"base_url": "http://localhost:8080/v1"}
    for flags in (own, {**own, "models": ["openai:mine"]}):
        with pytest.raises(UserError, match="--base-url is for --model local:NAME"):
            load_settings(flags)
    with pytest.raises(UserError, match="--server mine is for --model mine:NAME"):
        load_settings({"servers": ["mine=http://localhost:8080/v1"]})
    settings = load_settings({**own, "models": ["local:mine", "openai:theirs"]})
    assert changed(settings, {"models": ["openai:theirs"]}).models == ("openai:theirs",)


def test_a_search_with_no_model_cannot_turn_sequential():
    with pytest.raises(UserError, match="needs a model"):
        changed(load_settings(), {"strategy": "sequential"})
