"""What a report says, read from its Markdown."""

import re
import shutil

import pytest

from kerneltui.records.measurement import (
    Measurement,
    SizeResult,
    SizeSetup,
    Trial,
    Verdict,
)
from kerneltui.records.problem import PythonSource
from kerneltui.records.search import Baseline, BaselineJudgement, State, Status, Usage
from kerneltui.records.sizes import Dynamic
from tests.report.searches import EMULATED, OTHER_GPU, run
from tests.tui.sample import GPU, INFO, WRONG, timed


def part(report, title):
    """A section, up to the next heading."""
    return re.search(rf"^#+ {re.escape(title)}\n(.*?)(?=^#+ |\Z)", report, re.M | re.S)[1]


def table(report, title):
    lines = (line for line in part(report, title).splitlines() if line.startswith("|"))
    return [[cell.strip() for cell in line[1:-1].split("|")] for line in lines][2:]


def climb(search, *times, **branch):
    kernel = None
    for time_us in times:
        kernel = search.branch(search.idea(kernel), time_us, **branch)
    return search.finish()


def test_a_real_search():
    report = run("report", "conv2d-mailbox")
    assert (
        "#28 from round 5, takes 58.8 µs on NVIDIA H200 at tf32 precision: 11.1× torch.compile"
        in report
    )
    assert [row[3:5] for row in table(report, "Trajectory")][2:4] == [
        ["9.94×", "9.94×"],
        ["9.72×", "9.94×"],
    ]
    steps = table(report, "The way to the best kernel")
    assert [row[0] for row in steps] == ["#2", "#3", "#11", "#13", "#20", "#23", "#25", "#28"]
    assert [row[-1] for row in steps[-4:]] == ["a tie", "1.06×", "0.94×", "1.12×"]
    assert re.search(
        r"^\+\s*ST_BULK = \[1, 0\]",
        part(
            report,
            "#11 → #13: Store warpgroup drains aligned 512-byte ring blocks (tuned: ST_BULK=1)",
        ),
        re.M,
    )
    assert table(report, "Accuracy")[0] == ["as given", "2.9e-04", "1.0e-03", "29%"]


def test_payoff_needs_more_than_noise_and_credits_the_tuner(invent):
    search = invent()
    seed = search.branch(search.idea(), 500)
    search.branch(search.idea(seed, "Tie", "compute"), 499)
    search.branch(search.idea(seed, "Fail", "async"), WRONG)
    search.branch(search.idea(seed, "Wait", "control"), None)
    slow = search.branch(search.idea(seed, "Tile", "memory", author="user"), 600, model="local:b")
    search.tune(slow, 250)
    report = run("report", search)
    assert table(report, "Ideas, by category") == [
        ["memory", "1", "1", "1 of 1", "2.00×", "1"],
        ["async", "1", "0", "0 of 1", "", "0"],
        ["compute", "1", "1", "0 of 1", "", "0"],
        ["control", "1", "0", "", "", "0"],
    ]
    assert [row[:4] for row in table(report, "Kernels, by author")] == [
        ["tuner", "1", "1", "1 of 1"],
        ["local:b", "1", "1", "0 of 1"],
        ["local:writer", "4", "2", "0 of 2"],
    ]
    assert table(report, "Ideas, by author")[0][:4] == ["user", "1", "1", "1 of 1"]
    assert "is nan; expected" in part(report, "Fail")
    assert table(report, "Cost")[-1] == [
        "in all",
        "",
        "5",
        "3,500",
        "1,500",
        r"\$1.25",
    ]


@pytest.mark.parametrize(
    ("branch", "expected"),
    [
        ({"model": "mailbox", "bill": Usage()}, ["≈ 1,000", "≈ 500", "unknown"]),
        ({"bill": Usage(input_tokens=900, output_tokens=9, usd=None)}, ["900", "9", "unknown"]),
        (
            {"bill": Usage(input_tokens=4100, output_tokens=9, usd=2)},
            ["≤ 4,100", "≤ 9", r"≤ \$2.00"],
        ),
    ],
)
def test_a_count_says_how_far_it_can_be_trusted(invent, branch, expected):
    assert table(run("report", climb(invent(), 500, **branch)), "Cost")[0][3:] == expected


