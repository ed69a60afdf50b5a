import itertools

import pytest
import torch

pytestmark = pytest.mark.gpu


def test_timed_calls_fall_at_every_place_in_the_cycle_of_launches(monkeypatch):
    from kerneltui.device.cuda import Gpu

    launches, zero = [], torch.Tensor.zero_
    monkeypatch.setattr(torch.Tensor, "zero_", lambda tensor: launches.append(1) or zero(tensor))
    card = Gpu(0)
    with card.exclusive():
        counts = [card.time(lambda: len(launches))[1] for _ in range(200)]
    gaps = {after - before for before, after in itertools.pairwise(counts)}
    assert {gap % 4 for gap in gaps} == {0, 1, 2, 3}
