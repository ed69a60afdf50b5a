import fcntl

import pytest

from kerneltui.device.card_lock import CardLock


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
