"""The `report` and `dataset` commands."""

import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kerneltui.cli import completion
from kerneltui.records.errors import UserError
from kerneltui.records.files import unwritable, write_whole
from kerneltui.records.text import printable
from kerneltui.report.choices import CodeShown, Format
from kerneltui.report.dataset.forms import Form

if TYPE_CHECKING:
    from kerneltui.store.session import Session

_STANDARD_OUTPUT = Path("-")

SessionsArgument = Annotated[
    list[str],
    typer.Argument(
        metavar="SESSION...",
        help="Each a session's path or name.",
        autocompletion=completion.sessions,
    ),
]
ForceOption = Annotated[bool, typer.Option("--force", help="Replace FILE if it exists.")]


def register(app: typer.Typer) -> None:
    for command in (report, dataset):
        app.command()(command)


def report(
    names: SessionsArgument,
    file: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="- is standard output.")
    ] = _STANDARD_OUTPUT,
    format: Annotated[
        Format | None, typer.Option(help="Default: html for a FILE named so, or else markdown.")
    ] = None,
    code: Annotated[
        CodeShown,
        typer.Option(
            help="The best kernel and the diffs that led to it, every kernel, or no code."
        ),
    ] = CodeShown.BEST,
    force: ForceOption = False,
) -> None:
    """Write up one search, or compare several, as Markdown or an HTML page."""
    from kerneltui.engine.catalog import current_status
    from kerneltui.problem.sharing.sources import sharing_notice
    from kerneltui.report.document import document
    from kerneltui.report.html import as_html
    from kerneltui.report.markdown import as_markdown
    from kerneltui.report.search import Search

    _check_free(file, force)
    is_html = format is Format.HTML if format else file.suffix.lower() in (".html", ".htm")
    with _opened(names) as sessions:
        searches = [
            Search(label, session, current_status(session))
            for label, session in zip(_labels(sessions), sessions, strict=True)
        ]
        text = (as_html if is_html else as_markdown)(document(searches, code))
        shared = (
            sharing_notice(*(s.origin.problem for s in sessions))
            if code is not CodeShown.NONE
            else ""
        )
    _deliver(text, file, f"Wrote the report to {file}. {shared}".rstrip())


def dataset(
    names: SessionsArgument,
    file: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="- is standard output.")
    ],
    form: Annotated[
        Form,
        typer.Option(
            help="Every kernel with its verdict, chat examples of verified improvements, or "
            "preference pairs from sibling branches."
        ),
    ] = Form.RAW,
    force: ForceOption = False,
) -> None:
    """Write searches as training data, in JSON Lines."""
    from kerneltui.problem.sharing.sources import sharing_notice
    from kerneltui.report.dataset import lines

    _check_free(file, force)
    with _opened(names) as sessions:
        written = lines.dataset(sessions, form)
        shared = sharing_notice(*(source for session in sessions for source in session.sources))
    counts = f"Rows: {written.rows:,}. Duplicates left out: {written.duplicates:,}."
    _deliver(written.text, file, f"Wrote the {form} form to {file}. {counts} {shared}".rstrip())


@contextmanager
def _opened(names: list[str]) -> Iterator[list["Session"]]:
    """A session that is named twice is opened once."""
    from kerneltui.engine.catalog import find_session
    from kerneltui.store.session import Session

    folders = {folder.resolve(): folder for folder in map(find_session, names)}
    with ExitStack() as stack:
        yield [stack.enter_context(Session(folder)) for folder in folders.values()]


def _labels(sessions: list["Session"]) -> list[str]:
    """The end of each path, and no more of it than tells the sessions apart."""
    paths = [session.folder.resolve().parts for session in sessions]
    endings = Counter(path[start:] for path in paths for start in range(len(path)))
    return [
        str(Path(*next(path[n:] for n in reversed(range(len(path))) if endings[path[n:]] == 1)))
        for path in paths
    ]


def _check_free(file: Path, force: bool) -> None:
    from kerneltui.store.folder import FILE_NAME

    if file == _STANDARD_OUTPUT:
        return
    if file.name == FILE_NAME:
        raise UserError(f"{FILE_NAME} is the name of a session's own file. Choose another name.")
    try:
        exists, is_plain = file.is_symlink() or file.exists(), file.is_file()
    except OSError as error:
        raise unwritable(file, error.strerror, "Choose another path.") from error
    if exists and (file.is_symlink() or not is_plain):
        raise UserError(f"{file} is not a plain file. Name a file, or - for standard output.")
    if exists and not force:
        raise UserError(f"{file} exists. Choose another name, or pass --force to replace it.")


def _deliver(text: str, file: Path, receipt: str) -> None:
    if file == _STANDARD_OUTPUT:
        sys.stdout.buffer.write(text.encode())  # UTF-8, as a file would be, whatever the locale
        sys.stdout.buffer.flush()
    else:
        write_whole(file, text, private=False)
        print(printable(receipt))
