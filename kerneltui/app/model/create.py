"""Making a whole model's session."""

import asyncio
import re
import tempfile
import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kerneltui.app.model.regions import write_problems
from kerneltui.app.model.remote import in_worker
from kerneltui.app.problems import ProblemOptions, shareable
from kerneltui.app.sessions import fresh_folder, remember
from kerneltui.device.select import single_devices
from kerneltui.engine.budget import capped
from kerneltui.engine.configuration import load_settings
from kerneltui.engine.consent import Consent
from kerneltui.export.rendering import environment
from kerneltui.problem.sharing.sources import used_by_its_run
from kerneltui.records.choices import Save, Task
from kerneltui.records.errors import UserError
from kerneltui.records.model import Cut, Region, Survey
from kerneltui.records.problem import ProblemInfo, ProblemSource
from kerneltui.records.search import Origin
from kerneltui.records.settings import Settings
from kerneltui.store.folder import check_free
from kerneltui.store.session import Session

HUB = "hf:"
_TEMPLATES = Path(__file__).parents[2] / "graph" / "templates"


@dataclass(frozen=True)
class HubOptions:
    """How a transformers model is called. A size is a number, or a range such as 1..8."""

    task: Task | None = None
    batch: str | None = None
    length: str | None = None
    random_weights: bool = False


def read_model(name: str, options: ProblemOptions, hub: HubOptions) -> ProblemSource:
    """A problem file, a bundled model, or `hf:NAME_OR_FOLDER`."""
    if not name.startswith(HUB):
        if hub != HubOptions():
            raise UserError(f"--task, --batch, --length and --random-weights are for {HUB}NAME.")
        return options.read(name)
    if not (place := name.removeprefix(HUB)):
        raise UserError(f"Name a model or its folder, as in {HUB}openai-community/gpt2.")
    folder = Path(place).expanduser()
    if place.startswith((".", "/", "~")) and not (folder / "config.json").is_file():
        raise UserError(f"{place} is not a model's folder: it has no config.json.")
    template = environment(_TEMPLATES).get_template("transformers.py.j2")
    text = template.render(
        name=str(folder.resolve()) if folder.is_dir() else place,
        task=hub.task or Task.DECODE,
        random_weights=hub.random_weights,
    )
    sizes = {n: size for n, size in (("batch", hub.batch), ("length", hub.length)) if size}
    for flag, size in sizes.items():
        if not re.fullmatch(r"[1-9]\d*(\.\.\d+)?", size):
            raise UserError(f"--{flag} {size} is no number, and no range such as 1..8.")
    ranges = [f"{flag}={size}" for flag, size in sizes.items() if ".." in size]
    fixed = {flag: size for flag, size in sizes.items() if ".." not in size}
    dynamic = [*ranges, *(options.dynamic or ())]
    options = replace(options, overrides={**fixed, **options.overrides}, dynamic=dynamic)
    with tempfile.TemporaryDirectory() as temporary:
        (path := Path(temporary, "model.py")).write_text(text, encoding="utf-8")
        return options.read(str(path)).model_copy(update={"name": folder.name or "model"})


def new_optimization(
    source: ProblemSource, changes: Mapping[str, Any], folder: Path | None, train: bool
) -> Path:
    """Records the model and cuts it. Nothing is searched."""
    settings, source = settings_for(changes, folder), used_by_its_run(source)
    device = single_devices(settings.device)[0]
    surveyed = asyncio.run(in_worker(source.main, lambda w: w.survey(source, train, device)))
    return create_model_session(source, settings, folder, *surveyed)


def new_pair(
    source: ProblemSource, changes: Mapping[str, Any], folder: Path | None, save: Save | None
) -> Path:
    """A session for one operator's forward and backward kernels. Nothing is searched."""
    settings, source = settings_for(changes, folder), shareable(source)
    arguments = (source, save or Save.PRODUCTS, single_devices(settings.device)[0])
    surveyed = asyncio.run(in_worker(source.main, lambda w: w.survey_pair(*arguments)))
    return create_model_session(source, settings, folder, *surveyed)


def settings_for(changes: Mapping[str, Any], folder: Path | None) -> Settings:
    """Whatever can be refused is refused before the model runs."""
    if folder:
        check_free(folder)
    return capped(load_settings(changes))


def create_model_session(
    source: ProblemSource,
    settings: Settings,
    folder: Path | None,
    survey: Survey,
    recording: str,
    regions: Sequence[Region],
) -> Path:
    if not regions:
        causes = "".join(f" {cause}." for cause in survey.left[:3])
        raise UserError(f"torch.compile finds no work in {source.name} for a kernel.{causes}")
    folder = folder or fresh_folder(source.name)
    nothing = ProblemInfo(inputs=(), outputs=(), bytes=0, flops=0)
    origin = Origin(id=uuid.uuid4().hex, created=time.time(), problem=source, info=nothing)
    Consent(origin.id, folder).agree_to(settings)
    cut = Cut(names=tuple(region.name for region in regions))
    Session.create(folder, origin, settings, survey, *regions, cut, texts=[recording])
    write_problems(folder, regions)
    remember(folder)
    return folder
