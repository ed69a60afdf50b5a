"""The tabs of the source pane."""

from kerneltui.judge.judge import Judge
from kerneltui.problem.source import read_problem
from kerneltui.records.card import ASSUMED_GPU
from kerneltui.records.measurement import Profile
from kerneltui.records.search import Profiled, State, Status
from kerneltui.store.lease import Lease
from kerneltui.store.live import Activity, Live
from kerneltui.tui.pages import syntax
from kerneltui.tui.pages.verdict import fault_lines
from kerneltui.tui.view import Item
from tests.tui.sample import INFO, KERNEL, timed


async def test_every_tab_of_a_candidate(opened, small):
    profile = Profile(counters=(("softmax", {"DRAM throughput": "88%"}),))
    small.add(Profiled(candidate=2, profile=profile)).flush()
    async with opened(small.folder, (120, 50)) as user:
        await user.select(2)
        for key, expected in {
            "1": [f"7 {KERNEL.splitlines()[6]}"],
            "2": [
                "-// Version 1. A row a block, any length.",
                "+// Version 2. A row a block, any length.",
            ],
            "3": ["It saves a pass over x.", "author local:writer"],
            "4": ["rank 3 of 4", "×1e5 1.2e-07 ≤ 1.0e-05"],
            "5": ["registers 40 a thread", "spills none", "DRAM throughput 88%", "Bound by DRAM"],
            "8": ["This is the code prompt of call 2."],
            "9": ["Here it is."],
            "0": ["# x: float32 [4096, 65536]", "return torch.softmax(x, dim=1)"],
        }.items():
            await user.press(key)
            rows = user.rows(user.bench.source)
            assert all(any(row.startswith(line) for row in rows) for line in expected), rows


async def test_every_tab_has_something_to_say_of_every_row(opened, small):
    small.call("ideas", parent=3)
    small.call("code", idea=3, parent=3, state="failed", error="The server is away.")
    small.candidate(None, 3, 3)
    async with opened(small.flush().folder) as user:
        source = user.bench.source
        for row in user.bench.outline.rows:
            user.bench.select(row)
            for tab in set(source.TABS) - ({"PTX", "SASS"} if row.kind == "candidate" else set()):
                source.switch_to(tab)
                assert any(line.plain for line in source.reader.page.lines), (row, tab)


async def test_edits_are_shown_as_what_goes_and_what_comes(opened, small):
    reply = "```cuda\n<<<<<<< SEARCH\nold;\n=======\nnew;\n>>>>>>> REPLACE\n```"
    call = small.call("code", reply, idea=3, parent=3, state="failed", error="Edit 1 is lost.")
    async with opened(small.flush().folder) as user:
        user.bench.select(Item("call", call.id))
        await user.press("9")
        styles = {line.plain: line.style for line in user.bench.source.reader.page.lines}
        assert (styles["old;"], styles["new;"]) == ("red", "green")
        await user.press("4")
        assert "Edit 1 is lost." in user.rows(user.bench.source)


async def test_an_idea_shows_the_call_that_wrote_it(opened, small):
    async with opened(small.folder) as user:
        await user.press("9")
        assert "Use a cluster" in user.bench.source.reader.page.text
        await user.press("j")
        assert "Prefetch the next row" in user.bench.source.reader.page.text


async def test_diff_against_a_marked_candidate(opened, small):
    async with opened(small.folder) as user:
        await user.select(6)
        await user.press("m", "*", "2")
        await user.sees("against marked #6")
        assert "+THREADS=512" in user.rows(user.bench.source)
        assert "-// Version 6." in user.reads()


async def test_compile_errors_jump_to_their_lines(opened, small):
    async with opened(small.folder, (100, 30)) as user:
        await user.select(4)
        await user.press("4", "!")
        await user.sees("33✗")
        await user.press("!")
        await user.sees("70✗")
        await user.press("4")
        await user.click_on("line 33:", user.bench.source)
        await user.sees("33✗")


async def test_the_real_compilers_errors_are_places_to_jump_to():
    lines = KERNEL.split("\n")
    lines[32], lines[49] = "  undefined_name;  // line 5: not this", "static_assert(false);"
    async with Judge(read_problem("softmax")) as judge:
        measurement = await judge.compile_only("\n".join(lines), {}, INFO, ASSUMED_GPU)
    assert list(fault_lines(measurement)) == [33, 50]
    assert fault_lines(measurement)[33] == 'identifier "undefined_name" is undefined'


async def test_code_streams_in_and_becomes_its_candidate(opened, small):
    call = small.call("code", idea=3, parent=3)
    small.add(Status(state=State.RUNNING)).flush()
    live = Live(small.folder)
    live.set_activity(Activity(calls=(call.id,)))
    with Lease(small.folder):
        async with opened(small.folder) as user:
            await user.sees("writing kernels")
            live.set_partial_reply(call.id, "Sure.\n```cuda\n// the first line")
            await user.sees("1  // the first line")
            live.set_partial_reply(call.id, f"Sure.\n```cuda\n{KERNEL}// the last so far")
            await user.sees("// the last so far")
            await user.press("j", "k")
            small.add(call.model_copy(update={"state": "answered"}))
            made = small.candidate(timed(900), 3, 3, call=call.id)
            small.flush()
            await user.until(lambda: user.bench.outline.current == ("candidate", made))
            assert ("call", call.id) not in user.bench.outline.rows


async def test_find_in_the_source(opened, small):
    async with opened(small.folder) as user:
        await user.press("*", "tab")
        await user.type("/__SYNCthreads")
        await user.press("enter")
        await user.sees("  __syncthreads();")


async def test_ptx_is_compiled_on_demand(opened, small):
    async with opened(small.folder) as user:
        await user.press("*", "6")
        await user.until(lambda: ".entry softmax" in user.bench.source.reader.page.text)
        assert ".maxntid 512" in user.bench.source.reader.page.text  # its tuned value


def test_colours_fall_on_the_right_characters():
    listing = syntax.Cuda("/* plan\nN = [4]\n*/\n" + "\n" * 40 + "/* é×\n*/ __shared__ float µ;")

    def coloured(line):
        return {line.plain[span.start : span.end]: span.style for span in line.spans}

    assert coloured(listing[1]) == {"N": syntax.STYLES["function"], "4": syntax.STYLES["number"]}
    assert coloured(listing[-1])["__shared__"] == syntax.STYLES["cuda"]
    assert coloured(listing[-1])["*/"] == syntax.STYLES["comment"]
