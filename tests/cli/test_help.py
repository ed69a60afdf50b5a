"""Help and usage errors, as a user reads them."""

import os
import re
import subprocess
import sys

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from kerneltui.cli.main import app

PARSER_TEXT = re.compile(r"<[\w\[\]| ]+>|[{}]|\[\[|\[(required|default)|x[<>]=|Value error|Input ")


def paths(command, path=()):
    yield path
    for name, each in getattr(command, "commands", {}).items():
        yield from paths(each, (*path, name))


def said(*arguments):
    return CliRunner().invoke(app, arguments, prog_name="kerneltui").output


def section(text, title):
    block = text.partition(f"\n{title}:\n")[2].partition("\n\n")[0]
    return re.findall(r"^  (\S+)", block, re.M)


def test_no_help_has_the_parsers_notation():
    for path in paths(get_command(app)):
        text = said(*path, "--help")
        assert text.startswith("Usage: kerneltui")
        assert not PARSER_TEXT.findall(text), path


def test_every_command_is_in_a_group():
    text = said("--help")
    assert "run" in section(text, "Start a search")
    assert section(text, "Commands") == []


def test_the_flags_of_run_are_grouped():
    text = said("run", "--help")
    assert "--budget-usd" in section(text, "When to stop")
    ungrouped = ["--session", "--headless", "--detach", "--review", "--json", "-h,"]
    assert section(text, "Options") == ungrouped


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("run a --rounds x", "'--rounds': it should be a whole number."),
        ("run a --budget-usd x", "'--budget-usd': it should be a number."),
        ("run a --precision x", "'--precision': 'x' is not one of 'fp32'"),
        ("idea more s --count 0", "'--count': it should be at least 1."),
        ("pin s 1.5", "it should be a whole number."),
    ],
)
def test_a_bad_value_is_refused_in_plain_words(arguments, expected):
    text = said(*arguments.split())
    assert expected in text
    assert not PARSER_TEXT.findall(text)


def test_signs_that_latin_1_lacks_become_ascii_of_the_same_width():
    code = "from kerneltui.cli.printing import *; fit_encoding(); print('╭─│★ – 2 µs é 核')"
    environment = {**os.environ, "PYTHONIOENCODING": "latin-1"}
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment)
    assert printed.decode("latin-1") == "+-|* - 2 µs é ??\n"
