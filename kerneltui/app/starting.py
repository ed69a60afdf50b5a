"""A search as a form describes it: what there is to choose, what it would cost, and starting it."""

import ast
import asyncio
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from kerneltui.app import control
from kerneltui.app.create import create_session
from kerneltui.app.model.create import HUB, HubOptions, new_optimization, read_model
from kerneltui.app.problems import ProblemOptions, describe
from kerneltui.app.sessions import suite_root
from kerneltui.app.suite import Suite, enlist, is_problem, is_suite
from kerneltui.device.select import ALL_CARDS, count_cards
from kerneltui.engine.configuration import changed, load_settings
from kerneltui.llm.endpoint import HOSTED
from kerneltui.llm.specs import MAILBOX, NONE
from kerneltui.problem.definitions.schema import DEFINITION_FILE
from kerneltui.problem.source import parse_python
from kerneltui.records.choices import Task
from kerneltui.records.commands import RunRounds
from kerneltui.records.errors import UserError
from kerneltui.records.problem import ProblemInfo, ProblemSource
from kerneltui.records.settings import Settings

Scope = Literal["kernel", "model", "training"]
NO_GPU = "no GPU is here: new kernels wait for one"
_MOST_LOOKED_AT = 200  # files of a folder


@dataclass(frozen=True)
class Subject:
    """What is to be made faster."""

    name: str  # as `run` or `optimize` takes it
    scope: Scope = "kernel"
    sizes: Mapping[str, str] = field(default_factory=dict)  # those that differ from the file's
    eval_mode: bool = False
    task: str = "decode"  # of a transformers model
    random_weights: bool = False

    @property
    def is_hub(self) -> bool:
        return self.name.startswith(HUB)

    @property
    def is_suite(self) -> bool:
        return bool(self.name) and is_suite(self.name)

    def read(self) -> ProblemSource:
        """Runs nothing."""
        ranges = self._read(ProblemOptions()).dynamic if self.sizes else None
        return self._read(self.options({r.name: str(r) for r in ranges.ranges} if ranges else {}))

    def suite(self) -> Suite:
        return Suite(Path(self.name), suite_root(Path(self.name)), self.options({}).read)

    def constants(self) -> dict[str, str]:
        """The file's own sizes, ranges and types, which `sizes` can change."""
        source, found = self._read(ProblemOptions()), {}
        for statement in parse_python(source.text, source.main).body:
            match statement:
                case ast.Assign(targets=[ast.Name(id=name)], value=value):
                    text = ast.unparse(value)
                    if re.fullmatch(r"[\d *]+|torch\.b?float\d+", text):
                        found[name] = text.replace(" ", "")
        ranges = source.dynamic.ranges if source.dynamic else ()
        return found | {each.name: f"{each.low}..{each.high}" for each in ranges}

    def has_own_call(self) -> bool:
        """A file with a `run` is meant as a whole model."""
        source = self._read(ProblemOptions())
        body = parse_python(source.text, source.main).body
        return any(isinstance(each, ast.FunctionDef) and each.name == "run" for each in body)

    def options(self, own_ranges: Mapping[str, str]) -> ProblemOptions:
        fixed = {name: size for name, size in self.sizes.items() if ".." not in size}
        ranges = [f"{name}={size}" for name, size in self.sizes.items() if name not in fixed]
        if ranges:  # they take the place of all the file's own
            ranges += [text for name, text in own_ranges.items() if name not in self.sizes]
        return ProblemOptions(fixed, self.eval_mode, dynamic=ranges)

    def _read(self, options: ProblemOptions) -> ProblemSource:
        if not self.is_hub:
            return options.read(self.name)
        hub = HubOptions(Task(self.task), random_weights=self.random_weights)
        return read_model(self.name, options, hub)


class Traced(NamedTuple):
    """A problem with its shapes."""

    source: ProblemSource
    info: ProblemInfo


def trace(source: ProblemSource) -> Traced:
    """Runs the file in a worker, and allocates nothing. It takes seconds."""
    return Traced(source, asyncio.run(describe(source)))


def settings_with(changes: Mapping[str, Any], present: Settings | None = None) -> Settings:
    """Those of a new search, or what `present` would become."""
    return changed(present, changes) if present else load_settings(changes)


def begin(
    subject: Subject, changes: Mapping[str, Any], traced: Traced | None, unattended: bool
) -> Path:
    """Makes the session, and starts its engine. `traced` is used if the file is still the same."""
    if subject.is_suite:
        source = Path(subject.name)
        folder = enlist(source, suite_root(source), subject.options({}), changes).root
    elif subject.scope == "kernel":
        problem = subject.read()
        info = traced.info if traced and traced.source == problem else None
        folder = create_session(problem, load_settings(changes), info=info)
    else:
        train = subject.task == "train" if subject.is_hub else subject.scope == "training"
        folder = new_optimization(subject.read(), changes, None, train)
    if unattended and not subject.is_suite:
        control.send(folder, RunRounds(), wake=False)
    control.start(folder)
    return folder


def problems_in(folder: Path) -> list[Path]:
    """The problem files that lie in it directly. None is run."""
    found = []
    for path in sorted(folder.glob("*.py"))[:_MOST_LOOKED_AT]:
        with suppress(UserError, OSError):
            if b"get_inputs" in (path.read_bytes() if path.is_file() else b"") and is_problem(path):
                found.append(path)
    return found


def holds_problems(folder: Path) -> bool:
    """It looks no deeper than a benchmark's folders, since this could be anyone's home."""
    with suppress(OSError, ValueError):
        return bool(problems_in(folder) or any(folder.glob(f"*/{DEFINITION_FILE}")))
    return False


def model_choices() -> dict[str, str]:
    """Each spec with a remark. Those that have their key come first."""
    hosted = {f"{name}:{it.model}": it for name, it in HOSTED.items()}
    return {
        **{spec: f"{key} is set" for spec, it in hosted.items() if (key := it.key_variable())},
        MAILBOX: "no key: you pass the prompts to any model",
        NONE: "no key: only tune the kernels of the bank",
        **{s: f"needs {it.key_variables[-1]}" for s, it in hosted.items() if not it.key_variable()},
    }


def device_choices() -> dict[str, str]:
    """Each device with a remark. It asks the driver, which can take a second."""
    count = count_cards()
    choices = {"auto": "the first GPU" if count else NO_GPU}
    if count > 1:
        choices |= {f"cuda:{index}": f"GPU {index}" for index in range(count)}
        choices[ALL_CARDS] = f"a judge on each of the {count} GPUs"
    return choices | {"cpu": "the emulator: model-written kernels run as host code"}
