"""Steering kernels: edit, tune, repair, profile, pin and seed."""

from functools import partial
from pathlib import Path

from kerneltui.app.bank import BankEntry, bank_entries, seed_command
from kerneltui.app.problems import read_baseline
from kerneltui.plan.source import with_defaults
from kerneltui.records import commands
from kerneltui.records.errors import UserError
from kerneltui.tui.dialogs.chooser import Choice, FileChooser
from kerneltui.tui.dialogs.editor import Writing
from kerneltui.tui.dialogs.form import Form, model_field
from kerneltui.tui.pages.verdict import fault_lines
from kerneltui.tui.safe import clean
from kerneltui.tui.workbench import Workbench


def revision(bench: Workbench, number: int) -> Writing:
    candidate, draft = bench.view.session.candidates[number], bench.drafts.of("kernel", number)
    original, tuned = with_defaults(bench.view.text(candidate.source), candidate.tuned)

    def submit(text: str) -> None:
        if text == clean(original):
            raise UserError("Nothing has changed yet.")
        edit = commands.AddKernel(source=text, parent=number, tuned=tuned)
        bench.send(edit, draft=draft, then=bench.go_to_new)

    title = f"Edit #{number}, to be judged as its child"
    return Writing(title, draft, original, submit, line=_line_in_view(bench, number))


def tune(bench: Workbench) -> None:
    bench.send(commands.Tune(candidate=bench.candidate().id))


async def repair(bench: Workbench) -> None:
    number = bench.candidate().id

    def submit(values: dict[str, str]) -> None:
        model = values["model"].strip() or None
        bench.send(commands.Repair(candidate=number, model=model), then=bench.follow)

    fields = [model_field(bench.view.session.settings.models)]
    about = "The model gets the kernel and its verdict."
    await bench.app.push_screen(Form(f"Repair #{number}", fields, submit, about))


def profile(bench: Workbench) -> None:
    bench.send(commands.TakeProfile(candidate=bench.candidate().id))
    bench.following = False
    bench.source.switch_to("Resources")


def pin(bench: Workbench) -> None:
    number = bench.candidate().id
    pinned = number in bench.view.session.steering.pinned
    bench.send(commands.Pin(candidate=number, pinned=not pinned))


async def seed(bench: Workbench) -> None:
    info = bench.view.session.origin.info

    def add(kernel: BankEntry | Path) -> None:
        bench.send(seed_command(kernel, info), then=bench.go_to_new)

    bank = [
        Choice(e.name, "bank, this problem" if e.seeds(info) else "bank", partial(add, e))
        for e in sorted(bank_entries(), key=lambda entry: not entry.seeds(info))
    ]
    await bench.app.push_screen(FileChooser("Seed from the bank or a file", ".cu", add, bank))


async def baseline(bench: Workbench) -> None:
    def from_file(path: Path) -> None:
        bench.send(commands.SetBaseline(source=read_baseline(path)))

    title = "Your present best, a ModelNew: it is run, and shown to the models"
    await bench.app.push_screen(FileChooser(title, ".py", from_file, ()))


def _line_in_view(bench: Workbench, number: int) -> int:
    """Where an edit is likely to start: the line jumped to, the first error, or the top one."""
    source = bench.source
    reading = source.item == ("candidate", number) and source.tab == "CUDA"
    if reading and source.reader.spotlight is not None:
        return source.reader.spotlight
    if faults := fault_lines(bench.view.session.measurement(number)):
        return max(faults[0] - 1, 0)
    return source.reader.top if reading else 0
