"""The real command line in a process of its own, with a stand-in judge, started in milliseconds."""

import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

import openai.resources.chat  # noqa: F401 - loaded once, and not by each child

import kerneltui.cli.headless
import kerneltui.judge.judge
import kerneltui.judge.opening
from kerneltui.cli.main import main
from kerneltui.engine import caller
from tests.engine.standins import Machine

PATIENCE_S = 120
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload([__name__])


class Run:
    """Runs the commands in turn, until one fails. `before` is called first, in that process."""

    def __init__(self, *commands, before=None):
        with tempfile.NamedTemporaryFile(
            dir=os.environ["KERNELTUI_CACHE_DIR"], delete=False
        ) as log:
            self._log = Path(log.name)
        lines = [list(map(str, command)) for command in commands]
        self.process = _CONTEXT.Process(
            target=_carry_out, args=(lines, dict(os.environ), self._log, before)
        )
        self.process.start()

    def wait(self, seconds=PATIENCE_S):
        """Its exit code. It is killed if it takes longer."""
        self.process.join(seconds)
        self.process.kill()
        self.process.join()
        return self.process.exitcode

    @property
    def output(self):
        return self._log.read_text()


def succeeds(*command, before=None):
    run = Run(command, before=before)
    assert run.wait() == 0, run.output
    return run.output


def refusal(*command, before=None):
    """The one message with which it fails."""
    run = Run(command, before=before)
    assert run.wait() == 2, run.output
    assert "Traceback" not in run.output
    assert run.output.count("kerneltui: ") == 1
    return run.output.partition("kerneltui: ")[2]


def _carry_out(commands, environment, log, before):
    os.environ.clear()
    os.environ.update(environment)
    sys.stdout = sys.stderr = log.open("w", buffering=1)
    kerneltui.judge.opening.Judge = kerneltui.judge.judge.Judge = Machine()
    caller._MAILBOX_POLL_S = 0.01
    if before:
        before()
    for command in commands:
        sys.argv[1:] = command
        try:
            main()
        except SystemExit as ending:
            if ending.code:
                raise
