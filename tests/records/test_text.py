import pytest

from kerneltui.present.figures import format_percent, format_time
from kerneltui.records.base import digest
from kerneltui.records.search import Usage
from kerneltui.records.text import first_line, last_line, printable, redact, without_secrets


def test_keys_are_hidden_and_withheld_but_other_variables_are_not(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-0123456789")
    monkeypatch.setenv("KERNELTUI_BUDGET_TOKENS", "100000000")
    assert redact("sk-0123456789 of 100000000") == "[hidden] of 100000000"
    assert without_secrets({"HF_TOKEN": "a", "KEYBOARD": "b"}) == {"KEYBOARD": "b"}


def test_outside_text_cannot_drive_a_terminal():
    assert printable("a\x1b[2Jb\x1b]52;c;x\x07c\r\n\td\x9b\u202e") == "abc\n\td\ufffd\ufffd"


@pytest.mark.parametrize(
    ("time_us", "text"),
    [
        (None, "–"),
        (0.006, "<0.1 µs"),
        (3.14, "3.1 µs"),
        (1425, "1425 µs"),
        (25_000, "25.0 ms"),
        (2e6, "2.00 s"),
    ],
)
def test_times_read_well(time_us, text):
    assert format_time(time_us) == text


def test_a_small_percentage_keeps_a_digit():
    assert (format_percent(1.846), format_percent(0.004)) == ("185%", "0.4%")


def test_one_line_of_an_error_or_a_log_is_never_blank_or_endless():
    assert first_line(ValueError("\n no card \r\nat line 3")) == "no card"
    assert last_line("Traceback\n  MemoryError\n\n") == "MemoryError"
    assert first_line("abcdef", 4) == last_line("abcdef", 4) == "abc…"


def test_a_digest_knows_where_its_parts_end():
    assert digest("ab", "c") != digest("a", "bc")


def test_an_unknown_price_is_never_summed_as_zero():
    total = Usage(input_tokens=1, usd=0.5) + Usage(output_tokens=2, usd=None)
    assert (total.tokens, total.usd) == (3, None)
