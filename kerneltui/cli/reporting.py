"""The `report` and `dataset` commands."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from kerneltui.cli import completion
from kerneltui.records.choices import CodeShown, DatasetForm, ReportFormat
from kerneltui.records.errors import UserError
from kerneltui.records.files import unwritable, write_whole
from kerneltui.records.text import printable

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
        ReportFormat | None,
        typer.Option(help="Default: html for a FILE named so, or else markdown."),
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
    from kerneltui.app.reports import report_of

    _check_free(file, force)
    if format is None:
        is_html = file.suffix.lower() in (".html", ".htm")
        format = ReportFormat.HTML if is_html else ReportFormat.MARKDOWN
    text, shared = report_of(names, format, code)
    _deliver(text, file, f"Wrote the report to {file}. {shared}".rstrip())


def dataset(
    names: SessionsArgument,
    file: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="- is standard output.")
    ],
    form: Annotated[
        DatasetForm,
        typer.Option(
            help="Every kernel with its verdict, chat examples of verified improvements, or "
            "preference pairs from sibling branches."
        ),
    ] = DatasetForm.RAW,
    force: ForceOption = False,
) -> None:
    """Write searches as training data, in JSON Lines."""
    from kerneltui.app.reports import dataset_of

    _check_free(file, force)
    written, shared = dataset_of(names, form)
    counts = f"Rows: {written.rows:,}. Duplicates left out: {written.duplicates:,}."
    _deliver(written.text, file, f"Wrote the {form} form to {file}. {counts} {shared}".rstrip())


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
