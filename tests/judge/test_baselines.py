import torch

from kerneltui.judge import baselines
from kerneltui.judge.device_worker import Handler
from kerneltui.judge.messages import Findings, Task
from kerneltui.records.card import EMULATOR
from kerneltui.records.measurement import Precision, Setup


def test_the_compiled_module_is_what_gets_timed(in_process, problem, monkeypatch):
    calls, compile_for_real = [], torch.compile

    def counting_backend(graph, _):
        return lambda *arguments: calls.append(1) or graph(*arguments)

    monkeypatch.setattr(
        torch, "compile", lambda model, **_: compile_for_real(model, backend=counting_backend)
    )
    worker, task = Handler(lambda phase: None), Task(problem("x.relu() * 2"), "cpu", None, None)
    setup = Setup(
        key="", card=EMULATOR, problem=worker.describe(task.problem), precision=Precision.FP32
    )
    findings = worker.vet(task, Findings(setup))
    worker.load_compiler("cpu")
    calls.clear()
    assert worker.time_compiled(task, findings, "compile")[0].times["compile"] > 0
    assert len(calls) > baselines.timing.CAREFUL.least
