"""What the check on the card notices in tensors that are too large to be read at each call."""

import pytest
import torch

from tests.export import exports
from tests.export.exports import on_a_card_too

pytestmark = on_a_card_too


@pytest.fixture
def mends(load, device, monkeypatch):
    """Gives a function that checks the tensors once, and says whether that mended them."""
    package, model, _ = load("layered")
    model(x := torch.randn(2, 32, device=device))
    program = exports.program_of(package, x.device)
    monkeypatch.setattr(package.runtime.sentry, "_BLOCKS", 2)  # so a turn reads 16 KiB

    def watching(*tensors):
        count = torch.zeros((), device=device)
        check = program.sentry(tensors).mending(lambda: count.add_(1))

        def mends():
            count.zero_()
            check(program.gpu.stream())
            return bool(count)

        return mends

    return watching


def test_a_row_a_column_or_a_sparse_update_is_noticed_at_once(mends, device):
    torch.manual_seed(0)
    weight = torch.randn(160, 256, device=device)  # 11 turns, so a line in every 704 bytes
    check, sparse = mends(weight), torch.rand(weight.shape, device=device) < 0.01
    for index in (0, 77, -1, (..., 0), (..., 101), sparse):
        assert not check()
        weight[index] = weight[index].nextafter(weight.new_tensor(9))
        assert check()
    weight[[3, 4]] = weight[[4, 3]]
    assert check()


@pytest.mark.parametrize("place", [0, 1, 12, 13, 20_000, 39_999])
def test_any_byte_is_noticed_within_a_round_of_turns(mends, device, place):
    memory = torch.zeros(40_006, dtype=torch.uint8, device=device)
    check = mends(memory[3:-3])  # 11 turns, and neither end is aligned
    memory[:3] = memory[-3:] = 1
    assert not any(check() for _ in range(12))
    memory[3 + place] = 1
    assert sum(check() for _ in range(11)) == 1


def test_more_tensors_than_one_launch_takes(mends, device):
    tensors = [torch.zeros(length % 7, device=device) for length in range(130)]
    check = mends(*tensors)
    for places in ([1], [129], [5, 128]):
        for place in places:
            tensors[place][-1] += 1
        assert [check(), check()] == [True, False]
