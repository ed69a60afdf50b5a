"""A definition and its workloads, as FlashInfer-Trace and SOL-ExecBench store them."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
    model_validator,
)

from kerneltui.records.errors import UserError
from kerneltui.records.files import decode, read_bytes
from kerneltui.records.problem import Scalar
from kerneltui.records.text import plain_rule

DEFINITION_FILE = "definition.json"
_WORKLOAD_FILE = "workload.jsonl"

# Names are written into Python, so they can be nothing else.
Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$", max_length=100)]
Length = Annotated[int, Field(ge=0, lt=10**12)]
Text = Annotated[str, BeforeValidator(lambda text: text or "")]


class _Entry(BaseModel):
    """Fields that do not bear on the problem, such as tags and tolerances, are passed over."""

    model_config = ConfigDict(frozen=True, defer_build=True, coerce_numbers_to_str=True)


class ConstantAxis(_Entry):
    """The same in every workload."""

    type: Literal["const"]
    value: Length


class VariableAxis(_Entry):
    """Each workload gives it."""

    type: Literal["var"]


class DerivedAxis(_Entry):
    """Arithmetic on other axes."""

    type: Literal["expr"]
    expression: str


class Operand(_Entry):
    """An input or an output. With no shape, it is a Python number."""

    shape: list[str] | None
    dtype: Name
    description: Text = ""


class Definition(_Entry):
    """An operator: its axes, its operands, and the Python of its reference."""

    name: Text = ""
    description: Text = ""
    axes: dict[
        Name, Annotated[ConstantAxis | VariableAxis | DerivedAxis, Field(discriminator="type")]
    ]
    inputs: dict[Name, Operand]
    outputs: dict[Name, Operand] = Field(min_length=1)
    constraints: Annotated[list[str], BeforeValidator(lambda texts: texts or [])] = []
    reference: str
    custom_inputs_entrypoint: Annotated[Name | None, BeforeValidator(lambda n: n or None)] = None


class Drawn(_Entry):
    """An input that is random, or made by the definition's own generator."""

    type: Literal["random", "custom"] = "random"


class Given(_Entry):
    """A number among the inputs."""

    type: Literal["scalar"]
    value: Scalar


class Stored(_Entry):
    """An input in a safetensors file."""

    type: Literal["safetensors"]
    path: str
    tensor_key: str


class Workload(_Entry):
    """One call of the operator."""

    axes: dict[Name, Length]
    inputs: dict[str, Annotated[Drawn | Given | Stored, Field(discriminator="type")]]
    is_traced: bool = False  # FlashInfer-Trace wraps it in a trace

    @model_validator(mode="before")
    @classmethod
    def _unwrapped(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and isinstance(fields.get("workload"), dict):
            return {**fields["workload"], "is_traced": True}
        return fields

    def source(self, name: str) -> Drawn | Given | Stored:
        return self.inputs.get(name, Drawn())


Entry = TypeVar("Entry", bound=_Entry)


def is_definition(path: Path) -> bool:
    """By its place alone: in a problem's own folder, or in a data set's `definitions`."""
    return path.name == DEFINITION_FILE or (path.suffix == ".json" and bool(_data_set(path)))


def read_definition(path: Path) -> tuple[Definition, list[Workload]]:
    definition = _validated(Definition, decode(read_bytes(path), path), path, 1)
    file = _workload_file(path)
    lines = enumerate(decode(read_bytes(file), file).split("\n"), start=1)
    workloads = [_validated(Workload, line, file, row) for row, line in lines if line.strip()]
    if not workloads:
        raise UserError(f"{file} lists no workload, so there are no sizes to judge at.")
    # A generator may read an axis that only the workloads name.
    known = {*definition.axes, *definition.inputs}
    more = {name: VariableAxis(type="var") for name in workloads[0].axes if name not in known}
    return definition.model_copy(update={"axes": definition.axes | more}), workloads


def _data_set(path: Path) -> Path | None:
    """Definitions lie in its `definitions`, or there in a folder for each type of operator."""
    return next((f.parent for f in path.absolute().parents[:2] if f.name == "definitions"), None)


def _workload_file(path: Path) -> Path:
    places = [path.with_name(_WORKLOAD_FILE)]
    if path.name != DEFINITION_FILE:
        places.insert(0, path.with_suffix(".jsonl"))
        if root := _data_set(path):
            inner = path.absolute().relative_to(root / "definitions")
            places.insert(0, root / "workloads" / inner.with_suffix(".jsonl"))
    if file := next(filter(Path.is_file, places), None):
        return file
    raise UserError(f"{path} has no workloads, which give its sizes: there is no {places[0]}.")


def _validated(kind: type[Entry], text: str, file: Path, row: int) -> Entry:
    try:
        return kind.model_validate(json.loads(text))
    except json.JSONDecodeError as error:
        place = f"{file}, line {row + error.lineno - 1}"
        raise UserError(f"{place} is not JSON: {error.msg.removesuffix(' at')}.") from None
    except ValidationError as error:
        fault = error.errors()[0]
        place = f"{file}, line {row}" if kind is Workload else str(file)
        field = ".".join(map(str, fault["loc"]))
        cause = f"{field!r}: {plain_rule(fault['msg'])}" if field else "it must be a JSON object"
        raise UserError(f"{place} is not a {kind.__name__.lower()}: {cause}.") from None
