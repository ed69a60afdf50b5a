"""Handing over a card in exclusive-process mode, where only one process can have a context."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from kerneltui.device import driver
from kerneltui.device.card_lock import CardLock
from kerneltui.records.errors import UserError

_LOOK_SECONDS = 0.05
_HANDOVER_SECONDS = 15.0  # the driver frees an ended process's memory first


class SoleContext:
    """This process's claim on the card's context. Use it only during a turn.

    torch cannot give a context up, so `leave` must end the process. It is called between turns,
    when another process is refused a context. Without it, the context is kept for life.
    """

    def __init__(
        self,
        index: int,
        lock: CardLock,
        holders: Callable[[], list[int]],
        leave: Callable[[], None] | None,
    ) -> None:
        self._index, self._lock, self._holders, self._leave = index, lock, holders, leave
        self._is_ours = False
        self._in_use = threading.Lock()

    @contextmanager
    def held(self) -> Iterator[None]:
        if not self._is_ours:
            self._take()
            self._is_ours = True
            if self._leave:
                threading.Thread(target=self._yield, args=(self._leave,), daemon=True).start()
        with self._in_use:  # so that the thread disturbs no timing
            yield

    def vacate(self) -> None:
        """Frees the card for a program that this process starts."""
        self._take()
        driver.release_context(self._index)

    def _take(self) -> None:
        # Trying first leaves the others alone under MPS, whose clients can share the card.
        if driver.retain_context(self._index):
            return
        deadline = time.monotonic() + _HANDOVER_SECONDS
        with self._lock.asking_for_context():
            while not driver.retain_context(self._index):
                if time.monotonic() > deadline:
                    raise UserError(self._refusal())
                time.sleep(_LOOK_SECONDS)

    def _yield(self, leave: Callable[[], None]) -> None:
        while True:
            with self._in_use:
                if self._lock.is_context_wanted():
                    return leave()
            time.sleep(_LOOK_SECONDS)

    def _refusal(self) -> str:
        holders = self._holders()
        holder = f"process {holders[0]}" if holders else "another process"
        return (
            f"cuda:{self._index} is in exclusive-process mode, and {holder} has it. End that "
            "process, or choose another GPU with --device. A Python program that calls kerneltui "
            "must not have used this GPU itself."
        )
