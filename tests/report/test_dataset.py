import json
import shutil

import pytest

from kerneltui.llm.replies import parse_code
from kerneltui.plan.parse import parse_plan
from kerneltui.records.errors import UserError
from kerneltui.records.measurement import Measurement, Precision, Verdict
from tests.report.searches import EMULATED, OTHER_GPU, rows, source
from tests.tui.sample import GPU, WRONG, timed

EXAMPLES = ("conv2d-mailbox", "layernorm-mailbox", "mlp_norm-mailbox")


def threads(messages):
    return parse_plan(parse_code(messages[-1]["content"])).tune["THREADS"][0]


def pairs(*searches):
    return [
        (row["chosen_candidate"], row["rejected_candidate"]) for row in rows("pairs", *searches)
    ]


@pytest.mark.parametrize(("form", "count"), [("raw", 85), ("chat", 31), ("pairs", 21)])
def test_the_examples_have_one_schema(form, count):
    found = rows(form, *EXAMPLES)
    assert len({row["id"] for row in found}) == len(found) == count
    assert all(list(row) == list(found[0]) for row in found)
    for column in found[0]:
        kinds = {type(row[column]) for row in found}
        assert len(kinds) == 1 or kinds == {float, type(None)}
        assert dict not in kinds


def test_a_raw_row(invent):
    search = invent()
    seed = search.branch(search.idea(), 500)
    written = search.branch(search.idea(seed, "Tile", "memory"), 400)
    search.tune(written, timed(250, once_us=3.0))
    row = next(row for row in rows("raw", search) if row["candidate"] == 3)
    expected = {
        "problem": "softmax",
        "idea": "Tile",
        "category": "memory",
        "author": "tuner",
        "card": "Test Card",
        "verdict": "ok",
        "time_us": 250.0,
        "speedup": 4.0,
        "parent": 2,
        "parent_time_us": 400.0,
        "parent_code": source("kernel 2"),
        "code": source("kernel 2").replace("[128, 256]", "[256, 128]"),
        "tuned": '{"THREADS": 256}',
    }
    assert {name: row[name] for name in expected} == expected
    assert json.loads(row["baselines_us"]) == {"eager": 1000.0, "compile": 750.0}
    assert json.loads(row["time_details"])["once_us"] == 3.0


def test_rows_that_give_each_column_a_type_come_first(invent):
    search = invent()
    idea = search.idea()
    kernels = [search.branch(idea, result) for result in (None, WRONG, None, 500, None)]
    search.tune(kernels[3], 400)  # the first with a parent's time
    found = rows("raw", search)
    assert [row["candidate"] for row in found] == [1, 4, 6, 2, 3, 5]
    assert found[3]["error"] is None  # it was NaN, which JSON lacks


def test_emulated_times_are_never_labels(invent):
    search = invent("search", EMULATED)
    idea = search.idea(search.branch(search.idea(), 500))
    for result in (100, 300):
        search.branch(idea, result)
    for row in rows("raw", search):
        assert (row["verdict"], row["emulated"], row["card"]) == ("ok", True, "")
        assert not any(isinstance(row[name], float) for name in row.keys() - {"error"})
        assert row["baselines_us"] == "{}"
    for form in ("chat", "pairs"):
        with pytest.raises(UserError, match="Only times from a GPU"):
            rows(form, search)


def test_copies_give_no_duplicates(invent, tmp_path):
    waiting = invent("waiting", None)
    idea = waiting.idea()
    kernels = [waiting.branch(idea, Measurement(verdict=Verdict.NEEDS_GPU)) for _ in range(2)]
    copies = []
    for name, setup in (("a", GPU), ("b", GPU), ("c", OTHER_GPU)):
        shutil.copytree(waiting.folder, tmp_path / name)
        copies.append(invent(name, setup))
        for kernel, time_us in zip(kernels, (500, 800), strict=True):
            copies[-1].judge(kernel, time_us)
    copies[1].tune(kernels[0], 400)
    searches = [waiting, *copies]
    assert sorted((row["card"], row["candidate"]) for row in rows("raw", *searches)) == [
        *(("Other Card", number) for number in (1, 2)),
        *(("Test Card", number) for number in (1, 2, 3)),
    ]
    assert [row["candidate"] for row in rows("chat", *searches)] == [3, 2]
    assert pairs(*searches) == [(3, 2)]


def test_the_same_reply_twice_is_one_row(invent):
    search = invent()
    idea = search.idea()
    for _ in range(2):
        search.branch(idea, 500, code=source("same"))
    assert [len(rows(form, search)) for form in ("raw", "chat")] == [1, 1]


def test_chat_holds_only_verified_improvements(invent):
    search = invent()
    seed = search.branch(search.idea(), 999)  # a tie with torch
    search.tune(seed, 998)
    idea = search.idea(seed, "Tile", hypothesis="It is bound by memory.")
    for result in (996, 1200, None, timed(1, under_floor=True), timed(500, repeat=True)):
        search.branch(idea, result)
    search.branch(idea, timed(500).model_copy(update={"precision": Precision.PAPER}))
    tuned = search.tune(search.branch(idea, 1100), 600)
    repair = search.branch(idea, 700, repairs=search.branch(idea, WRONG))
    edit = search.derive(repair, 650, author="user", code=source("edited"))
    found = {row["candidate"]: row for row in rows("chat", search)}
    assert list(found) == [tuned.id, repair.id, edit.id]
    assert threads(found[tuned.id]["messages"]) == 256
    assert [found[tuned.id][name] for name in ("time_us", "before_us")] == [600.0, 998.0]
    system, user, assistant = found[repair.id]["messages"]
    assert [m["role"] for m in (system, user, assistant)] == ["system", "user", "assistant"]
    assert all(text in user["content"] for text in ("class Model", "// kernel 1\n", "by memory"))
    assert "by memory" not in found[edit.id]["messages"][1]["content"]


def test_pairs_are_siblings_with_a_clear_winner(invent):
    search = invent()
    seed = search.branch(search.idea(), 900)

    def siblings(*results):
        idea = search.idea(seed)
        return [search.branch(idea, result) for result in results]

    siblings(500, 503)
    flaky = search.idea(seed)
    for result in (500, WRONG):
        search.branch(flaky, result, code=source("races"))
    siblings(500, None, Measurement(verdict=Verdict.UNJUDGED), timed(9, OTHER_GPU))
    siblings(500, WRONG.model_copy(update={"emulated": True}))
    siblings(timed(1, under_floor=True), 500)
    search.tune(siblings(600, 500)[0], 400)  # ahead only once it was tuned
    fast, middling, wrong = siblings(400, 500, WRONG)
    tuned = search.tune(fast, 300)
    assert pairs(search) == [(tuned.id, middling.id), (tuned.id, wrong.id)]
    slower, failed = rows("pairs", search)
    assert (threads(slower["chosen"]), threads(slower["rejected"])) == (256, 128)
    assert (slower["chosen_time_us"], slower["rejected_time_us"]) == (300.0, 500.0)
    assert (failed["rejected_verdict"], failed["rejected_time_us"]) == ("wrong", None)


def test_an_empty_session_writes_no_file(invent):
    with pytest.raises(UserError, match="no kernel has been written"):
        rows("raw", invent())
