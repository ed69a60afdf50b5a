import pytest

from kerneltui.app.control import send
from kerneltui.app.problems import read_baseline
from kerneltui.records import commands
from kerneltui.records.errors import UserError
from tests.engine.standins import A100, PROBLEM, Machine, baseline, kernel, new_session, prompts


async def test_it_is_measured_once_on_each_card_and_before_the_first_prompt(folder, gpu_box):
    new_session(folder, baseline=baseline(400))
    session = await gpu_box.step(folder)
    assert session.user_baseline.time_us == 400
    prompt = prompts(folder)[0].read_text()
    assert "`baseline`, which takes 400 µs" in prompt
    assert "class ModelNew" in prompt

    await gpu_box.step(folder)
    assert gpu_box.asked.count("baseline") == 1

    other = Machine(gpu=A100)
    send(folder, commands.AddKernel(source=kernel(200)), wake=False)
    session = await other.step(folder)
    assert (other.asked.count("baseline"), session.user_baseline.device) == (1, A100.label)


@pytest.mark.parametrize(
    ("own", "reason"),
    [
        (baseline(800), "target of 1.50× your baseline"),
        (
            baseline(600),
            "(--rounds)",
        ),  # the kernel is twice as fast as torch, and that is not enough
        (baseline(600, "wrong"), "target of 1.50× eager torch"),
    ],
)
async def test_the_target_is_taken_against_the_users_baseline(folder, gpu_box, own, reason):
    new_session(folder, [kernel(500)], own, models=("none",), rounds=0, target=1.5)
    assert reason in (await gpu_box.step(folder)).status.reason


async def test_a_wrong_one_is_no_mark_and_stays_out_of_the_prompts(folder, gpu_box):
    new_session(folder, [kernel(500)], baseline(100, "wrong"))
    session = await gpu_box.step(folder)
    assert (session.user_baseline, session.baseline_measurement.verdict) == (None, "wrong")
    assert "baseline" not in session.result(1).baselines_us
    assert "ModelNew" not in prompts(folder)[0].read_text()


async def test_its_prompt_leaves_out_data_and_files_that_the_problem_has(folder, gpu_box):
    own = baseline()
    imports = "import double, rope_tables\nclass Base(double.Model): data = rope_tables.DATA\n"
    text = imports + own.text.replace("ModelNew", "ModelNew(Base)")
    files = {own.main: text, **PROBLEM.files, "rope_tables.py": "DATA = 'QUJD'"}
    new_session(folder, baseline=own.model_copy(update={"files": files}))
    await gpu_box.step(folder)
    prompt = prompts(folder)[0].read_text()
    assert "rope_tables.py: 17 characters, left out." in prompt
    assert (prompt.count("return x * 2"), prompt.count("QUJD")) == (1, 0)


async def test_it_can_be_added_replaced_and_removed_later(folder, gpu_box):
    new_session(folder, [kernel(500)], models=("none",), rounds=0)
    assert send(folder, commands.SetBaseline(source=None), wake=False).refused
    for source, expected in [(baseline(400), 400), (baseline(250), 250), (None, None)]:
        send(folder, commands.SetBaseline(source=source), wake=False)
        session = await gpu_box.step(folder)
        assert session.result(1).baselines_us.get("baseline") == expected


async def test_each_engine_tries_once_when_the_machine_was_at_fault(folder, gpu_box):
    new_session(folder, baseline=baseline(400, "unjudged"))
    await gpu_box.step(folder)
    await gpu_box.step(folder)
    assert gpu_box.asked.count("baseline") == 2


def test_reading_takes_its_imports_along_and_refuses_other_files(tmp_path):
    (tmp_path / "mine.py").write_text("from fused import *\nraise SystemExit\n")
    with pytest.raises(UserError, match="has no ModelNew"):
        read_baseline(tmp_path / "mine.py")
    (tmp_path / "fused.py").write_text("class ModelNew: ...\n")
    assert set(read_baseline(tmp_path / "mine.py").files) == {"mine.py", "fused.py"}
    with pytest.raises(UserError, match="--seed-file"):
        read_baseline(tmp_path / "mine.cu")
