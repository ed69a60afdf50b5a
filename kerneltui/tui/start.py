"""The form that starts a search, of one problem, a folder of them or a whole model."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from rich.text import Text

from kerneltui.app.model.create import HUB
from kerneltui.app.problems import reusing_imports
from kerneltui.app.starting import Subject, Traced, begin, holds_problems, problems_in, trace
from kerneltui.llm.specs import NONE
from kerneltui.present.figures import format_bytes, format_count
from kerneltui.problem.sharing.sources import sharing_notice
from kerneltui.problem.source import bundled_names, split_assignment
from kerneltui.records.errors import UserError
from kerneltui.records.problem import ProblemInfo
from kerneltui.tui import keymap, safe
from kerneltui.tui.dialogs.chooser import FileChooser, ListEntry
from kerneltui.tui.dialogs.dialog import Field, Form
from kerneltui.tui.menu import Entry
from kerneltui.tui.pages.page import section
from kerneltui.tui.pages.reference import python_lines
from kerneltui.tui.settings import SettingsForm

_MOST_PARAMETERS = 3
_SCOPE_NAMES = {"kernel": "one kernel", "model": "a whole model", "training": "a training step"}
_SCOPES = {
    "kernel": "one kernel for all of forward",
    "model": "a whole model, region by region",
    "training": "a whole model, with its backward pass",
}
_TASKS = {"decode": "generate tokens", "prefill": "one forward pass", "train": "a training step"}
_PRECISIONS = {
    "default": "as exact as torch",
    "fp32": "no tensor cores for float32",
    "tf32": "products may round to TF32",
    "fp16": "products may round to float16",
    "bf16": "products may round to bfloat16",
    "paper": "KernelBench's loose tolerance",
}


class StartForm(SettingsForm):
    """Choosing a file traces it for its shapes. No session is made until the form is confirmed."""

    KEYS = keymap.START
    BINDINGS = keymap.bindings(KEYS, priority=True)
    HEADING = "New search: nothing starts or is spent until you confirm"
    CONFIRM = "Start the search"

    def __init__(self, name: str, *, is_model: bool) -> None:
        super().__init__(None)
        self._subject = Subject("", "model" if is_model else "kernel")
        self._first_name = name
        self._constants: dict[str, str] = {}
        self._source: list[Text] = []
        self._shapes: list[Text] = []
        self._traced: Traced | None = None
        self._unattended: bool | None = None
        self._is_starting = False
        self._imports = ExitStack()  # torch is loaded once for all the traces

    def on_mount(self) -> None:
        self._imports.enter_context(reusing_imports())
        if not (self._first_name and self.attempt(partial(self._take_name, self._first_name))):
            self._choose_subject()

    def on_unmount(self) -> None:
        self._imports.close()

    @property
    def _runs_unattended(self) -> bool:
        """Nobody would review each of many searches, unless they ask to."""
        return self._subject.scope != "kernel" if self._unattended is None else self._unattended

    def entries(self) -> dict[str, Entry]:
        subject = self._subject
        about = "A Python file with Model and get_inputs(), a folder of them, or hf:NAME."
        rows = self.row("problem", subject.name or "choose one…", self._choose_subject, about)
        if subject.is_hub:
            edit = partial(self.offer, "task", _TASKS, lambda task: self._revise(task=task))
            rows |= self.row("task", subject.task, edit, "The call that is to be made faster.")
            about = "With random weights, only the model's config is downloaded."
            rows |= self._switch("weights", "random_weights", ("pretrained", "random"), about)
        elif not subject.is_suite:
            edit = partial(self.offer, "search", _SCOPES, lambda scope: self._revise(scope=scope))
            about = "A model is recorded under torch.compile, and cut into regions to search."
            rows |= self.row("search", _SCOPE_NAMES[subject.scope], edit, about)
        sizes = " ".join(f"{n}={size}" for n, size in (self._constants | {**subject.sizes}).items())
        about = "The file's constants. With a range such as 1..64, one kernel serves all of it."
        rows |= self.row("sizes", sizes or "as in the file", partial(self._ask_sizes, sizes), about)
        if not subject.is_hub:
            about = "Dropout and batch norm differ between training and eval mode."
            rows |= self._switch("mode", "eval_mode", ("as it is built", "eval"), about)
        rows |= {"above model": Entry(Text()), **super().entries()}
        if not subject.is_suite:
            about = "With review, each round waits for you to read, edit and branch its ideas."
            value = "no: run unattended" if self._runs_unattended else "each round's ideas"
            rows |= self.row("review", value, self._toggle_review, about)
        return rows

    def precision(self) -> dict[str, Entry]:
        def take(name: str) -> None:
            self.change({"precision": None if name == "default" else name})

        edit = partial(self.offer, "precision", _PRECISIONS, take)
        about = "How exact a kernel must be. It cannot be changed later."
        return self.row("precision", self.settings.precision or "as exact as torch", edit, about)

    def summary(self) -> list[Text]:
        return [*super().summary(), *section("Shapes", self._shapes), *self._source]

    def _switch(self, name: str, field: str, words: Sequence[str], about: str) -> dict[str, Entry]:
        is_on = getattr(self._subject, field)
        return self.row(name, words[is_on], lambda: self._revise(**{field: not is_on}), about)

    def _toggle_review(self) -> None:
        self._unattended = not self._runs_unattended
        self.redraw()

    def _choose_subject(self) -> None:
        self.app.push_screen(_SubjectChooser(self._take_name))

    def _take_name(self, name: str) -> None:
        subject = Subject(name, self._subject.scope)
        if subject.is_suite:
            subject = replace(subject, scope="kernel")
        elif subject.is_hub or (subject.scope == "kernel" and subject.has_own_call()):
            subject = replace(subject, scope="model")
        self._take(subject)

    def _revise(self, **changes: Any) -> None:
        self._take(replace(self._subject, **changes))

    def _ask_sizes(self, sizes: str) -> None:
        def submit(values: dict[str, str]) -> None:
            texts = re.split(r"[\s,]+(?=\w+\s*=)", values["sizes"].strip())
            given = dict(map(split_assignment, filter(None, texts)))
            self._revise(
                sizes={n: size for n, size in given.items() if size != self._constants.get(n)}
            )

        about = "Each is NAME=VALUE for a constant of the file, or NAME=LOW..HIGH for a range."
        self.app.push_screen(Form("sizes", [Field("sizes", sizes)], submit, about, select=False))

    def _take(self, subject: Subject) -> None:
        """Raises UserError before anything is changed."""
        if subject.is_suite:
            members = subject.suite().members
            self._constants, self.searches, self._shapes = {}, len(members), []
            names = (safe.label(f"{each.name} {each.fault}") for each in members)
            self._source = section(format_count(len(members), "problem"), names)
        elif subject.name:
            source, self._constants = subject.read(), subject.constants()
            self.searches = 1 if subject.scope == "kernel" else None
            sharing = [
                safe.label(notice, "yellow") for notice in [sharing_notice(source)] if notice
            ]
            self._source = section(source.main, [*sharing, *python_lines(safe.clean(source.text))])
            self._shapes = [Text("Tracing it with torch…", "dim")]
            if subject.is_hub:  # tracing it would download it
                sizes = self._constants | {**subject.sizes}
                self._shapes = [safe.label(f"batch {sizes['batch']}, length {sizes['length']}")]
            else:
                self.in_background(partial(_traced, subject), partial(self._show_shapes, subject))
        self._subject, self.fault = subject, ""
        self.redraw()

    def _show_shapes(self, subject: Subject, traced: Traced | str) -> None:
        if subject is not self._subject:
            return
        if not isinstance(traced, str):
            self._traced, self._shapes = traced, _shape_lines(traced.info)
        elif subject.scope == "kernel":
            self._shapes = safe.lines(traced, "red")
        else:
            self._shapes = [Text("They are known once the model has been recorded.", "dim")]
        self.redraw()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return not (self._is_starting and action in ("choose", "confirm", "close"))

    def action_confirm(self) -> None:
        subject, changes = self._subject, self.changes
        if not subject.name:
            self._choose_subject()
            return

        def work() -> Path | UserError:
            try:
                return begin(subject, changes, self._traced, self._runs_unattended)
            except UserError as error:
                return error

        self._is_starting = True
        doing = "Preparing" if subject.scope == "kernel" else "Recording"
        self.set_title(f"{doing} {subject.name}… A large model takes minutes. ^c gives up.")
        self.in_background(work, self._started)

    def _started(self, folder: Path | UserError) -> None:
        self._is_starting = False
        if isinstance(folder, Path):
            self.shell.open(folder)
            return
        self.set_title(self.HEADING)
        self.fault = str(folder)
        if NONE in self.settings.models and "nothing to search" in self.fault:
            self.fault = "The bank has no kernel for this problem, so a model must write one."
            self.menu.pick("model")
        self.redraw()


class _SubjectChooser(FileChooser):
    def __init__(self, take: Callable[[str], None]) -> None:
        self._take = take
        found = {str(path): "a problem in this folder" for path in problems_in(Path())}
        bundled = dict.fromkeys(bundled_names(), "bundled")
        own, others = (
            [ListEntry(name, remark, partial(take, name)) for name, remark in names.items()]
            for names in (found, bundled)
        )
        hub = ListEntry(f"{HUB}…", "a transformers model", partial(self._enter, HUB), closes=False)
        title = "What should be faster?"
        super().__init__(title, (".py", ".json"), lambda p: take(str(p)), [*own, hub, *others])

    def matching(self, typed: str) -> Sequence[ListEntry]:
        if typed.startswith(HUB):
            remark = "type its name on Hugging Face, or its folder"
            return [ListEntry(typed, remark, partial(self._take, typed.strip()))]
        found = [*{entry.name: entry for entry in super().matching(typed)}.values()]
        folder = Path(os.path.expanduser(typed))  # noqa: PTH111 - Path's raises for `~nobody`
        if typed.endswith("/") and holds_problems(folder):
            found.insert(0, ListEntry(typed, "all its problems", partial(self._take, str(folder))))
        return found


def _traced(subject: Subject) -> Traced | str:
    """Or why it cannot be traced."""
    try:
        return trace(subject.read())
    except UserError as error:
        return str(error)


def _shape_lines(info: ProblemInfo) -> list[Text]:
    tensors = (*info.inputs, *info.outputs, *info.parameters[:_MOST_PARAMETERS])
    lines = [f"{each.name}: {each.dtype} [{', '.join(each.axes)}]" for each in tensors]
    if (more := len(info.parameters) - _MOST_PARAMETERS) > 0:
        lines.append(f"and {format_count(more, 'more parameter')}")
    work = f" and does {info.flops / 1e9:,.3g} GFLOP in products" if info.flops else ""
    return [*map(safe.label, lines), Text(f"A call moves {format_bytes(info.bytes)}{work}.", "dim")]
