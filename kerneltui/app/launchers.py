"""Finding the function that launches a user's kernel, and calling it from a `ModelNew`."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from kerneltui.problem.source import parse_python
from kerneltui.records.graph import literal
from kerneltui.records.problem import ProblemInfo, PythonSource

_BUILDERS = ("load_inline", "RawKernel", "RawModule")
_NO_LAUNCHER = re.compile(r"test|bench|main|backward|bwd|verify|profile|check", re.I)
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.S)
_TORCH_FUNCTION = re.compile(
    r"\b(Tensor|void)\b\s*>?\s*(\w+)\s*\(([^(){};]*Tensor[^(){};]*)\)\s*\{"
)
_RESULT_NAMES = ("out", "output", "result", "o", "y", "c")


@dataclass(frozen=True)
class Launcher:
    """A function that takes torch's tensors and launches a kernel."""

    name: str  # as the file's last line could call it
    parameters: tuple[str, ...]
    required: int  # how many of them have no default
    returns: bool
    calls: frozenset[str]


class Survey:
    """The GPU code in some Python files. Nothing is run."""

    def __init__(self, source: PythonSource) -> None:
        trees = {name: parse_python(text, name) for name, text in source.files.items()}
        self._trees = trees.values()
        self._main = dict(_definitions(trees[source.main].body))
        defined = [pair for tree in self._trees for pair in _definitions(tree.body)]
        self._kernels = {name for name, node in defined if _is_kernel(node)}
        self.has_code = "__global__" in "".join(source.files.values()) or any(
            _is_jitted(node) or _quotes_triton(node) for _, node in defined
        )
        self._reaching = set(self._kernels)
        uses = [(name, _names_in(node)) for name, node in defined]
        while more := {name for name, used in uses if used & self._reaching} - self._reaching:
            self._reaching |= more

    @property
    def roots(self) -> list[str]:
        """The main file's kernels, and its functions and classes that lead to one."""
        return [
            name
            for name, node in self._main.items()
            if name in self._kernels
            or (
                name in self._reaching
                and isinstance(node, ast.FunctionDef | ast.ClassDef)
                and not _NO_LAUNCHER.search(name)
            )
        ]

    def defines(self, name: str) -> bool:
        return name in self._main

    def launches(self, name: str) -> bool:
        return name in self._main and name in self._reaching

    def launchers(self) -> list[Launcher]:
        """Those in Python or, if there are none, those that `load_inline` binds."""
        found = [*filter(None, (self._launcher(name) for name in self.roots))]
        modules = [name for name in self.roots if "load_inline" in _names_in(self._main[name])]
        if found or len(modules) != 1:
            return found
        nodes = (node for tree in self._trees for node in ast.walk(tree))
        strings = [n.value for n in nodes if isinstance(n, ast.Constant) and type(n.value) is str]
        bound = torch_functions("\n".join(strings))
        return [replace(each, name=f"{modules[0]}.{each.name}") for each in bound]

    def _launcher(self, name: str) -> Launcher | None:
        node, skipped = self._main[name], 0
        calls = frozenset(_names_in(node) - {name})
        if isinstance(node, ast.ClassDef) and "Function" in " ".join(map(ast.unparse, node.bases)):
            node = dict(_definitions(node.body)).get("forward", node)
            name, skipped = f"{name}.apply", 1
        if not isinstance(node, ast.FunctionDef) or _is_jitted(node):
            return None
        parameters = tuple(each.arg for each in (*node.args.posonlyargs, *node.args.args))[skipped:]
        returns = any(isinstance(each, ast.Return) and each.value for each in ast.walk(node))
        return Launcher(name, parameters, len(parameters) - len(node.args.defaults), returns, calls)


def torch_functions(cuda: str) -> list[Launcher]:
    """The C++ functions that take torch's tensors. A binding has no defaults."""
    code, launchers = _COMMENT.sub("", cuda), []
    for found in _TORCH_FUNCTION.finditer(code):
        result, name, listed = found.groups()
        declared = (part.partition("=")[0] for part in re.sub(r"<[^<>]*>", "", listed).split(","))
        names = tuple(words[-1] for part in declared if (words := re.findall(r"\w+", part)))
        calls = frozenset(re.findall(r"\w+", code[found.end() :].partition("\n}")[0])) - {name}
        if not _NO_LAUNCHER.search(name):
            launchers.append(Launcher(name, names, len(names), result != "void", calls))
    return launchers


def fitting(launchers: Sequence[Launcher], info: ProblemInfo) -> list[Launcher]:
    """Those that take the problem's tensors, and that no other of them calls."""
    fits = [launcher for launcher in launchers if _arguments(launcher, info) is not None]
    called = {name for launcher in fits for name in launcher.calls}
    return [launcher for launcher in fits if launcher.name.removesuffix(".apply") not in called]


