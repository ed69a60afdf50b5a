import torch

from kerneltui.judge import baselines
from kerneltui.judge.device_worker import Handler
from kerneltui.judge.judge import Judge
from kerneltui.judge.messages import Baselines, FatalDraw, Findings, Task
from kerneltui.records.card import EMULATOR, Card
from kerneltui.records.measurement import CompileMode, Precision, Setup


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


async def test_a_failed_capture_costs_only_the_graphs_time(in_process, problem, monkeypatch):
    def time_compiled(worker, task, findings, name):
        if "a graph" not in task.fatal:
            raise FatalDraw("a graph")
        return [Baselines({name: 3.0}, {})]

    monkeypatch.setattr(Handler, "time_compiled", time_compiled)
    monkeypatch.setattr(baselines, "load_compiler", lambda: None)
    async with Judge(problem("x.relu()"), "cpu") as judge:
        await judge.prepare()
        monkeypatch.setattr(Card, "emulated", property(lambda card: False), raising=False)
        setup = await judge.baselines(CompileMode.DEFAULT)
    assert (setup.baselines_us["compile"], setup.notes) == (3.0, ())
