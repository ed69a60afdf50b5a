"""The bank, the tuner's space and the prompts, for a dynamic problem."""

import pytest

from kerneltui.app.create import create_session
from kerneltui.engine.bank.entry import BankEntry, Signature
from kerneltui.engine.bank.storage import add_entry
from kerneltui.engine.prompting import repair_prompt
from kerneltui.engine.tuning import Space
from kerneltui.records.errors import UserError
from kerneltui.records.search import USER
from kerneltui.records.settings import Settings
from kerneltui.store.session import Session
from tests.engine.standins import H100, INFO, PROBLEM, kernel
from tests.tui.ranged import RANGED_INFO, ranged

RANGED = RANGED_INFO.model_copy(update={"ops": INFO.ops})
PLANS = {
    "baked": '[define]\nROWS = "x.shape[0]"',
    "even": 'requires = ["x.shape[0] % 2 == 0"]',
    "any": '[define]\nCOLS = "x.shape[1]"',
}


def add_to_bank(*names):
    for name in names:
        source, signature = kernel(plan=PLANS[name]), Signature.of(RANGED)
        add_entry(BankEntry(name=name, source=source, signature=signature, author=USER))


def seeds(folder, info):
    with Session(create_session(PROBLEM, Settings(), folder, info=info)) as session:
        return {candidate.name for candidate in session.candidates.values()}


def test_only_kernels_that_serve_the_whole_range_seed_it(tmp_path):
    add_to_bank("baked", "even")
    with pytest.raises(UserError, match=r"do not serve all of tokens=1\.\.4096"):
        seeds(tmp_path / "none", RANGED)
    add_to_bank("any")
    assert seeds(tmp_path / "ranged", RANGED) == {"any"}
    assert seeds(tmp_path / "fixed", INFO) == set(PLANS)


def test_the_tuner_skips_points_that_fail_at_a_small_size():
    plan = 'requires = ["x.shape[0] * 256 >= TILE"]\n[tune]\nTILE = [128, 512, 256]'
    space = Space(kernel(plan=plan), RANGED, H100)
    space.take({})
    space.take({"TILE": 256})
    assert space.next_move({}) is None


def test_a_prompt_gives_the_range_each_size_replays_and_the_mark(folder):
    with Session(ranged(folder)) as session:
        lines = repair_prompt(session, session.best).split("\n")
    prompt = "\n".join(" ".join(line.split()) for line in lines)
    for expected in (
        "every value from 1 to 4096",
        "No macro may depend on it",
        "give each launch a `when`",
        "Launch-bound at tokens = 1",
        "baseline 16.0 µs 40.0 µs 800 µs 80.0 µs",
        "50.0 µs in the geometric mean: 400% of eager PyTorch's speed",
        "160% of the baseline's",
        "\n64 25.0 µs 4.00× 2.00× 1.60× 20% 1,342\n",
        "tokens graph vs eager vs compiled vs baseline\n1 4.0 µs 3.00× 1.50× 2.00×\n",
        "once: 77.0 µs",
        "`step` (256 times a call): 490 µs in all",
    ):
        assert expected in prompt
