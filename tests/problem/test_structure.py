import pytest
import torch

from kerneltui.problem.kinds import RAMPS
from kerneltui.problem.structure import find_structure


def square():
    return torch.rand(24, 24)


def symmetric():
    return (a := square()) + a.T


@pytest.mark.parametrize(
    ("make", "holds"),
    [
        (symmetric, lambda t: torch.equal(t, t.T)),
        (lambda: (a := square()) - a.T, lambda t: torch.equal(t, -t.T)),
        (lambda: square().triu(), lambda t: torch.equal(t, t.triu())),
        (lambda: torch.rand(24).diag(), lambda t: torch.equal(t, t.diag().diag())),
        (lambda: square().tril(-1) + torch.eye(24), lambda t: (t.diag() == 1).all()),
        (
            lambda: symmetric().fill_diagonal_(0),
            lambda t: torch.equal(t, t.T) and not t.diag().any(),
        ),
        (lambda: square().softmax(0), lambda t: torch.allclose(t.sum(0), torch.ones(24))),
        (lambda: square().log_softmax(1), lambda t: torch.allclose(t.exp().sum(1), torch.ones(24))),
        (lambda: square().sort().values, lambda t: (t.diff() >= 0).all()),
    ],
    ids=range(9),
)
def test_other_draws_keep_the_structure_and_take_new_values(make, holds):
    torch.manual_seed(0)
    given, draw = make(), torch.empty(24, 24)
    RAMPS.fill(draw)
    assert not holds(draw)
    imposed = find_structure(given, make()).impose(draw)
    assert holds(imposed)
    assert not torch.allclose(imposed, given)


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.randint(10, (50,)),
        lambda: torch.rand(50) > 0.5,
        lambda: torch.randint(2, (50,)).float() * 2 - 1,
        lambda: torch.full((24, 24), -torch.inf).triu(1),
        lambda: (a := square()) @ a.T + torch.eye(24),
        lambda: torch.nn.functional.normalize(square()),
    ],
    ids=["labels", "mask", "signs", "additive mask", "positive definite", "unit rows"],
)
def test_what_we_cannot_make_comes_from_the_problem(make):
    torch.manual_seed(0)
    assert find_structure(make(), make()).as_given


@pytest.mark.parametrize(
    "make", [square, lambda: torch.randn(3), lambda: torch.zeros(9), lambda: square().half()]
)
def test_plain_draws_have_none(make):
    torch.manual_seed(0)
    structure = find_structure(make(), make())
    assert (structure.impose, structure.as_given) == (None, False)
