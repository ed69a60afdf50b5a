import pytest
import torch
import torch.nn.functional as F
from torch import nn

import kerneltui
from kerneltui.problem.describe import describe
from kerneltui.problem.source import read_problem


def shapes(written, *overrides, dynamic=None):
    info = describe(read_problem(str(written.path), overrides, dynamic=dynamic))
    return {name: tensor.shape for name, tensor in info.tensors.items()}


def test_equal_lengths_are_told_apart_and_the_weights_follow_their_own(captured):
    model = nn.Sequential(nn.Linear(16, 64), nn.Linear(64, 16))
    written = captured(model, torch.randn(16, 16, 16))
    assert shapes(written, "tokens=5")["out"] == (16, 5, 16)
    assert shapes(written, "tokens=5")["self[0].weight"] == (64, 16)
    assert shapes(written, "features=10")["self[0].weight"] == (40, 10)
    assert shapes(written, dynamic="batch=1..100")["out"] == (100, 16, 16)


def test_axes_that_must_agree_share_a_name(captured):
    def attend(x, mask):
        return (x @ x.mT).masked_fill(mask, -torch.inf).softmax(-1) @ x

    written = captured(attend, torch.randn(2, 6, 4), torch.ones(6, 6).triu(1).bool())
    assert shapes(written, "tokens=9")["mask"] == (9, 9)
    assert torch.equal(written.module.get_inputs()[1], torch.ones(6, 6).triu(1).bool())


def test_indices_are_drawn_for_the_axis_that_they_index(captured):
    written = captured(lambda x, at: x[at.long()], torch.randn(40, 3), torch.zeros(200).int())
    written.module.rows = 5
    assert written.module.get_inputs()[1].unique().tolist() == [0, 1, 2, 3, 4]


def test_labels_are_drawn_for_the_classes(captured):
    written = captured(F.cross_entropy, torch.randn(300, 7), torch.randint(3, (300,)))
    assert written.module.get_inputs()[1].max() == 6


def test_scattered_places_stay_distinct(captured):
    def store(cache, at, rows):
        return cache.index_copy(0, at, rows)

    written = captured(store, torch.randn(30, 2), torch.randperm(30)[:25], torch.randn(25, 2))
    assert len(written.module.get_inputs()[1].unique()) == 25


@pytest.mark.parametrize(
    ("example", "holds"),
    [
        (torch.rand(8, 50) + 3, lambda t: t.min() > 2.9),
        (torch.randn(8, 50).softmax(-1), lambda t: torch.allclose(t.sum(-1), torch.ones(8))),
        (torch.randn(8, 50) * 30 + 7, lambda t: 20 < t.std() < 40),
        (torch.zeros(8, 50), lambda t: t.std() > 0.5),
        (torch.arange(50).repeat(8, 1), lambda t: (t == torch.arange(50)).all()),
        (torch.tensor([0, 3, 4, 9]), lambda t: (t[0], t[-1]) == (0, 9) and (t.diff() >= 0).all()),
        (torch.ones(8, 50).long(), lambda t: t[:, 0].all() and (t.diff() <= 0).all()),
        (torch.ones(8, 50).bool(), lambda t: t[:, 0].all() and not t.all()),
        (torch.eye(50).roll(1, 0).bool(), lambda t: t.any(-1).all() and t.float().mean() < 0.3),
        (
            torch.full((9, 9), -torch.inf).triu(1),
            lambda t: torch.equal(t, torch.full((9, 9), -torch.inf).triu(1)),
        ),
        (torch.randn(8, 50).to(torch.float8_e4m3fn), lambda t: t.float().std() > 0.5),
        (torch.tensor(2.0), lambda t: t > 0),
    ],
)
def test_a_draw_is_like_its_example(captured, example, holds):
    [drawn] = captured(lambda x: x.float() * 2, example).module.get_inputs()
    assert (drawn.shape, drawn.dtype) == (example.shape, example.dtype)
    assert holds(drawn)


def test_draws_that_forward_does_not_take_are_pointed_out(tmp_path):
    square = torch.randn(9, 9)
    with pytest.warns(UserWarning, match=r"forward fails on what get_inputs\(\) draws.*Edit it"):
        kerneltui.capture(
            torch.linalg.cholesky, square @ square.T + torch.eye(9), path=tmp_path / "p.py"
        )


def test_an_in_place_update_is_kept(tmp_path):
    def accumulate(total, x):
        total.add_(x)

    total = torch.ones(3, 4)
    path = kerneltui.capture(accumulate, total, torch.randn(3, 4), path=tmp_path / "p.py")
    assert describe(read_problem(str(path))).updated_inputs == ("total",)
    assert torch.equal(total, torch.ones(3, 4))
