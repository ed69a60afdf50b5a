"""The board of a whole model, and of a suite."""

from pathlib import Path

import pytest

from kerneltui.app.model import overview
from kerneltui.app.orders import own_orders
from kerneltui.app.problems import ProblemOptions
from kerneltui.app.suite import enlist
from kerneltui.records.model import Recut
from kerneltui.store.session import Session
from tests.tui import boards, sample


@pytest.fixture
def model(tmp_path):
    repeats = {"attention": 10, "mlp": 6, "head": 4}
    return boards.model(tmp_path / "llama-1", repeats, {"attention": 500, "mlp": 1000})


def stored(folder):
    with Session(folder) as session:
        return session


def row(user, name):
    return next(line for line in user.rows(user.app.screen.table) if name in line)


@pytest.mark.parametrize("size", [(80, 24), (120, 35), (200, 55)])
async def test_a_model_has_a_row_for_each_region_under_its_result(opened, model, size):
    async with opened(model, size) as user:
        # Half of the time shrinks by a third.
        await user.sees("about 1.20× torch.compile, not verified")
        assert row(user, "attention").startswith("attention 50% ")
        assert "750 µs 500 µs 400 µs 1.50× $0.02 done" in row(user, "attention")
        assert row(user, "head").endswith("750 µs 400 µs new")
        await user.sees("$0.04 of $5.00")
        boards.verify(model, "attention")
        await user.sees("10.0 ms on Test Card · 1.50× torch.compile")
        await user.sees("kerneltui (default)")
        boards.search(model / "regions" / "head", 375)
        await user.sees("about 1.36× torch.compile, not verified")


async def test_enter_opens_a_search_and_escape_comes_back(opened, model):
    async with opened(model) as user:
        await user.sees("not verified")
        await user.press("G", "enter")
        await user.is_told("head has no search yet")
        await user.press("k", "enter")
        await user.sees("bksp board")
        assert user.session.folder == model / "regions" / "mlp"
        await user.press("escape", "escape")
        await user.sees("layers.0.mlp")
        await user.press("enter", "O")
        await user.sees("Bundled problems")
        assert len(user.app.screen_stack) == 2


async def test_regions_are_skipped_favoured_split_and_merged(opened, model, monkeypatch):
    cuts = []
    monkeypatch.setattr(overview.ModelOverview, "recut", lambda _, change: cuts.append(change))
    async with opened(model) as user:
        await user.press("j", "d", "j", "f")
        await user.sees("★mlp")
        assert "skipped" in row(user, "attention")
        assert (stored(model).cut.skipped, stored(model).cut.favoured) == ({"attention"}, {"mlp"})
        await user.press("k", "d")
        await user.until(lambda: not stored(model).cut.skipped)
        await user.press("c", "enter")
        await user.until(lambda: cuts and "timing" not in user.reads())
        await user.type("mhead")
        await user.press("enter")
        await user.until(lambda: cuts[1:])
    assert cuts == [Recut(split=("attention",)), Recut(merge=(("attention", "head"),))]


async def test_the_whole_is_steered_unless_it_is_only_watched(opened, model, engine_starts):
    async with opened(model, readonly=True) as user:
        await user.press("j", "d", "p")
        await user.is_told("only watches")
    assert not (stored(model).cut.skipped or engine_starts)
    async with opened(model) as user:
        await user.type("$9")
        await user.press("enter")
        await user.sees("of $9.00")
        assert not engine_starts
        await user.press("p")
        await user.until(lambda: engine_starts == [model])


async def test_a_damaged_search_spoils_only_its_row(opened, model):
    (model / "regions" / "mlp" / "session.db").write_text("rubbish")
    for folder in (model, model / "regions"):  # any folder of sessions is a suite
        async with opened(folder) as user:
            await user.until(lambda: "failed" in row(user, "mlp"))
            await user.until(lambda: "done" in row(user, "attention"))


async def test_a_suite_is_scored_sorted_and_filtered(opened, tmp_path):
    for name, time_us in {"slow": 1500, "quick": 375, "quicker": 187.5}.items():
        boards.search(tmp_path / "suite" / name, time_us)
    sample.Sample(tmp_path / "suite" / "unsolved").flush()
    async with opened(tmp_path / "suite") as user:
        await user.sees("1.59× torch.compile (geomean) · 50% are faster · 3 of 4")
        table = user.app.screen.table
        await user.press("s", "s")
        assert table.rows[1:] == ["quicker", "quick", "slow", "unsolved"]
        await user.type("/quick")
        await user.press("enter")
        assert (table.rows[1:], table.current) == (["quicker", "quick"], "quicker")
        await user.press("d")
        await user.is_told("No suite was started")


async def test_a_suite_keeps_the_users_wishes(opened, engine_starts):
    Path("ops").mkdir()
    for name in "abc":
        Path(f"ops/{name}.py").write_text("def get_inputs(): ...")
    root = enlist(Path("ops"), Path("suite"), ProblemOptions(), {"models": "mailbox"}).root
    async with opened(root) as user:
        await user.press("j", "d", "G", "f")
        await user.type("$2")
        await user.press("enter", "p")
        await user.until(lambda: engine_starts == [root])
    orders = own_orders(root)
    assert [orders.next_of(left) for left in ("abc", "ab", "a")] == ["c", "b", None]
    assert orders.settings.budget_usd == 2


async def test_an_opened_problem_may_spend_only_what_the_suite_has_left(opened):
    Path("ops").mkdir()
    for name in "ab":
        Path(f"ops/{name}.py").write_text("def get_inputs(): ...")
    changes = {"models": "mailbox", "budget_usd": 1}
    root = enlist(Path("ops"), Path("suite"), ProblemOptions(), changes).root
    boards.search(root / "a", 500)
    boards.search(root / "b", 500, candidates=10)
    async with opened(root) as user:
        await user.sees("2 of 2 have")
        await user.press("j", "enter")
        await user.until(lambda: user.session.settings.budget_usd == pytest.approx(0.8))
