"""`kill -9` at seeded moments of a search with a server, a mailbox and commands; then `resume`."""

import itertools
import json
import os
import random
import shutil
import signal
import threading
import time
from collections import Counter
from contextlib import closing, contextmanager
from functools import partial
from types import SimpleNamespace

import pytest

from kerneltui.app.sessions import current_status
from kerneltui.records.search import USER, State
from kerneltui.store.database import Database
from kerneltui.store.folder import is_session
from kerneltui.store.inbox import Inbox
from kerneltui.store.session import Session
from tests.engine.standins import answer_path, competent, prompts
from tests.faults import killers
from tests.faults.commandline import Run, succeeds

MOMENTS = (*killers.PLACES, "commit", "instant")
POINTS = int(os.environ.get("KILL_POINTS", len(MOMENTS)))
TITLES = ("First of mine", "Second of mine")
APPENDS = 40  # a whole search makes more


def script(problem, folder, flags):
    return [
        ["new", problem, "--session", folder, *flags, "--model", "mailbox"],
        *(["idea", "add", folder, title] for title in TITLES),
        ["resume", folder, "--headless"],
    ]


@contextmanager
def answering_mail(folder):
    ended = threading.Event()

    def answer():
        while not ended.wait(0.02):
            for prompt in prompts(folder):
                draft = folder.with_name("answer")
                draft.write_text(competent(SimpleNamespace(prompt=prompt.read_text())).text)
                os.utime(draft, (0, 0))  # long settled
                draft.replace(answer_path(prompt))

    thread = threading.Thread(target=answer)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


@pytest.fixture(scope="module")
def lengths(tmp_path_factory, problem, flags):
    """How long an unharmed run is, by each moment's measure."""
    folder = tmp_path_factory.mktemp("unharmed") / "session"
    counts = folder.with_name("counts.json")
    with answering_mail(folder):
        run = Run(*script(problem, folder, flags), before=partial(killers.census, counts))
        began = time.monotonic()
        assert run.wait() == 0, run.output
    return {
        **json.loads(counts.read_text()),
        "commit": APPENDS,
        "instant": time.monotonic() - began,
    }


def kill(commands, folder, moment, reach):
    """Runs differ in length, so one that ends first is tried again with an earlier death."""
    while True:
        with answering_mail(folder):  # it must have ended before the folder is removed
            if moment == "instant":
                code = (run := Run(*commands)).wait(reach)
            else:
                arm = killers.in_commit if moment == "commit" else partial(killers.at_line, moment)
                code = (run := Run(*commands, before=partial(arm, 1 + int(reach)))).wait()
        if code:
            assert -code == (signal.SIGXFSZ if moment == "commit" else signal.SIGKILL), run.output
            return run
        shutil.rmtree(folder)
        reach *= 0.7


def log_of(folder):
    with closing(Database(folder / "session.db", writable=False)) as database:
        return database.records_after(0)


@pytest.mark.parametrize(("seed", "moment"), list(zip(range(POINTS), itertools.cycle(MOMENTS))))
def test_a_killed_search_loses_and_repeats_nothing(
    seed, moment, lengths, problem, folder, flags, server
):
    commands = script(problem, folder, flags)
    killed = kill(commands, folder, moment, random.Random(seed).random() * lengths[moment])
    if moment == "commit":
        assert (folder / "session.db-journal").read_bytes()[:4] == b"\xd9\xd5\x05\xf9"  # hot
    if not is_session(folder):  # then nothing of it is in the way
        assert "Created" not in killed.output
        succeeds(*commands[0])
    inbox, log, asked = Inbox(folder), log_of(folder), len(server.calls)
    posted = [getattr(inbox.read(name), "title", None) for name in inbox.waiting()]
    with Session(folder) as before:
        assert current_status(before).state is not State.RUNNING
        known = {idea.title for idea in before.ideas.values()}
        assert known >= set(TITLES[: killed.output.count("Added idea")])
        unpaid = Counter(before.text(call.prompt) for call in before.pending_calls.values())
        paid = {before.text(c.prompt) for c in before.calls.values() if c.reply}
    with answering_mail(folder):
        succeeds("resume", folder, "--headless")

    assert log_of(folder)[: len(log)] == log
    with Session(folder) as after:
        assert (after.status.state, max(after.rounds)) == (State.DONE, 2)
        own = [idea.title for idea in after.ideas.values() if idea.author == USER]
        assert own == [title for title in TITLES if title in known or title in posted]
        assert not {call.prompt for call in server.calls[asked:]} & (paid - set(unpaid))
        assert all(after.calls[c.id] == c for c in before.calls.values() if c.reply)
        check_each_thing_happened_once(after)


def check_each_thing_happened_once(session):
    calls, candidates = session.calls.values(), session.candidates
    written = [call.id for call in calls if call.kind != "ideas"]
    assert sorted(candidate.call for candidate in candidates.values()) == written
    assert all(len(session.measurements(number)) == 1 for number in candidates)
    repaired = [call.parent for call in calls if call.kind == "repair"]
    wrong = [c for c in candidates.values() if not session.timing(c.id)]
    assert sorted(repaired) == [c.id for c in wrong if session.calls[c.call].kind == "code"]
    assert not Inbox(session.folder).waiting()
