"""Reading a problem's files into a record that can run anywhere. Nothing here runs them."""

import ast
import warnings
from collections.abc import Iterator, Sequence
from importlib.util import decode_source
from pathlib import Path

from kerneltui.problem.definitions.schema import DEFINITION_FILE
from kerneltui.problem.definitions.writing import problem_files
from kerneltui.problem.dynamic import Listed, read_dynamic
from kerneltui.records.errors import UserError
from kerneltui.records.files import decode, read_bytes
from kerneltui.records.paths import bundled_calls, bundled_kernels
from kerneltui.records.problem import ProblemSource, PythonSource

_PROBLEM_FILE = "problem.py"
_OWN_FILES = (_PROBLEM_FILE, DEFINITION_FILE)  # that make their folder a problem


def bundled_names() -> list[str]:
    return sorted(path.parent.name for path in bundled_kernels().glob(f"*/{_PROBLEM_FILE}"))


def read_problem(
    name_or_path: str,
    overrides: Sequence[str] = (),
    eval_mode: bool = False,
    dynamic: str | Sequence[str] | None = None,
    sizes: str | Sequence[Listed] | None = None,
    ignore_nan: bool = False,
    bound: str | Sequence[str] | None = None,
) -> ProblemSource:
    """`dynamic`, `sizes` and `bound` are as on the command line, or lists of what repeats."""
    path = _locate(name_or_path)
    fixed = dict(map(split_assignment, overrides))
    source = problem_files(path, fixed) if path.suffix == ".json" else read_python(path)
    tree = parse_python(source.text, source.main)
    is_named_by_its_folder = path.name in _OWN_FILES or name_or_path == path.parent.name
    return ProblemSource(
        main=source.main,
        files=source.files,
        name=path.resolve().parent.name if is_named_by_its_folder else path.stem,
        overrides=fixed,
        eval_mode=eval_mode,
        ignore_nan=ignore_nan,
        dynamic=read_dynamic(tree, source.main, fixed, dynamic, sizes, bound),
    )


def own_file(folder: Path) -> Path | None:
    """The file that makes this folder one problem."""
    return next(filter(Path.is_file, (folder / name for name in _OWN_FILES)), None)


def split_assignment(text: str) -> tuple[str, str]:
    name, _, value = (part.strip() for part in text.partition("="))
    if not name.isidentifier() or not value:
        raise UserError(f"{text!r} is not NAME=VALUE. Write it like rows=128.")
    return name, value


def read_python(path: Path) -> PythonSource:
    """The file, and the files beside or below it that it imports, however indirectly."""
    files: dict[str, str] = {}
    waiting = [path]
    while waiting:
        file = waiting.pop()
        name = file.relative_to(path.parent).as_posix()
        if name not in files:
            files[name] = read_text(file)
            waiting += _local_imports(parse_python(files[name], str(file)), file, path.parent)
    return PythonSource(main=path.name, files=files)


def parse_python(text: str, name: str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text, name)
    except (SyntaxError, ValueError, RecursionError) as error:
        place = f", line {error.lineno}" if isinstance(error, SyntaxError) and error.lineno else ""
        cause = error.msg if isinstance(error, SyntaxError) else error
        raise UserError(f"{name}{place} is not valid Python: {cause}.") from error


def _locate(name_or_path: str) -> Path:
    path = Path(name_or_path).expanduser()
    if path.suffix == ".cu":
        raise UserError(f"{path} is a kernel. Name the problem's Python file first.")
    if path.is_file():
        return path
    if name_or_path in bundled_names():
        return bundled_kernels() / name_or_path / _PROBLEM_FILE
    if file := bundled_calls().get(name_or_path) or own_file(path):
        return file
    own = " and no ".join(_OWN_FILES)
    what = f"{path} is a folder with no {own}" if path.is_dir() else f"No file {path}"
    raise UserError(f"{what}. Give a Python file, or one of: {', '.join(bundled_names())}.")


def read_text(path: Path) -> str:
    data = read_bytes(path)
    try:
        return decode_source(data)  # as Python reads it, with any coding line
    except (SyntaxError, UnicodeError):
        return decode(data, path)


def _local_imports(tree: ast.Module, file: Path, root: Path) -> Iterator[Path]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from _files_along(root, alias.name.split("."))
        elif isinstance(node, ast.ImportFrom) and node.level <= len(file.relative_to(root).parts):
            base = file.parents[node.level - 1] if node.level else root
            package = node.module.split(".") if node.module else []
            for alias in node.names:
                yield from _files_along(base, [*package, alias.name])


def _files_along(folder: Path, parts: list[str]) -> Iterator[Path]:
    for part in parts:
        yield from filter(Path.is_file, (folder / f"{part}.py", folder / part / "__init__.py"))
        folder /= part
