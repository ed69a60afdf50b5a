"""A bundled model with the bundled kernels, measured on this GPU."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from unittest import mock

from kerneltui.app.model.create import HubOptions, new_optimization, read_model
from kerneltui.app.model.results import Optimized, optimized
from kerneltui.app.problems import ProblemOptions
from kerneltui.app.run import work_on
from kerneltui.records.paths import bundled_models
from kerneltui.store.session import Session

# The regions are timed under torch.compile when they are cut, so their judges need not be.
_SETTINGS = {"models": ["none"], "rounds": 0, "bank": True, "team_bank": "off", "compile": "off"}


def bench_model(name: str, device: str | None, say: Callable[[str], object]) -> Optimized:
    """As `optimize NAME --model none` does for a user with nothing of their own in the bank."""
    source = read_model(str(bundled_models()[name]), ProblemOptions(), HubOptions())
    settings = {**_SETTINGS, "device": device or "cuda", "ray": "off"}
    with (
        tempfile.TemporaryDirectory() as data,
        mock.patch.dict(os.environ, KERNELTUI_DATA_DIR=data),
    ):
        folder = new_optimization(source, settings, Path(data, name), train=False)
        work_on(folder, review=False, waits_for_mail=False, say=say)
        with Session(folder) as session:
            return optimized(session)
