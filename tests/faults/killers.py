"""Ways for a process to die with no chance to tidy up. Each is armed inside that process."""

import json
import os
import resource
import signal
import sys
from collections import Counter
from pathlib import Path

from kerneltui.store.writer import Writer

# The lines of these files are where a process can be told to die.
PLACES = {
    "creation": ("store/folder.py", "search/creation.py"),
    "inbox": ("store/inbox.py", "search/steering.py", "search/remote.py", "records/files.py"),
    "reply": ("llm/mailbox.py", "search/answers.py"),
    "store": ("store/writer.py", "store/lease.py", "store/spare.py"),
}


def at_line(place, number):
    """SIGKILL before the process runs its line of that place with this number."""
    seen = Counter()

    def on_line(here):
        seen[here] += 1
        if (here, seen[here]) == (place, number):
            os.kill(os.getpid(), signal.SIGKILL)

    _trace(on_line)


def in_commit(number):
    """Inside SQLite, when the journal is on the disk and only some of the pages are.

    No Python runs there, so the kernel does it: at the first write that would grow the file.
    """
    store, calls = Writer.append, Counter()

    def append(self, *arguments):
        calls["append"] += 1
        size = Path(self._connection.execute("PRAGMA database_list").fetchone()[2]).stat().st_size
        if calls["append"] >= number and self._spare._held and size > 40_000:
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
        store(self, *arguments)

    Writer.append = append


def census(path):
    """Kills nothing, and notes how many lines of each place were run."""
    seen, leave = Counter(), os._exit

    def report_and_leave(code):
        path.write_text(json.dumps(seen))
        leave(code)

    os._exit = report_and_leave
    _trace(lambda place: seen.update([place]))


def _trace(on_line):
    def on_call(frame, *_):
        for place, files in PLACES.items():
            if frame.f_code.co_filename.endswith(files):
                return lambda frame, event, _, place=place: step(place, frame, event)
        return None

    def step(place, frame, event):
        if event == "line":
            on_line(place)
        return frame.f_trace

    sys.settrace(on_call)