def test_only_like_sessions_are_ranked_together(invent):
    report = run(
        "report",
        climb(invent("short"), 500, 400),
        climb(invent("long"), 800, 500, 500, 250),
        climb(invent("close"), 251, 900, 900),
        climb(invent("elsewhere", OTHER_GPU), 100),
        climb(invent("emulated", EMULATED), 10),
    )
    assert [[row[0], *row[3:]] for row in table(report, "softmax on Test Card, fp32")] == [
        ["long", "3.00×", "4,000", "4,000", "1.50×"],
        ["close", "2.99× (a tie)", "1,000", "3,000", "2.99×"],
        ["short", "1.88×", "2,000", "2,000", "1.88×"],
    ]
    assert "best within 2,000 tokens" in report
    assert [row[0] for row in table(report, "softmax on Other Card, fp32")] == ["elsewhere"]
    assert "left out: emulated." in report


def test_estimated_tokens_are_not_set_equal_to_counted_ones(invent):
    mailed = climb(invent("mailbox"), 400, model="mailbox", bill=Usage())
    searches = (mailed, climb(invent("counted"), 500))
    assert "best within" not in run("report", *searches)
    report = run("report", *searches, climb(invent("longer"), 900, 450))
    assert [row[-1] for row in table(report, "softmax on Test Card, fp32")] == [
        "unknown",
        "0.83×",
        "1.50×",
    ]
    assert "mailbox (tokens estimated)" in run("report", *searches, "--format", "html")


def test_copies_are_told_apart_and_counted_once(invent, tmp_path):
    search = climb(invent("a/run"), 500, 400)
    shutil.copytree(search.folder, tmp_path / "b/run")
    report = run("report", search, tmp_path / "b/run", search)
    assert [row[0] for row in table(report, "Kernel searches compared")] == ["a/run", "b/run"]
    assert table(report, "Kernels, by author")[0][1] == "2"


def test_emulated_times_are_labelled_and_give_no_speed_up(invent):
    report = run("report", climb(invent("search", EMULATED), 500, 250), "--code", "none")
    assert set(re.findall(r"µs.{0,11}", report)) == {"µs (emulated)"}
    assert not re.search(r"\b[24]00%|\d×", report)
    assert "say nothing about a GPU" in report


def test_a_session_that_left_its_card_is_reported_from_it(invent):
    search = climb(invent(), 500)
    invent("search", EMULATED).judge(search.session.best, 10)
    report = run("report", search)
    assert "takes 500 µs on Test Card" in report
    assert "has since gone on with cpu (emulated)" in report


def test_a_later_card_has_the_last_word(invent):
    search = climb(invent(), 500)
    invent("search", OTHER_GPU).judge(
        search.session.best, WRONG.model_copy(update={"setup": "other"})
    )
    assert "Verdicts: wrong (1)." in run("report", search)


@pytest.mark.parametrize("format", ["markdown", "html"])
def test_searches_with_nothing_to_show(invent, format):
    empty, failed, died = invent("empty", None), invent("failed"), invent("died")
    failed.branch(failed.idea(), WRONG)
    failed.write(Status(state=State.FAILED, reason="No kernel of round 0 is right."))
    died.branch(died.idea(), Measurement(verdict=Verdict.NEEDS_GPU))
    died.write(Status(state=State.RUNNING))
    expected = {
        empty: "No kernel has been written yet.",
        failed: "The search failed. No kernel of round 0 is right.",
        died: "its state is stopped. Its engine ended unexpectedly.",
    }
    together = run("report", *expected, "--format", format)
    for search, sentence in expected.items():
        assert sentence in run("report", search, "--format", format)
        assert sentence in together
    assert "Verdicts: needs GPU (1)." in together
    assert "none timed a correct kernel" in together