def model_calling(function: str, launcher: Launcher, info: ProblemInfo) -> str:
    """The judge fills its tensors with the problem's weights, which it matches by order."""
    lines = ["import torch", "from torch.utils._pytree import tree_leaves", "", ""]
    lines += ["class ModelNew(torch.nn.Module):", "    def __init__(self, *arguments):"]
    lines.append("        super().__init__()")
    for place, tensor in enumerate(info.parameters):
        filled = f"torch.full({list(tensor.shape)}, 37, dtype=torch.{tensor.dtype})"
        lines.append(f'        self.register_buffer("weight{place}", {filled})')
    lines += ["", "    def forward(self, *given, **named):"]
    lines.append("        inputs_ = [t for t in tree_leaves((given, named)) if torch.is_tensor(t)]")
    arguments = _arguments(launcher, info) or {}
    listed = (
        arguments[name] if place < launcher.required else f"{name}={arguments[name]}"
        for place, name in enumerate(launcher.parameters)
        if name in arguments
    )
    call = f"{function}({', '.join(listed)})"
    if "out_" in arguments.values():
        lines += [f"        out_ = {_empty_result(info)}", f"        {call}"]
        call = "out_"
    return "\n".join(["", "", *lines, f"        return {call}", ""])


def _arguments(launcher: Launcher, info: ProblemInfo) -> dict[str, str] | None:
    """Parameters get the tensors and numbers of their own names, and then the other tensors."""
    tensors = [(t.name, f"inputs_[{place}]") for place, t in enumerate(info.inputs)]
    tensors += [(t.name, f"self.weight{place}") for place, t in enumerate(info.parameters)]
    numbers: dict[str, str] = {}
    for name, value in info.scalars.items():
        key, is_item, _ = _last_word(name).partition("[")
        item = f"float('{value}')" if isinstance(value, float) else literal(value)
        numbers[key] = f"({numbers.get(key, '()')[1:-1]}{item},)" if is_item else item
    given = {}
    if not launcher.returns and info.outputs:
        results = [name for name in launcher.parameters if name.lower() in _RESULT_NAMES]
        if not (results and _empty_result(info)):
            return None
        given[min(results, key=lambda name: _RESULT_NAMES.index(name.lower()))] = "out_"
    for parameter in [name for name in launcher.parameters if name not in given]:
        namesakes = [pair for pair in tensors if _last_word(pair[0]) == parameter.lower()]
        if len(namesakes) == 1:
            given[parameter] = namesakes[0][1]
            tensors.remove(namesakes[0])
        elif not namesakes and parameter.lower() in numbers:
            given[parameter] = numbers[parameter.lower()]
    others = [name for name in launcher.parameters if name not in given]
    given |= {name: pair[1] for name, pair in zip(others, tensors, strict=False)}
    is_complete = given.keys() >= set(launcher.parameters[: launcher.required])
    return given if is_complete and len(tensors) <= len(others) else None


def _empty_result(info: ProblemInfo) -> str:
    """For a launcher to fill. Nothing if there are several, or a length is not an input's."""
    lengths = {
        extent: f"inputs_[{place}].shape[{axis}]"
        for place, tensor in enumerate(info.inputs)
        for axis, extent in tensor.extents.items()
    }
    out, *more = info.outputs
    if more or not info.inputs or not lengths.keys() >= set(out.extents.values()):
        return ""
    shape = ", ".join(lengths.get(axis, axis) for axis in out.axes)
    return f"inputs_[0].new_empty([{shape}], dtype=torch.{out.dtype})"


def _last_word(name: str) -> str:
    return name.rpartition(".")[2].lower()


def _definitions(body: Sequence[ast.AST]) -> Iterator[tuple[str, ast.AST]]:
    for node in body:
        match node:
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                yield name, node
            case ast.Assign(targets=[ast.Name(id=name)]):
                yield name, node
            case ast.ImportFrom(names=aliases):
                yield from ((alias.asname or alias.name, alias) for alias in aliases)
            case ast.If() | ast.Try() if "__name__" not in _names_in(getattr(node, "test", None)):
                yield from _definitions(node.body)


def _names_in(node: ast.AST | None) -> set[str]:
    nodes = ast.walk(node) if node else ()
    named = (n for n in nodes if isinstance(n, ast.Name | ast.Attribute | ast.alias))
    return {getattr(n, "id", "") or getattr(n, "attr", "") or getattr(n, "name", "") for n in named}


def _is_jitted(node: ast.AST) -> bool:
    decorators = (_names_in(each) for each in getattr(node, "decorator_list", ()))
    return any("jit" in names and "torch" not in names for names in decorators)


def _is_kernel(node: ast.AST) -> bool:
    builds = not isinstance(node, ast.alias) and _names_in(node) & {*_BUILDERS}
    return bool(builds) or _is_jitted(node) or _quotes_triton(node)


def _quotes_triton(node: ast.AST) -> bool:
    """As the code that torch.compile writes does."""
    return isinstance(node, ast.Assign) and "@triton.jit" in ast.unparse(node)
