"""The bundled searches open whole. They guard the stored format: never rewrite them to pass."""

import pytest

from kerneltui.records.paths import bundled_examples
from kerneltui.store.session import Session

# name -> candidates, the best's id and its time in µs
EXPECTED = {
    "conv2d-mailbox": (28, 28, 58.8),
    "layernorm-mailbox": (29, 25, 148.3),
    "mlp_norm-mailbox": (28, 24, 97.7),
}


def test_every_example_is_listed():
    assert {path.parent.name for path in bundled_examples().glob("*/session.db")} == set(EXPECTED)


@pytest.mark.parametrize("name", EXPECTED)
def test_an_example_opens_whole(name):
    with Session(bundled_examples() / name) as session:
        best = session.best
        time_us = round(session.timing(best.id).median_us, 1)
        assert (len(session.candidates), best.id, time_us) == EXPECTED[name]
        assert (session.status.state, sorted(session.rounds)) == ("done", list(range(6)))
        assert session.lineage(best.id)[0].round == 0
        assert all("/* plan" in session.text(c.source) for c in session.candidates.values())
        assert all(session.text(c.prompt) and session.text(c.reply) for c in session.calls.values())
