"""Times the workbench from outside, through a pseudo-terminal, against its targets.

    python benchmarks/workbench.py [--candidates 5000] [--size 200x60] [--keys 300]
        [--searches 250]

The sessions hold invented figures, and this script plays the engine. CPU time is the screen's
own, and says more than wall time does on a busy machine. Exits 1 if a target is missed. Linux only.
"""

import argparse
import fcntl
import itertools
import os
import pty
import random
import select
import statistics
import struct
import subprocess
import sys
import tempfile
import termios
import time
from contextlib import contextmanager
from multiprocessing import Event, Process
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from kerneltui.records.paths import bundled_kernels
from kerneltui.records.search import State, Status
from kerneltui.store.lease import Lease
from kerneltui.store.live import Activity, Live
from tests.tui import boards, sample

RESULTS_A_SECOND = 5
OPENINGS = 5
IDLE_S = 10
CANDIDATES_A_SEARCH = 30
# An installed package has its bytecode, so the first opening may write it.
UNSET = ("COLUMNS", "LINES", "PYTHONDONTWRITEBYTECODE")
SOURCES = [path.read_text() for path in sorted(bundled_kernels().glob("*/*.cu"))]


class Terminal:
    """`kerneltui open` on the far side of a pseudo-terminal."""

    def __init__(self, folder, size):
        self._master, slave = pty.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("HHHH", size[1], size[0], 0, 0))
        environment = {**os.environ, "TERM": "xterm-256color", "COLORTERM": "truecolor"}
        self.started = time.perf_counter()
        self._process = subprocess.Popen(
            [sys.executable, "-m", "kerneltui", "open", str(folder)],
            stdin=slave,
            stdout=slave,
            stderr=slave,
            env={k: v for k, v in environment.items() if k not in UNSET},
            start_new_session=True,
        )
        os.close(slave)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._process.kill()
        self._process.wait()
        os.close(self._master)

    def press(self, keys):
        os.write(self._master, keys.encode())

    def wait_for(self, text):
        seen = b""
        while text.encode() not in seen:
            if not select.select([self._master], [], [], 60)[0]:
                raise SystemExit(f"The screen never showed {text!r}.")
            seen = seen[-200:] + os.read(self._master, 1 << 16)

    def read_for(self, seconds):
        """The number of bytes that came."""
        count, deadline = 0, time.perf_counter() + seconds
        while (left := deadline - time.perf_counter()) > 0:
            if select.select([self._master], [], [], left)[0]:
                count += len(os.read(self._master, 1 << 16))
        return count

    def cpu_s(self):
        """By the process's own clock, which also counts the threads that have ended."""
        return time.clock_gettime(~self._process.pid << 3 | 2)  # as clock_getcpuclockid gives it

    def peak_mb(self):
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def opening(folder, size, expected="ranked of"):
    """The median wall and CPU seconds until the panes hold their contents."""
    runs = []
    for _ in range(OPENINGS):
        with Terminal(folder, size) as terminal:
            terminal.wait_for(expected)
            runs.append((time.perf_counter() - terminal.started, terminal.cpu_s()))
    return [statistics.median(figures) for figures in zip(*runs, strict=True)]


def play_engine(session, finished):
    draw = random.Random(1)
    with Lease(session.folder):
        session.add(Status(state=State.RUNNING))
        idea = session.idea("Results that stream in", 1)
        while not finished.wait(1 / RESULTS_A_SECOND):
            made = session.candidate(sample.timed(draw.uniform(480, 900)), idea, 1)
            session.flush()
            Live(session.folder).set_activity(Activity(judging=(made,)))
        session.add(Status(state=State.DONE)).flush()


@contextmanager
def streaming(session):
    finished = Event()
    engine = Process(target=play_engine, args=(session, finished))
    engine.start()
    try:
        yield
    finally:
        finished.set()
        engine.join()


def rows_of_round_one():
    """What the source pane shows at each row of the tree: an idea, and then its four kernels."""
    for idea in itertools.count(1):
        yield f"Idea {idea}"
        yield from (f"Version {4 * idea + offset}." for offset in range(-2, 2))


