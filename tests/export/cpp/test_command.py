from unittest import mock

import pytest
from typer.testing import CliRunner

from kerneltui.cli.main import app
from kerneltui.records.measurement import Verdict
from tests.export.cpp.programs import HERE

CASE = HERE / "cases" / "layers"


@pytest.fixture
def open_judge(case, monkeypatch):
    verified, judge = case("layers"), mock.AsyncMock()
    judge.card.return_value, judge.prepare.return_value = verified.setup.card, verified.setup
    judge.measure.return_value = verified.measurement
    monkeypatch.setattr(
        "kerneltui.judge.opening.open_judge", opener := mock.Mock(return_value=judge)
    )
    return opener


def export(*words):
    return CliRunner().invoke(app, ["export", *map(str, words)])


@pytest.mark.parametrize(("form", "file"), [("cpp", "fast.cuh"), ("kernelbench", "model_new.py")])
def test_each_format_writes_its_file_and_says_how_to_use_it(open_judge, tmp_path, form, file):
    flags = ("--format", form, "--dynamic", "tokens=1..40", "--sizes", "2,9")
    result = export(CASE, CASE / "kernel.cu", "-o", tmp_path / "fast", *flags)
    assert open_judge.call_args.args[0].dynamic.timed == ((2,), (9,))
    assert "__global__" in (tmp_path / "fast" / file).read_text()
    assert str(tmp_path / "fast" / file) in result.stdout.splitlines()[-1]


@pytest.mark.parametrize("form", ["cpp", "kernelbench"])
@pytest.mark.parametrize(
    ("change", "cause"), [({"verdict": Verdict.WRONG}, "wrong"), ({"emulated": True}, "emulator")]
)
def test_only_what_was_ok_on_a_card_is_exported(open_judge, tmp_path, form, change, cause):
    measure = open_judge.return_value.measure
    measure.return_value = measure.return_value.model_copy(update=change)
    result = export(CASE, CASE / "kernel.cu", "-o", tmp_path / "fast", "--format", form)
    assert cause in str(result.exception)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("flag", [("--dynamic", "n=1..2"), ("--sizes", "1")])
def test_a_sessions_range_cannot_be_changed(tmp_path, flag):
    assert "as it was judged" in str(export("session", "-o", tmp_path, *flag).exception)
