"""The worker that runs a whole model: to record it, to time its regions, and to verify it."""

import importlib.util
import sys
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import torch
from torch import nn

from kerneltui.device.base import Device
from kerneltui.device.opening import open_device
from kerneltui.graph import clock, surveying, verifying
from kerneltui.graph.emulated import emulated_kernel
from kerneltui.graph.pair import PairApplier, as_operator
from kerneltui.graph.runtime.applying import Applier
from kerneltui.graph.subject import Subject, from_file
from kerneltui.graph.winners import Winners
from kerneltui.judge.messages import WAITING, Phase
from kerneltui.problem.load import blamed_on, is_out_of_memory
from kerneltui.records.choices import Save
from kerneltui.records.errors import UserError
from kerneltui.records.model import Recut, Region, Run, Survey, Verification
from kerneltui.records.problem import ProblemSource
from kerneltui.records.sizes import Dynamic

_SECONDS = 7200  # for one step; a large model is slow to compile, and on a CPU to run

Model = ProblemSource | Subject  # a live one comes only in the user's own process


class Handler:
    """What a model's worker can be asked to do."""

    def __init__(self, announce: Callable[[Phase], None]) -> None:
        self._announce = announce

    def survey(self, model: Model, train: bool, device: str) -> tuple[Survey, str, list[Region]]:
        with self._turn(device) as opened, _subject(model, train, opened) as subject:
            return surveying.survey(subject, opened)

    def survey_pair(
        self, source: ProblemSource, save: Save, device: str
    ) -> tuple[Survey, str, list[Region]]:
        with self._turn(device) as opened, _subject(source, True, opened, True) as subject:
            return surveying.survey(subject, opened, (source, save))

    def recut(
        self,
        recording: str,
        dynamic: Dynamic | None,
        known: Mapping[str, Region],
        current: Sequence[str],
        change: Recut,
        device: str,
    ) -> list[Region]:
        with self._turn(device) as opened:
            return surveying.recut(recording, dynamic, known, current, change, opened)

    def verify(self, model: Model, survey: Survey, winners: Winners, device: str) -> Verification:
        with (
            self._turn(device) as opened,
            _subject(model, survey.train, opened, bool(survey.pair)) as subject,
        ):
            if opened.card.emulated == bool(winners.package):
                where = "a GPU" if winners.package else "the emulator (--device cpu)"
                raise UserError(f"Its kernels were judged on {where}, so it is verified there too.")
            whole = applier_for(survey, winners, opened)
            return verifying.verify(subject, whole, winners.candidates, opened.card, self._say)

    def time_training(self, source: ProblemSource, is_operator: bool, device: str) -> Run:
        """As its file runs it, by the clock that verification uses."""
        with self._turn(device) as opened, _subject(source, True, opened, is_operator) as subject:
            return clock.time_call(subject)

    def _say(self, doing: str) -> None:
        self._announce(Phase(doing, _SECONDS))

    @contextmanager
    def _turn(self, name: str) -> Iterator[Device]:
        threads = torch.get_num_threads()
        device = open_device(name)
        self._announce(WAITING)
        try:
            with device.exclusive():
                self._say("running the model")
                yield device
        except Exception as error:
            if is_out_of_memory(error):
                raise UserError(
                    "There is too little memory for the model and a copy of it in a wider type. "
                    "Shrink it with --set NAME=VALUE, or free the device."
                ) from None
            raise
        finally:
            torch.set_num_threads(threads)


def applier_for(survey: Survey, winners: Winners, device: Device) -> Applier:
    if not winners.package:
        kernels = [emulated_kernel(*each, device) for each in winners.emulated]
    elif survey.pair:
        kernels = load_package(winners.package)._kernels
    else:  # its patterns are of its own copy of the runtime, and match only through that
        return cast(Applier, load_package(winners.package).applier)
    return PairApplier(kernels, survey.pair) if survey.pair else Applier(kernels, survey.entries)


def device_of(model: nn.Module) -> str:
    """As --device names it."""
    if not isinstance(model, nn.Module):
        raise UserError(f"The model must be a torch.nn.Module, not a {type(model).__name__}.")
    places = {tensor.device for tensor in model.parameters()} - {torch.device("cpu")}
    if len(places) > 1 or any(place.type != "cuda" for place in places):
        raise UserError(f"The model must be on one GPU. It is on {', '.join(map(str, places))}.")
    return str(places.pop()) if places else "cpu"


def load_package(folder: Path) -> Any:
    """Under a name of its own, so that it replaces no other."""
    name = f"kerneltui_model_{uuid.uuid4().hex[:8]}"
    spec = importlib.util.spec_from_file_location(name, folder / "__init__.py")
    assert spec and spec.loader
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@contextmanager
def _subject(
    model: Model, train: bool, device: Device, is_operator: bool = False
) -> Iterator[Subject]:
    if isinstance(model, Subject):
        yield model
        return
    subject = from_file(model, device.torch_device, train)
    subject = as_operator(subject, device) if is_operator else subject
    with blamed_on(model), subject.undisturbed():  # so that its own faults are told from ours
        subject.call(subject.cases[-1].draw(0))
    yield subject
