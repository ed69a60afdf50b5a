"""`cmd:COMMAND`, with real programs."""

import asyncio
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from kerneltui.llm.command import command_words
from kerneltui.llm.model import CallFailed, ReplyCut, Request
from kerneltui.records import processes
from kerneltui.records.errors import UserError
from tests.engine.standins import until
from tests.llm.server import OPENAI_KEY

REQUEST = Request(1, "code", "Write a kernel: µs × 2 $(date).\n", max_output_tokens=500)
LINGERS = "sleep 600 & echo $! >{}; echo begun; "


def shell(script):
    return f"cmd:sh -c {shlex.quote(script)}"


def has_ended(pid_file):
    process = processes.process(int(pid_file.read_text()))
    return process is None or process.is_zombie


async def test_the_prompt_goes_in_and_the_reply_comes_out(connect):
    request = replace(REQUEST, prompt=REQUEST.prompt * 9000, max_output_tokens=200_000)
    model = connect("cmd:cat")
    reply = await model.complete(request)
    assert reply.text == request.prompt
    assert (reply.usage.tokens, reply.usage.usd) == (2 * 102_000, None)
    assert reply.usage.tokens <= model.worst_case(request).tokens


async def test_no_shell_reads_the_command(connect):
    reply = await connect("cmd:echo '$HOME  x' ; * | b").complete(REQUEST)
    assert reply.text == "$HOME  x ; * | b\n"


async def test_it_runs_in_an_empty_folder_that_is_then_removed(connect):
    model = connect(shell("ls -A; pwd; touch left"))
    folders = [(await model.complete(REQUEST)).text.splitlines() for _ in range(2)]
    assert all(len(lines) == 1 and not Path(lines[0]).exists() for lines in folders)


async def test_colours_and_progress_are_not_part_of_the_reply(connect):
    model = connect(shell(r"echo thinking >&2; printf '\033[1mint\033[0m x;\r\n'"))
    assert (await model.complete(REQUEST)).text == "int x;\n"


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("echo half; echo Bad key $OPENAI_API_KEY >&2; exit 3", r"status 3 \(Bad key \[hidden\]\)"),
        ("echo Not logged in; exit 1", r"\(Not logged in\)"),
        ("true", "empty"),
        ("kill -SEGV $$", "status -11"),
    ],
)
async def test_a_failure_is_named(connect, script, cause):
    with pytest.raises(CallFailed, match=cause):
        await connect(shell(f"ulimit -c 0; {script}")).complete(REQUEST)


async def test_endless_output_is_cut_at_the_cap(connect):
    model = connect(shell("while :; do printf %0900d 0; sleep 0.01; done"))
    with pytest.raises(ReplyCut) as cut:
        await model.complete(REQUEST)
    assert cut.value.usage == model.worst_case(REQUEST)


def test_a_command_may_not_hold_a_key(server):
    with pytest.raises(UserError, match="must hold no key"):
        command_words(f"cmd:cat --key {OPENAI_KEY}")


async def test_the_deadline_ends_it_and_all_that_it_started(connect, tmp_path):
    model = connect(shell(LINGERS.format(pid := tmp_path / "pid") + "wait"), deadline_s=1)
    with pytest.raises(CallFailed, match="within 1 s") as late:
        await model.complete(REQUEST)
    assert late.value.partial == "begun\n"
    await until(lambda: has_ended(pid))


async def test_a_child_that_it_leaves_is_not_waited_for(connect, tmp_path):
    reply = await connect(shell(LINGERS.format(pid := tmp_path / "pid"))).complete(REQUEST)
    assert reply.text == "begun\n"
    await until(lambda: has_ended(pid))


async def test_a_cancelled_call_ends_it(connect, tmp_path):
    model, texts = connect(shell(LINGERS.format(pid := tmp_path / "pid") + "wait")), asyncio.Queue()
    call = asyncio.create_task(model.complete(REQUEST, texts.put_nowait))
    assert await texts.get() == "begun\n"
    call.cancel()
    await until(lambda: has_ended(pid))


CALLER = """
import asyncio, sys
from kerneltui.llm.command import CommandModel
from kerneltui.llm.model import Request
from kerneltui.llm.prices import FREE

call = CommandModel(sys.argv[1], FREE, 600).complete(Request(1, "code", "", 99), print)
asyncio.run(call)
"""


async def test_it_ends_with_an_engine_that_is_killed(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    spec = shell(LINGERS.format(pid := tmp_path / "pid") + "wait")
    with subprocess.Popen([sys.executable, "-uc", CALLER, spec], stdout=subprocess.PIPE) as engine:
        assert engine.stdout.readline() == b"begun\n"
        engine.kill()
    await until(lambda: has_ended(pid))