def dynamic_search(invent):
    info = INFO.model_copy(
        update={"dynamic": Dynamic(name="tokens", low=1, high=64, timed=(1, 64))}
    )
    eager = {1: 100.0, 64: 10_000.0}
    sizes = [
        SizeSetup(size=n, bytes=n, flops=0, baselines_us={"eager": t}, launch_bound=n == 1)
        for n, t in eager.items()
    ]
    search = invent(
        "dynamic", GPU.model_copy(update={"problem": info, "sizes": tuple(sizes)}), info
    )

    def measured(small, large, **fields):
        results = [
            SizeResult(size=n, timing=timed(t).timing, baselines_us={"eager": eager[n]})
            for n, t in ((1, small), (64, large))
        ]
        return timed((small * large) ** 0.5, sizes=results, **fields)

    replay = {"graph_us": 300.0, "graph_baselines_us": {"eager": 450.0}}
    trials = [Trial(kind="normal", size=n, error=e, bound=1e-5) for n, e in ((1, 2e-6), (7, 5e-6))]
    kernel = measured(50, 5000, once_us=33.0, **replay).model_copy(update={"trials": tuple(trials)})
    search.branch(search.idea(), kernel)
    baseline = Baseline(id=1, source=PythonSource(main="ours.py", files={"ours.py": "..."}))
    mark = measured(40, 9000)
    search.write(baseline)
    search.write(BaselineJudgement(baseline=1, measurement=mark))
    return search.finish()


def test_sizes_replays_once_and_the_baseline(invent):
    report = run("report", dynamic_search(invent))
    assert "takes 500 µs (geometric mean)" in report
    assert "**1.20×** as fast as your baseline" in report
    assert "1.50× eager torch when both are" in report
    sizes = table(report, "At each size")
    assert [row[:3] for row in sizes[:2]] == [["1", "50.0 µs", "2.00×"], ["64", "5000 µs", "2.00×"]]
    assert ["your baseline", "40.0 µs", "9000 µs", "600 µs"] in sizes
    assert table(report, "As CUDA graph replays")[0] == ["eager torch", "450 µs", "1.50×"]
    assert "take 33.0 µs, which is not in that time" in report
    assert "Launch-bound at tokens = 1" in report
    assert table(report, "Accuracy") == [["normal", "7", "5.0e-06", "1.0e-05", "50%"]]


def test_the_search_takes_no_credit_for_a_kernel_from_the_bank(invent):
    search = invent()
    banked = search.derive(search.branch(search.idea(), 900), 500, author="bank")
    assert "#2 from the bank, takes" in run("report", search)
    search.tune(banked, 400)
    assert "#3 from the bank, tuned, takes" in run("report", search)


def test_how_much_code_is_shown(invent):
    search = invent()
    seed = search.branch(search.idea(), 500)
    for time_us in (400, 900):
        search.branch(search.idea(seed), time_us)
    added = {
        code: re.findall(r"^\+// (kernel \d)", run("report", search, "--code", code), re.M)
        for code in ("best", "all")
    }
    assert added == {"best": ["kernel 2"], "all": ["kernel 2", "kernel 3"]}
    assert "```" not in run("report", search, "--code", "none")


def test_the_plot_puts_points_where_their_figures_say(invent):
    page = run("report", climb(invent(), 750, 500), "--format", "html")
    ticks = dict(map(reversed, re.findall(r'y="([\d.]+)%" dy="4"[^>]*>([\d.]+×)', page)))
    points = re.findall(r'cy="([\d.]+)%" r="4"><title>#\d: \d+ µs, ([\d.]+×)', page)
    assert {label: y for y, label in points} == {
        label: ticks[label] for label in ("1.00×", "1.50×")
    }
