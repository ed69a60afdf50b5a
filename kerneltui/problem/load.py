"""Running a user's Python file, with `--set` applied."""

import ast
import filecmp
import sys
import traceback
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from kerneltui.problem.constants import assigned, check_all_would_follow, constants
from kerneltui.problem.source import parse_python
from kerneltui.records.base import digest
from kerneltui.records.errors import UserError
from kerneltui.records.files import write_whole
from kerneltui.records.paths import cache_dir
from kerneltui.records.problem import ProblemSource, PythonSource

_OVERRIDE = "__kerneltui_override__"


def load_module(
    source: PythonSource, overrides: Mapping[str, str], symbols: Mapping[str, object] | None = None
) -> ModuleType:
    """`symbols` stand in for some of the overrides."""
    tree = parse_python(source.text, source.main)
    if unknown := [name for name in overrides if name not in constants(source)]:
        known = ", ".join(constants(source)) or "none"
        raise UserError(f"{source.main} has no constant {unknown[0]} to set. It has: {known}.")
    if isinstance(source, ProblemSource):
        check_all_would_follow(source, overrides)
    tree.body = list(_with_overrides(tree.body, overrides))
    folder = _folder(source)
    for name, text in source.files.items():
        if not (folder / name).resolve().is_relative_to(folder.resolve()):
            raise UserError(f"{source.main} comes with a file outside its folder: {name}.")
        # Triton and tracebacks need real files. A coding line would misdescribe UTF-8 text.
        write_whole(folder / name, _without_coding_line(text).encode())
    _forget_namesakes(source, folder)
    module = ModuleType(f"kerneltui_user_{folder.name}")
    module.__file__ = str(folder / source.main)
    vars(module)[_OVERRIDE] = lambda name: (
        symbols[name]
        if symbols and name in symbols
        else _override(name, overrides[name], vars(module))
    )
    sys.modules[module.__name__] = module
    sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]
    with blamed_on(source):
        exec(compile(tree, module.__file__, "exec", dont_inherit=True), vars(module))
    return module


def offer_to(solution: PythonSource, problem: PythonSource, loaded: ModuleType) -> None:
    """A solution that imports the problem's file must get it with `--set` applied."""
    if solution.files.get(problem.main) == problem.text:
        sys.modules[Path(problem.main).stem] = loaded


def forget_users_modules(spared: Collection[str]) -> None:
    """The next load runs them again, with all that they read. Installed packages stay loaded."""
    for name, module in list(sys.modules.items()):
        package, own = name.partition(".")[0], getattr(module, "__dict__", {})
        if package not in spared and package not in sys.stdlib_module_names:
            place = own.get("__file__") or own.get("__path__")
            if place and "-packages/" not in str(place):
                del sys.modules[name]


class OwnFailure(UserError):
    """Our code failed while the user's was running, so the user's file is not to blame."""


@contextmanager
def own_work() -> Iterator[None]:
    """Around what we do in the middle of the user's code, such as counting its operators."""
    try:
        yield
    except Exception as error:
        if is_out_of_memory(error) or isinstance(error, UserError) or "CUDA error" in str(error):
            raise
        place = traceback.extract_tb(error.__traceback__)[-1]
        raise OwnFailure(
            f"kerneltui failed while it followed the problem: {type(error).__name__}: {error}, in "
            f"{Path(place.filename).name}, line {place.lineno}. Your file is not at fault. Please "
            "report this."
        ) from error


@contextmanager
def blamed_on(source: PythonSource) -> Iterator[None]:
    """Turns what the user's code raises into one message with its line."""
    try:
        yield
    except UserError:
        raise
    except (Exception, SystemExit) as error:
        if is_out_of_memory(error):
            raise
        folder, place = _folder(source), source.main
        for frame in traceback.extract_tb(error.__traceback__):
            if Path(frame.filename).is_relative_to(folder):
                place = f"{Path(frame.filename).relative_to(folder)}, line {frame.lineno},"
        fix = "Mend the file"
        if isinstance(error, ModuleNotFoundError):
            fix = "Install it"
        elif is_unsupported(error):
            fix = "torch cannot do that on this device; without a GPU, fewer operators work"
        elif isinstance(source, ProblemSource) and source.overrides:
            fix += f", or the value that {', '.join(source.overrides)} is set to"
        cause = str(error).strip()[:1500].rstrip(".")
        raise UserError(f"{place} raised {type(error).__name__}: {cause}. {fix}.") from error


def is_unsupported(error: BaseException | None) -> bool:
    """torch has no kernel for an operator, as for many in float16 on the CPU."""
    signs = ("not implemented for", "Could not run 'aten::")
    return isinstance(error, RuntimeError) and any(sign in str(error) for sign in signs)


def is_out_of_memory(error: BaseException) -> bool:
    signs = ("out of memory", "can't allocate memory", "alloc_failed", "out_of_memory")
    return isinstance(error, MemoryError) or any(sign in str(error).lower() for sign in signs)


def _folder(source: PythonSource) -> Path:
    parts = [part for name_and_text in source.files.items() for part in name_and_text]
    return cache_dir().absolute() / "sources" / digest(*parts)


def _forget_namesakes(source: PythonSource, folder: Path) -> None:
    """A solution's `utils.py` need not be the problem's, which Python would hand it."""
    for name in source.files:
        parts = Path(name.removesuffix("/__init__.py")).with_suffix("").parts
        file = Path(getattr(sys.modules.get(".".join(parts)), "__file__", None) or "")
        is_anothers = file.is_relative_to(folder.parent) and not file.is_relative_to(folder)
        if is_anothers and not (file.exists() and filecmp.cmp(file, folder / name, shallow=False)):
            for loaded in [each for each in sys.modules if each.partition(".")[0] == parts[0]]:
                del sys.modules[loaded]


def _without_coding_line(text: str) -> str:
    lines = text.split("\n")
    opening = ["#" if line.lstrip().startswith("#") else line for line in lines[:2]]
    return "\n".join([*opening, *lines[2:]])


def _with_overrides(body: list[ast.stmt], overrides: Mapping[str, str]) -> Iterator[ast.stmt]:
    """Setting a constant right after each assignment lets those derived from it follow."""
    for statement in body:
        yield statement
        for name in set(assigned(statement)) & overrides.keys():
            yield ast.parse(f"{name} = {_OVERRIDE}({name!r})").body[0]


def _override(name: str, text: str, namespace: dict[str, object]) -> object:
    old = namespace.get(name)
    if isinstance(old, str) and text[0] not in "'\"":
        return text
    try:
        new = eval(text, dict(namespace))  # the user's own flag, such as dtype=torch.float16
    except Exception as error:
        raise UserError(f"--set {name}={text} is not a Python value: {error}.") from error
    return int(new) if type(old) is int and isinstance(new, float) and new.is_integer() else new
