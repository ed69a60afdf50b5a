"""The form of a search's model, GPU and limits. Nothing takes effect until it is confirmed."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, get_args

from rich.text import Text

from kerneltui.app.starting import NO_GPU, device_choices, model_choices, settings_with
from kerneltui.llm.specs import MAILBOX, NONE
from kerneltui.present.notices import budget_text, cost_lines
from kerneltui.records.card import KNOWN_GPUS
from kerneltui.records.errors import UserError
from kerneltui.records.settings import Effort, Settings
from kerneltui.tui import keymap, safe
from kerneltui.tui.dialogs.budget import budget_form
from kerneltui.tui.dialogs.chooser import Chooser, ListEntry
from kerneltui.tui.dialogs.dialog import Field, Form
from kerneltui.tui.menu import Entry, MenuScreen, said
from kerneltui.tui.pages.page import section

_LABEL_WIDTH = 11
_COUNTS = {
    "rounds": "A round asks for ideas, has each written as kernels, and keeps the best.",
    "ideas": "How many ideas a round asks for.",
    "branches": "How many kernels are written for each idea.",
}
_OTHER_MODELS = {
    "local:…": ("a server that speaks OpenAI's API", "local:"),
    "cmd:…": ("a command that answers a prompt", "cmd:"),
    "another…": ("any model by name, or several", ""),
}
_NO_GPU = "No GPU is here, so new kernels wait for one. Set GPU to cpu to try them emulated."
_ON_MODELS = {
    NONE: "With no model, only kernels from the bank are tuned, and none is written. Choose a "
    "model here. mailbox needs no key.",
    MAILBOX: "Each prompt waits for you: copy it to any model, and paste the reply back.",
}


class SettingsForm(MenuScreen):
    """Changes the settings of a search that is under way."""

    KEYS = keymap.SETTINGS
    BINDINGS = keymap.bindings(KEYS, priority=True)
    HEADING = "Change the model and the limits"
    CONFIRM = "Apply the changes"

    def __init__(
        self,
        present: Settings | None,
        apply: Callable[[dict[str, Any]], object] | None = None,
        searches: int | None = 1,
    ) -> None:
        super().__init__()
        self._present, self._apply, self.searches = present, apply, searches
        self.changes: dict[str, Any] = {}
        self.settings = present or Settings()
        self.fault = ""  # why it could not be confirmed
        self._devices: dict[str, str] = {}

    def on_mount(self) -> None:
        self.set_title(self.HEADING)
        try:
            self.settings = settings_with({}, self._present)
        except UserError as error:
            self.fault = str(error)
        self.redraw()
        self.in_background(device_choices, self._take_devices)

    def _take_devices(self, devices: dict[str, str]) -> None:
        self._devices = devices
        self.redraw()

    def redraw(self) -> None:
        confirm = Entry(Text(f" ▸ {self.CONFIRM}", "bold green"), self.action_confirm, self._whole)
        self.set_entries({**self.entries(), "gap": Entry(Text()), "confirm": confirm})

    def entries(self) -> dict[str, Entry]:
        settings, device = self.settings, self.settings.device
        rows = self.row(
            "model",
            ", ".join(settings.models),
            self._choose_model,
            _ON_MODELS.get(settings.models[0], "It writes the kernels, and is sent your code."),
        )
        if not {*settings.models} <= {NONE, MAILBOX}:
            efforts = dict.fromkeys(get_args(Effort), "")
            rows |= self.choice("effort", efforts, "How hard a reasoning model thinks.")
        remark = self._devices.get(device, "") if not self._lacks_gpu or device == "cpu" else ""
        about = "Where kernels are checked and timed." + (f" Now: {remark}." if remark else "")
        shown = "none here" if self._lacks_gpu and device == "auto" else device
        rows |= self.choice("device", self._devices, about, "GPU", shown)
        if self._lacks_gpu or device == "cpu":
            gpu = "the first that it meets" if settings.for_gpu == "auto" else ""
            about = "The GPU that the kernels are written and compiled for."
            rows |= self.choice("for_gpu", dict.fromkeys(KNOWN_GPUS, ""), about, "write for", gpu)
        rows |= self.precision()
        for name, about in _COUNTS.items():
            value = str(getattr(settings, name))
            rows |= self.row(name, value, partial(self._ask_count, name, value, about), about)
        about = "A hard cap. A call starts only if its worst case fits."
        return rows | self.row("budget", budget_text(settings) or "no cap", self._ask_budget, about)

    def precision(self) -> dict[str, Entry]:
        """A session keeps its precision."""
        return {}

    def summary(self) -> list[Text]:
        costs = cost_lines(self.settings, self.searches)
        waits = self._lacks_gpu and self.settings.device == "auto" and not self.settings.ray
        warning = said(_NO_GPU if waits and NONE not in self.settings.models else "", "yellow")
        return [*warning, *section("Expected cost", map(safe.label, costs))[1:]]

    @property
    def _lacks_gpu(self) -> bool:
        return self._devices.get("auto") == NO_GPU

    def _whole(self, name: str = "", about: str = "") -> list[Text]:
        title = Text(name or self.CONFIRM, "bold")
        return [title, *said(self.fault, "bold red"), *said(about), *self.summary()]

    def row(
        self, name: str, value: str, edit: Callable[[], object], about: str
    ) -> dict[str, Entry]:
        line = Text.assemble((f" {name:{_LABEL_WIDTH}}", "dim"), safe.label(value))
        return {name: Entry(line, edit, partial(self._whole, name, about))}

    def choice(
        self, setting: str, choices: Mapping[str, str], about: str, name: str = "", shown: str = ""
    ) -> dict[str, Entry]:
        shown, name = shown or getattr(self.settings, setting) or "default", name or setting
        edit = partial(self.offer, name, choices, lambda value: self.change({setting: value}))
        return self.row(name, shown, edit, about)

    def offer(self, title: str, choices: Mapping[str, str], take: Callable[[str], object]) -> None:
        entries = [ListEntry(name, remark, partial(take, name)) for name, remark in choices.items()]
        self.app.push_screen(Chooser(title, entries))

    def change(self, changes: Mapping[str, Any]) -> None:
        """Raises UserError, so that the dialog that asked stays open."""
        merged = self.changes | dict(changes)
        self.settings, self.changes, self.fault = settings_with(merged, self._present), merged, ""
        self.redraw()

    def _choose_model(self) -> None:
        def take(name: str) -> None:
            if name in _OTHER_MODELS:  # later, so that the list has closed
                self.app.call_later(self._ask_model, _OTHER_MODELS[name][1])
            else:
                self._take_models([name])

        others = {name: remark for name, (remark, _) in _OTHER_MODELS.items()}
        self.offer("The model that writes kernels", model_choices() | others, take)

    def _take_models(self, models: list[str] | str, address: str = "") -> None:
        self.changes.pop("base_url", None)  # it was the earlier choice's
        self.change({"models": models} | ({"base_url": address} if address else {}))

    def _ask_model(self, prefix: str) -> None:
        def submit(values: dict[str, str]) -> None:
            spec = prefix + values[fields[0].name].strip().removeprefix(prefix)
            # As one text, commas part several models. A command may hold commas of its own.
            self._take_models([spec] if prefix else spec, values.get("address", "").strip())

        url = Field("address", self.settings.base_url or "", "such as http://localhost:8000/v1")
        fields = {
            "local:": [Field("name", hint="the model's name on that server"), url],
            "cmd:": [Field("command", hint="it reads a prompt, and prints the reply")],
            "": [Field("models", hint="such as openai:NAME, anthropic:NAME")],
        }[prefix]
        self.app.push_screen(Form("The model that writes kernels", fields, submit))

    def _ask_count(self, name: str, value: str, about: str) -> None:
        self.app.push_screen(Form(name, [Field(name, value)], self.change, about))

    def _ask_budget(self) -> None:
        self.app.push_screen(budget_form(self.settings, self.change))

    def action_confirm(self) -> None:
        if self.is_active:
            self.dismiss()
            if self.changes and self._apply:
                self._apply(self.changes)

    def action_close(self) -> None:
        if self.is_active:
            self.dismiss()