def key_times(terminal, rows, keys):
    """Walks down the rows, so that each key brings up something not seen before."""
    draw, times = random.Random(2), []
    for expected in itertools.islice(rows, keys):
        wall, cpu = time.perf_counter(), terminal.cpu_s()
        terminal.press("j")
        terminal.wait_for(expected)
        times.append((time.perf_counter() - wall, terminal.cpu_s() - cpu))
        terminal.read_for(draw.uniform(0.03, 0.12))
    wall, cpu = (sorted(figures) for figures in zip(*times, strict=True))
    for name, share, target in (("median", 0.5, None), ("95th percentile", 0.95, 50)):
        place = int(share * len(times))
        yield f"key to paint, {name}", wall[place] * 1e3, cpu[place] * 1e3, "ms", target


def measure(root, candidates, size, keys):
    """Yields a name, the figure, its CPU time if it has one, the unit and the target."""
    yield "first paint", *opening(sample.small(root / "small").folder, size), "s", 1
    session = sample.large(root / "large", candidates, sources=SOURCES)
    yield f"open {candidates:,} candidates", *opening(session.folder, size), "s", 2
    with Terminal(session.folder, size) as terminal:
        terminal.wait_for("ranked of")
        with streaming(session):
            terminal.wait_for("RUNNING")
            terminal.press("--gjj")
            terminal.read_for(2)
            yield from key_times(terminal, rows_of_round_one(), keys)
        yield from at_rest(terminal, cpu_target=2)


def at_rest(terminal, cpu_target):
    terminal.read_for(3)
    before = terminal.cpu_s()
    sent = terminal.read_for(IDLE_S)
    yield "idle CPU", (terminal.cpu_s() - before) / IDLE_S * 100, None, "%", cpu_target
    yield "idle output", sent, None, "bytes", 1
    yield "peak memory", terminal.peak_mb(), None, "MB", 250


def measure_boards(root, searches, size, keys):
    """The keys begin with the first paint, while the board is still reading its searches."""
    names = [f"{number}_problem" for number in range(1, searches + 1)]
    times = dict.fromkeys(names, 500)
    folders = {
        "suite": boards.suite(root / "suite", searches, CANDIDATES_A_SEARCH),
        "model": boards.model(root / "model", dict.fromkeys(names, 1), times, CANDIDATES_A_SEARCH),
    }
    for kind, folder in folders.items():
        yield f"first paint, {kind} of {searches}", *opening(folder, size, names[0]), "s", 1
        with Terminal(folder, size) as terminal:
            terminal.wait_for(names[0])
            terminal.wait_for(f"${searches * CANDIDATES_A_SEARCH * 0.02:.2f}")
            yield "all rows read", time.perf_counter() - terminal.started, None, "s", None
            yield from at_rest(terminal, cpu_target=10)
        with Terminal(folder, size) as terminal:
            terminal.wait_for(names[0])
            # Only the heading of the details has a name with no space before it.
            yield from key_times(terminal, (f"m{name}" for name in names), keys)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--candidates", type=int, default=5000)
    parser.add_argument("--size", default="200x60")
    parser.add_argument("--keys", type=int, default=300)
    parser.add_argument("--searches", type=int, default=250, help="on a board")
    options = parser.parse_args()
    if not 20 <= options.keys <= options.candidates // 13:
        parser.error("--keys must be from 20 to a thirteenth of --candidates: it walks one round")
    size = tuple(map(int, options.size.split("x")))
    print(f"{options.size}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    missed = False
    with tempfile.TemporaryDirectory() as root:
        os.environ["KERNELTUI_DATA_DIR"] = root
        for name, figure, cpu, unit, target in itertools.chain(
            measure(Path(root), options.candidates, size, options.keys),
            measure_boards(Path(root), options.searches, size, options.keys),
        ):
            over = target is not None and figure >= target
            missed |= over
            spent = "" if cpu is None else f"CPU {cpu:.2f} {unit}"
            goal = "" if target is None else f"{'MISSED' if over else 'met'}: under {target}"
            print(f"{name:32}{figure:8.2f} {unit:6}{spent:16}{goal}", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
