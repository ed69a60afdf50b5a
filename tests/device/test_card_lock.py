import fcntl
import signal
import subprocess
import sys
import threading

import pytest

from kerneltui.device import card_lock
from kerneltui.device.card_lock import CardLock
from kerneltui.records.errors import UserError


def test_a_turn_shuts_others_out_until_it_ends(tmp_path):
    with CardLock("GPU-1", tmp_path).turn(), CardLock("GPU-2", tmp_path).turn():
        other = (tmp_path / ".kerneltui-GPU-1.turn").open()
        with pytest.raises(BlockingIOError):
            fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)
    with other:
        fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)


def test_seats_count_our_own_users_of_a_card(tmp_path):
    locks = [CardLock(uuid, tmp_path) for uuid in ("GPU-1", "GPU-1", "GPU-2")]
    assert [lock.seated() for lock in locks] == [2, 2, 1]


def test_only_those_that_have_had_a_turn_are_on_the_card(tmp_path):
    """One that only waits has no CUDA context yet, and must not hide a stranger that has."""
    first, second = CardLock("GPU-1", tmp_path), CardLock("GPU-1", tmp_path)
    counts = []
    for lock in (first, first, second, first):
        with lock.turn():
            counts.append(lock.on_card())
    assert counts == [1, 1, 2, 2]


def test_a_suspended_holder_is_named_and_a_busy_one_is_waited_for(tmp_path, monkeypatch):
    monkeypatch.setattr(card_lock, "_LOOK_SECONDS", 0.01)
    monkeypatch.setattr(card_lock, "_SUSPENDED_SECONDS", 0.03)
    holds = "import fcntl, sys; fcntl.flock(f := open(sys.argv[1], 'w'), fcntl.LOCK_EX); "
    command = [
        sys.executable,
        "-uc",
        holds + "print(); input()",
        tmp_path / ".kerneltui-GPU-1.turn",
    ]
    lock = CardLock("GPU-1", tmp_path)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        holder.send_signal(signal.SIGSTOP)
        try:
            with pytest.raises(UserError, match=f"kill -CONT {holder.pid}"), lock.turn():
                pass
        finally:
            holder.send_signal(signal.SIGCONT)
        released = threading.Timer(0.2, holder.terminate)
        released.start()
        with lock.turn():  # the wait that was given up must not keep the lock
            assert holder.wait() == -signal.SIGTERM
