import pytest

from kerneltui.judge.workers import worker_environment
from kerneltui.llm.endpoint import HOSTED, find_endpoint, server_key_variable
from kerneltui.llm.prices import Tokens, tariff_of
from kerneltui.llm.specs import check_spec, default_specs
from kerneltui.records.errors import UserError
from kerneltui.records.settings import Settings
from kerneltui.records.text import HIDDEN, redact


def test_the_default_is_every_provider_with_a_key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", " ")
    assert default_specs() == ("none",)
    monkeypatch.setenv("GEMINI_API_KEY", "second")
    assert default_specs() == ("gemini:gemini-4-hydrogen",)
    monkeypatch.setenv("OPENAI_API_KEY", "key")
    assert default_specs() == ("openai:gpt-6.2-sol", "gemini:gemini-4-hydrogen")
    for name in ("ANTHROPIC_API_KEY", "AZURE_OPENAI_API_KEY", "OPENROUTER_API_KEY"):
        monkeypatch.setenv(name, "key")
    assert default_specs()[2:] == ("anthropic:claude-sonnet-5-6",)
    assert all(tariff_of(spec, Settings()).is_known for spec in default_specs())


def test_googles_first_key_wins_and_is_never_printed(monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", "second")
    monkeypatch.setenv("GOOGLE_API_KEY", "first\n")
    endpoint = find_endpoint("gemini:x", Settings())
    assert endpoint.key == "first" and "first" not in repr(endpoint)


def test_a_local_name_may_hold_colons_and_slashes():
    assert (
        find_endpoint("local:org/coder:7b", Settings(base_url="http://[::1]:8080/v1")).model
        == "org/coder:7b"
    )


@pytest.mark.parametrize(
    ("spec", "base_url", "message"),
    [
        ("gpt-5", None, "not a model"),
        ("acme:x", None, "not a model"),
        ("mailbox:x", None, "not a model"),
        ("openai", None, "needs a model's name"),
        ("gemini: ", None, "needs a model's name"),
        ("openai:x", None, "set OPENAI_API_KEY"),
        ("gemini:x", None, "set GOOGLE_API_KEY or GEMINI_API_KEY"),
        ("anthropic:x", None, "set ANTHROPIC_API_KEY"),
        ("cmd:", None, "needs a command"),
        ("cmd:cat 'open", None, "No closing quotation"),
        ("cmd:./ask.sh", None, "whole path"),
        ("cmd:no-such-program -p", None, "no program no-such-program"),
        ("local:x", None, "--base-url"),
        ("local:x", "localhost:8080", "not an HTTP address"),
        ("local:x", "http://localhost:port", "not an HTTP address"),
        ("local:x", "http://[::1", "not an HTTP address"),
        ("local:x", "http://localhost/v1\n", "not an HTTP address"),
        ("local:x", "http://me:hunter2@localhost/v1", "KERNELTUI_LOCAL_API_KEY"),
        ("local:x", "http://localhost/v1?key=hunter2", "KERNELTUI_LOCAL_API_KEY"),
    ],
)
def test_a_bad_spec_names_the_fix(spec, base_url, message):
    with pytest.raises(UserError, match=message) as raised:
        check_spec(spec, Settings(base_url=base_url))
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("key", ["Bearer hunter2", "hunter2\nmore", "“hunter2”"])
def test_a_mangled_key_is_named_but_not_shown(monkeypatch, key):
    monkeypatch.setenv("OPENAI_API_KEY", key)
    with pytest.raises(UserError, match="OPENAI_API_KEY holds") as raised:
        check_spec("openai:x", Settings())
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("spec", "local_key", "paid", "known"),
    [
        ("none", "key", False, True),
        ("mailbox", "key", False, True),
        ("local:gpt-oss-120b", "", False, True),
        ("local:deepseek-r1", "key", True, False),
        ("local:claude-opus-4-5", "", True, True),
        ("local:anthropic/claude-opus-4-5", "key", True, True),
        ("local:claude-not-on-the-list", "", True, False),
        ("openai:gpt-5", "", True, True),
        ("azure:gpt-5", "", True, True),
        ("azure:our-deployment", "", True, False),
        ("openrouter:deepseek/deepseek-r1", "", True, True),
        ("openrouter:openai/gpt-6.2-sol", "", True, True),
        ("openrouter:deepseek/deepseek-r1:free", "", False, True),
        ("openrouter:openrouter/auto", "", True, False),
        ("cmd:claude-wrapper -p", "", True, False),
        ("openai:not-on-the-list", "", True, False),
    ],
)
def test_what_is_billed(monkeypatch, spec, local_key, paid, known):
    monkeypatch.setenv("KERNELTUI_LOCAL_API_KEY", local_key)
    tariff = tariff_of(spec, Settings(base_url="http://localhost/v1"))
    assert (tariff.is_paid, tariff.is_known) == (paid, known)


@pytest.mark.parametrize("ending", ["", "/", "/openai/v1", "/openai/v1/"])
def test_azures_address_is_taken_in_either_form(monkeypatch, ending):
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "key")
    with pytest.raises(UserError, match="set AZURE_OPENAI_ENDPOINT"):
        find_endpoint("azure:x", Settings())
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", f"https://mine.example{ending}")
    assert find_endpoint("azure:x", Settings()).url == "https://mine.example/openai/v1"


def test_no_worker_gets_a_key_and_no_text_keeps_one(monkeypatch):
    names = [name for service in HOSTED.values() for name in service.key_variables]
    for name in (*names, server_key_variable("mine"), "ANTHROPIC_CUSTOM_HEADERS"):
        monkeypatch.setenv(name, f"value-of-{name}")
        assert name not in worker_environment() and redact(f"value-of-{name}") == HIDDEN


def test_a_server_is_priced_by_its_address(monkeypatch):
    monkeypatch.setenv("KERNELTUI_LOCAL_API_KEY", "key")
    assert tariff_of("local:deepseek-chat", Settings(base_url="https://api.deepseek.com")).is_known


@pytest.mark.parametrize("name", ["local", "local:gpt-5"])
def test_a_stated_price_comes_before_the_list(name):
    tariff = tariff_of("local:gpt-5", Settings(prices={name: (3, 7)}))
    assert tariff.usage(Tokens(10**6, 2 * 10**6, cache_read=10**6)).usd == 17


def test_dollars():
    """gpt-5 is listed at $1.25 for input, $0.125 for cached input and $10 for output."""
    usage = tariff_of("openai:gpt-5", Settings()).usage(
        Tokens(input=100_000, output=10_000, cache_read=80_000)
    )
    assert usage.usd == pytest.approx(0.025 + 0.01 + 0.1)


def test_more_cached_tokens_than_input_is_still_priced():
    usage = tariff_of("openai:gpt-5", Settings()).usage(
        Tokens(input=8, output=0, cache_read=99, cache_write=99)
    )
    assert usage.usd == pytest.approx(1e-6)
