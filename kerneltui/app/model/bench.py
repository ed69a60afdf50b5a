"""A bundled model or training step with the bundled kernels, measured on this GPU."""

import asyncio
import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from kerneltui.app.model.create import new_optimization, new_pair
from kerneltui.app.model.remote import in_worker
from kerneltui.app.model.results import Optimized, optimized
from kerneltui.app.run import work_on
from kerneltui.device.select import single_devices
from kerneltui.problem.source import read_problem
from kerneltui.records.errors import UserError
from kerneltui.records.model import Run
from kerneltui.records.paths import OPERATOR_FILE, bundled_calls, bundled_training
from kerneltui.store.session import Session

# The regions are timed under torch.compile when they are cut, so their judges need not be.
_SETTINGS = {"models": ["none"], "rounds": 0, "bank": True, "team_bank": "off", "compile": "off"}
_PEER = "peer_"  # begins the name of a file that does the same with another library


@dataclass(frozen=True)
class ModelBench:
    """What the bundled kernels do for it, beside other libraries."""

    found: Optimized
    peers: dict[str, Run]
    untimed: dict[str, str]  # why a peer could not run


def bench_model(name: str, device: str | None, say: Callable[[str], object]) -> ModelBench:
    """As `--model none` does for a user with nothing of their own in the bank."""
    path, device = bundled_calls()[name], device or "cuda"
    source, is_operator = read_problem(str(path)), path.name == OPERATOR_FILE
    settings = {**_SETTINGS, "device": device, "ray": "off"}
    with (
        tempfile.TemporaryDirectory() as data,
        mock.patch.dict(os.environ, KERNELTUI_DATA_DIR=data),
    ):
        if is_operator:
            folder = new_pair(source, settings, Path(data, name), None)
        else:
            folder = new_optimization(
                source, settings, Path(data, name), name in bundled_training()
            )
        work_on(folder, review=False, waits_for_mail=False, say=say)
        with Session(folder) as session:
            found = optimized(session)
    files = sorted(path.parent.glob(f"{_PEER}*.py"))
    return ModelBench(found, *asyncio.run(_time_peers(files, is_operator, device)))


async def _time_peers(
    files: Sequence[Path], is_operator: bool, device: str
) -> tuple[dict[str, Run], dict[str, str]]:
    """Each has a worker of its own, since a library may patch others."""

    async def timed(file: Path) -> Run:
        arguments = (read_problem(str(file)), is_operator, single_devices(device)[0])
        return await in_worker(file.name, lambda worker: worker.time_training(*arguments))

    runs, causes = {}, {}
    for file in files:
        try:
            runs[file.stem.removeprefix(_PEER)] = await timed(file)
        except UserError as error:
            causes[file.stem.removeprefix(_PEER)] = str(error)
    return runs, causes
