"""The text of a problem: `Model`, all that it needs, and `get_inputs`."""

import functools
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import FunctionType
from typing import Any

from torch import Tensor, nn

from kerneltui.capturing.classes import class_text
from kerneltui.capturing.document import Document, identifier, indented, listed, spelled_path
from kerneltui.capturing.functions import Owner, copy_function
from kerneltui.capturing.inputs import get_inputs
from kerneltui.capturing.marks import Example
from kerneltui.capturing.members import members_of
from kerneltui.capturing.origins import NoSource
from kerneltui.capturing.sizes import Sizes
from kerneltui.capturing.subject import Subject
from kerneltui.capturing.tables import Tables
from kerneltui.capturing.tracing import traced
from kerneltui.capturing.values import Values
from kerneltui.capturing.wrappers import modes_of
from kerneltui.records.problem import ProblemSource

_ORIGINAL = "original_forward"


@dataclass(frozen=True)
class Draft:
    """A problem's text before it has been verified."""

    source: ProblemSource
    holder: nn.Module  # its state_dict is what Model loads
    left_out: dict[str, str]
    met: list[Any]


def write_problem(
    subject: Subject,
    path: Path,
    summary: str,
    sizes: Sizes,
    examples: Mapping[str, Example],
    state: Collection[int],
    keeps_all: bool,
) -> Draft:
    """Copied code can mention more attributes, which can bring more code: repeat until it ends."""
    mentioned = {subject.method}
    while True:
        document = Document(mentioned, keeps_all)
        declared = sizes.declared(document)
        tables = Tables(document, sizes, f"{identifier(path.stem)}_tables", state)
        values = Values(document, sizes, tables, subject.redirects)
        model, holder = _model(subject, values)
        inputs = get_inputs(subject, values, examples)
        if document.mentioned == mentioned:
            break
        mentioned = document.mentioned
    text = document.text(
        summary, declared, [model, inputs, "def get_init_inputs():\n    return []"]
    )
    files = {path.name: text, **tables.files(path.name)}
    source = ProblemSource(name=path.stem, main=path.name, files=files)
    return Draft(source, holder, document.left_out, values.met)


def _model(subject: Subject, values: Values) -> tuple[str, nn.Module]:
    classes, adopted = values.classes, dict[str, Any]()
    own_name = _ORIGINAL if subject.needs_adapter else "forward"
    if (holder := subject.module) is not None:
        classes.root = type(holder)
        classes.in_model = {type(module) for module in holder.modules() if module is not holder}
        members = members_of(
            values, holder, own_name, subject.inputs if subject.method == "forward" else None
        )
        methods, adopted = members.texts, members.adopted
        called = f"self.{subject.method}"
        if subject.method == "forward":
            is_copied = any(f"def {_ORIGINAL}(" in text for text in methods)
            called = f"self.{_ORIGINAL}" if is_copied else "super().forward"
        if subject.needs_adapter:
            methods.append(_adapter(subject, called, []))
    else:
        outer: dict[str, Any] = {}
        if subject.function:
            text = _as_method(subject.function, subject.inputs, own_name, values, outer)
            methods = [modes_of(subject.target) + text]
            if subject.needs_adapter:
                methods.append(_adapter(subject, f"self.{_ORIGINAL}", []))
        else:
            methods = [_calling(subject, values, outer)]
        holder = _holding(outer)
        subject.check_module(holder)
        classes.in_model = {type(module) for module in holder.modules()}
    arguments, lines = classes.construction(holder, adopted)
    kind = type(holder)
    constructor = classes.constructor(kind, arguments, [*lines, *_ties(holder), *_modes(holder)])
    return class_text("Model", classes.base(kind), kind, [constructor, *methods]), holder


def _as_method(
    function: FunctionType,
    given: Mapping[str, Any],
    name: str,
    values: Values,
    outer: dict[str, Any],
) -> str:
    try:
        return copy_function(values, function, name, Owner(adds_self=True, adopted=outer))
    except NoSource as cause:
        method, needed = traced(function, None, given, cause)
        outer |= needed
        return copy_function(values, method, name)


def _holding(outer: Mapping[str, Any]) -> nn.Module:
    """What a function reads from outside, under the names that it has there."""
    holder = nn.Module()
    for name, value in outer.items():
        if isinstance(value, nn.Module | nn.Parameter):
            setattr(holder, name, value)
        else:  # a constant that tracing found has no name that the user could load it by
            holder.register_buffer(name, value, persistent=not name.startswith("_tensor_constant"))
    holder.training = all(child.training for child in holder.children())
    return holder


def _calling(subject: Subject, values: Values, outer: dict[str, Any]) -> str:
    """A `forward` for one of torch's functions, a partial or a callable object."""
    target = subject.target
    if not isinstance(target, functools.partial):
        return _adapter(subject, values.written(target, "function"), [])

    def fixed(name: str, value: Any) -> str:
        if not isinstance(value, Tensor | nn.Module):
            return values.written(value, name)
        outer[name] = value
        return f"self.{name}"

    function = fixed("function", target.func)
    first = [fixed(f"argument{number}", value) for number, value in enumerate(target.args)]
    keywords = {k: v for k, v in target.keywords.items() if k not in subject.kwargs}
    return _adapter(subject, function, first, [f"{k}={fixed(k, v)}" for k, v in keywords.items()])


def _adapter(subject: Subject, called: str, first: list[str], last: list[str] | None = None) -> str:
    """`get_inputs()` is a list, so `forward` must take everything by position."""
    passed = [f"{subject.keywords[n]}={n}" if n in subject.keywords else n for n in subject.inputs]
    call = listed(f"return {called}(", [*first, *passed, *(last or ())], ")")
    for name, tensor in subject.tensors.items():
        if dtype := subject.autocast.get(tensor.device.type):
            call = f"with torch.autocast({name}.device.type, dtype={dtype}):\n{indented(call)}"
            break
    return f"{listed('def forward(', ['self', *subject.inputs], '):')}\n{indented(call)}"


def _ties(root: nn.Module) -> Iterator[str]:
    first: dict[int, str] = {}
    tied: list[str] = []
    modules = [(p, m) for p, m in root.named_modules(remove_duplicate=False) if m.state_dict()]
    for path, thing in (
        *modules,
        *root.named_parameters(remove_duplicate=False),
        *root.named_buffers(remove_duplicate=False),
    ):
        if not path.startswith(tuple(tied)) and first.setdefault(id(thing), path) != path:
            tied.append(f"{path}.")
            yield f"{spelled_path(path)} = {spelled_path(first[id(thing)])}"


def _modes(root: nn.Module) -> Iterator[str]:
    modes = {"": True}  # a module is built for training
    for path, module in root.named_modules():
        if module.training != modes[path.rpartition(".")[0]]:
            yield f"{spelled_path(path)}.{'train' if module.training else 'eval'}()"
        modes[path] = module.training
