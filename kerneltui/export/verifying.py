"""What `verify` asks of a package: which kernels a card would run, and the package's own test."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from kerneltui.export.packaged import Packaged
from kerneltui.judge.workers import worker_environment
from kerneltui.records.card import Card
from kerneltui.records.sizes import Point

_TEST_SECONDS = 1800


def chosen_on(card: Card, kernels: Sequence[Packaged]) -> list[Packaged]:
    """As the package chooses: first the kernel of the most alike card, and then the narrowest."""

    def rank(kernel: Packaged) -> tuple[object, ...]:
        own = kernel.facts.setup.card
        return own.name != card.name, own.sm_count != card.sm_count, kernel.breadth, kernel.folder

    usable = sorted((kernel for kernel in kernels if kernel.runs_on(card)), key=rank)
    return [k for place, k in enumerate(usable) if not any(_covers(o, k) for o in usable[:place])]


def own_test_failure(package: Path) -> str | None:
    """It runs the very binaries and launcher that ship, under this machine's torch."""
    folder = package.resolve()
    try:
        done = subprocess.run(
            [sys.executable, "-B", "-m", f"{folder.name}.test_kernel"],
            cwd=folder.parent,
            env=worker_environment(),
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_TEST_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return f"it did not end within {_TEST_SECONDS} s"
    if not done.returncode:
        return None
    return done.stderr.strip()[-4000:] or f"it ended with status {done.returncode}"


def _covers(one: Packaged, other: Packaged) -> bool:
    wide, narrow = one.facts.setup.problem.dynamic, other.facts.setup.problem.dynamic
    if not (wide and narrow):
        return True
    corners = (
        Point(narrow.named(corner)[name] for name in wide.names) for corner in narrow.corners
    )
    # Between the corners, only a bound that both have is known to hold.
    holds_between = not wide.listed_only and set(wide.bounds) <= set(narrow.bounds)
    return (narrow.listed_only or holds_between) and all(map(wide.holds, corners))
