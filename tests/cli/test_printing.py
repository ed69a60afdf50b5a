import sys

from kerneltui.cli.printing import print_table


def test_columns_line_up_and_only_the_last_is_folded(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "32")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    rows = [("核", None, "one two three four five six"), ("a\nb\x1b[2J", 12, "")]
    print_table(("name", "n", "note"), rows)
    assert capsys.readouterr().out.splitlines() == [
        "name  n   note",
        "核        one two three four",
        "          five six",
        "a b   12",
    ]
