"""Model-written text stays text, no code is run, and no file is lost."""

import json
from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt

from kerneltui.records.errors import UserError
from kerneltui.records.problem import ProblemSource
from kerneltui.report.blocks import Paragraph, Section, table
from kerneltui.report.markdown import as_markdown
from tests.report import searches
from tests.report.searches import run, source
from tests.tui.sample import WRONG

MARKUP = [
    '"><script>alert(1)</script><img src=x onerror=alert(1)>',
    "</title></style></pre></svg> <!-- &lt; &#60;",
    "![a](image.png) [b](page) [c]: page",
    "*a* **b** _c_ __d__ ~~e~~ `f` $g$ a|b a\\|b snake_case \\",
    "# heading #",
    "- item",
    "+ item",
    "1. item",
    "2) item",
    "> quote",
    "---",
    "===",
    "```",
    "~~~",
    "{{ 7 * 7 }}",
]
ADDRESSES = "`http://host.invalid/a_b` (www.host.invalid) a@host.invalid @name"
CONTROLS = "\x1b[31m\x1b]0;title\x07\x00\x08\u202e"
PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags |= {(tag, name) for name in ("", *dict(attributes))}

    def handle_data(self, data):
        self.text += data


def written_with(search, text):
    seed = search.branch(search.idea(), 500)
    idea = search.idea(seed, title=text, hypothesis=text, author=text)
    search.branch(idea, 400, code=source(text), model=text)
    search.branch(idea, WRONG.model_copy(update={"reason": text}))
    return search.finish()


@pytest.mark.parametrize("text", [*MARKUP, ADDRESSES])
def test_markdown_reads_back_as_the_same_text(text):
    markdown = as_markdown(Section(text, [Paragraph(text), *table([text], [[text]])]))
    inlines = [token.children for token in PARSER.parse(markdown) if token.type == "inline"]
    assert ["".join(part.content for part in parts) for parts in inlines] == [text] * 4
    assert {part.type for parts in inlines for part in parts} <= {"text", "code_inline"}
    # Sites link bare addresses too, which this parser does not.
    bare = [part.content for parts in inlines for part in parts if part.type == "text"]
    assert not any(mark in "".join(bare) for mark in ("://", "www.", "@"))


@pytest.mark.parametrize("format", ["markdown", "html"])
def test_hostile_text_adds_nothing_to_a_page(invent, format):
    def page(name, text):
        report = run(
            "report", written_with(invent(name), text), "--format", format, "--code", "all"
        )
        assert not set(report) & set("\x1b\x07\x00\x08\u202e")
        return Page(report if format == "html" else PARSER.render(report))

    hostile, plain = page("a", "\n".join([*MARKUP, CONTROLS])), page("b", "words")
    assert hostile.tags == plain.tags
    assert all(text in hostile.text for text in MARKUP)


def test_the_page_loads_nothing():
    page = run("report", "layernorm-mailbox", "--format", "html", "--code", "none")
    tags = Page(page).tags
    assert {pair for pair in tags if {"script", "link", "src", "href"} & {*pair}} == {("a", "href")}
    assert page.count("href=") == page.count('href="#')
    assert "url(" not in page and "@import" not in page


def test_a_key_that_a_session_holds_is_hidden(invent, monkeypatch):
    search = written_with(invent(), "made-up-key-123")
    monkeypatch.setenv("OPENAI_API_KEY", "made-up-key-123")
    for format in ("markdown", "html"):
        assert "made-up-key" not in run("report", search, "--format", format)


def test_a_session_is_neither_run_nor_changed(invent, monkeypatch, tmp_path):
    trap = f"Model = open({json.dumps(str(tmp_path / 'ran'))}, 'w')"
    problem = ProblemSource(name="trap", main="trap.py", files={"trap.py": trap})
    monkeypatch.setattr(searches, "read_problem", lambda name: problem)
    search = written_with(invent(), "words")
    before = {path: path.read_bytes() for path in search.folder.iterdir()}
    assert trap in run("report", search)
    assert searches.rows("raw", search)[0]["problem_source"] == trap
    assert not (tmp_path / "ran").exists()
    assert {path: path.read_bytes() for path in search.folder.iterdir()} == before


@pytest.mark.parametrize(("command", "start"), [("report", "<!doctype html>"), ("dataset", "{")])
def test_nothing_is_replaced_unasked(invent, tmp_path, command, start):
    search, file = written_with(invent(), "words"), tmp_path / "out.html"
    file.write_text("mine")
    (tmp_path / "link").symlink_to(file)
    with pytest.raises(UserError, match="--force"):
        run(command, search, "-o", file)
    for target in (tmp_path, tmp_path / "link", search.folder / "session.db", file / "under"):
        with pytest.raises(UserError):
            run(command, search, "-o", target, "--force")
    with pytest.raises(UserError, match="no session at"):
        run(command, search, tmp_path / "missing", "-o", file, "--force")
    assert file.read_text() == "mine"
    run(command, search, "-o", file, "--force")
    assert file.read_text().startswith(start)
