"""What the keys do to kernels: tune, repair, profile, pin, seed, copy, save and export."""

import os
import re
from functools import partial
from pathlib import Path

from kerneltui.app.bank import BankEntry, seed_command, seeds_for, session_bank
from kerneltui.app.problems import read_baseline
from kerneltui.plan.source import with_defaults
from kerneltui.present.figures import format_count
from kerneltui.records import commands
from kerneltui.records.choices import ExportFormat
from kerneltui.records.errors import UserError
from kerneltui.records.files import unwritable
from kerneltui.records.search import Candidate
from kerneltui.tui import terminal, wording
from kerneltui.tui.dialogs.chooser import FileChooser, ListEntry
from kerneltui.tui.dialogs.dialog import Field, Form, model_field
from kerneltui.tui.pages.exchange import awaited_call
from kerneltui.tui.safe import clean
from kerneltui.tui.workbench import Workbench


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

    entries = session_bank(bench.view.session).entries
    fitting = {entry.name for entry in entries if seeds_for(info, [entry])}
    bank = [
        ListEntry(e.name, "bank, this problem" if e.name in fitting else "bank", partial(add, e))
        for e in sorted(entries, key=lambda entry: entry.name not in fitting)
    ]
    title = "Seed from the bank or a file"
    await bench.app.push_screen(FileChooser(title, (".cu", ".py"), add, bank))


async def baseline(bench: Workbench) -> None:
    def from_file(path: Path) -> None:
        bench.send(commands.SetBaseline(source=read_baseline(path)))

    title = "Your present best, a ModelNew: it is run, and shown to the models"
    await bench.app.push_screen(FileChooser(title, ".py", from_file, ()))


def copy(bench: Workbench) -> None:
    page, item = bench.source.reader.page, bench.source.item
    text, origin = page.to_copy or page.text, f"the {bench.source.tab} tab"
    if not text and (call := awaited_call(bench.view, item)):
        text, origin = clean(bench.view.text(call.prompt)), "the prompt"
    if bench.source.tab in ("CUDA", "Summary") and item and item.kind == "candidate":
        text, origin = clean(_whole_file(bench, bench.candidate())), "the CUDA tab"
    if not text:
        raise UserError("This tab has nothing to copy.")
    terminal.copy(bench.shell, text)
    lines = format_count(len(text.splitlines()), "line")
    bench.shell.tell(f"Copied {lines} from {origin}.")


async def save(bench: Workbench) -> None:
    candidate = bench.candidate()

    def submit(values: dict[str, str]) -> None:
        path = _path_from(values["file"])
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("x", encoding="utf-8") as file:
                file.write(_whole_file(bench, candidate))
        except FileExistsError as error:
            raise UserError(f"{error.filename} exists already. Choose another name.") from error
        except OSError as error:
            raise unwritable(path, error.strerror) from error
        bench.shell.tell(f"Saved {path}.")

    fields = [Field("file", f"{_stem(bench, candidate)}.cu")]
    await bench.app.push_screen(Form(f"Save #{candidate.id}", fields, submit))


async def export(bench: Workbench) -> None:
    from kerneltui.app.export import StoredKernel, check_destination, write_export

    candidate = bench.candidate()
    kernel = StoredKernel(bench.view.session, candidate.id)

    def submit(values: dict[str, str]) -> None:
        folder = _path_from(values["folder"])

        def work() -> list[str]:
            return write_export(kernel.verified(), ExportFormat.TORCH, folder)[0]

        def report(caveats: list[str]) -> None:
            done = f"Exported to {folder}. Its README says how to use and test it."
            bench.shell.tell("\n".join([done, *caveats]), "warning" if caveats else "information")

        check_destination(folder, ExportFormat.TORCH, problem=bench.view.session.origin.problem)
        again = ", which a GPU judges again first" if kernel.is_outdated else ""
        bench.shell.tell(f"Exporting #{candidate.id}{again}…")
        bench.in_background(work, report)

    fields = [Field("folder", _stem(bench, candidate))]
    await bench.app.push_screen(Form(f"Export #{candidate.id} as a torch op", fields, submit))


def _whole_file(bench: Workbench, candidate: Candidate) -> str:
    """With its tuned values as the defaults, so that it runs elsewhere as it did here."""
    source, left = with_defaults(bench.view.text(candidate.source), candidate.tuned)
    return f"{source}// Timed with {wording.tuned_values(left)}\n" if left else source


def _stem(bench: Workbench, candidate: Candidate) -> str:
    name = re.sub(r"\W+", "_", bench.view.session.origin.problem.name)
    return f"{name}_{candidate.id}"


def _path_from(text: str) -> Path:
    if not text.strip():
        raise UserError("Give a path.")
    return Path(os.path.expanduser(text.strip()))  # noqa: PTH111 - Path's raises for `~nobody`
