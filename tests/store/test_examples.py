"""The bundled searches open whole. They guard the stored format: never rewrite them to pass."""

import json
from collections import defaultdict
from contextlib import closing
from pathlib import Path

import pytest

from kerneltui.app.model.results import optimized
from kerneltui.app.sessions import copy_example
from kerneltui.records.base import Record, digest
from kerneltui.records.paths import bundled_examples
from kerneltui.store.database import Database
from kerneltui.store.folder import is_example
from kerneltui.store.schema import KINDS
from kerneltui.store.session import Session

# name -> candidates, the best's id and its time in µs
EXPECTED = {
    "conv2d-mailbox": (28, 28, 58.8),
    "layernorm-mailbox": (29, 25, 148.3),
    "mlp_norm-mailbox": (28, 24, 97.7),
}
RELEASED_RECORDS = {"conv2d-mailbox": 292, "layernorm-mailbox": 290, "mlp_norm-mailbox": 279}
MODEL = "resnet18-mailbox"
# For each field, a digest of its values in all the examples. Add lines; never change one.
FIELDS = json.loads(Path(__file__).with_name("example_fields.json").read_text())


def leaves(value, field, place):
    """Each plain value with its field's name and its place, so that a new field moves no other."""
    if isinstance(value, Record):
        for name, inner in value:
            yield from leaves(inner, f"{field}.{name}", place)
    elif isinstance(value, dict | tuple) and value:
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(inner, field, (*place, key))
    else:
        yield field, (place, value)


def field_digests():
    kinds, values = {record_type: kind for kind, record_type in KINDS.items()}, defaultdict(list)
    for name in EXPECTED:
        with closing(Database(bundled_examples() / name / "session.db", writable=False)) as store:
            for seq, record in list(store.records_after(0))[: RELEASED_RECORDS[name]]:
                for field, value in leaves(record, kinds[type(record)], (name, seq)):
                    values[field].append(value)
    return {field: digest(json.dumps(found))[:12] for field, found in values.items()}


def test_every_stored_value_is_read_as_it_always_was():
    """A default counts too: it is the value of a record from before its field."""
    found = field_digests()
    assert {field: found.get(field) for field in FIELDS} == FIELDS


def test_every_example_is_listed():
    found = {path.parent.name for path in bundled_examples().glob("*/session.db")}
    assert found == {*EXPECTED, MODEL}


def test_a_copy_of_the_models_example_has_its_regions(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert is_example(bundled_examples() / MODEL / "regions" / "whole")
    with Session(copy_example(bundled_examples() / MODEL)) as session:
        found = optimized(session)
    assert [(region["best"], round(region["best_us"])) for region in found.regions] == [(2, 83)]
    assert [kernel.region for kernel in found.result.kept] == ["whole"]


@pytest.mark.parametrize("name", EXPECTED)
def test_an_example_opens_whole(name):
    with Session(bundled_examples() / name) as session:
        best = session.best
        time_us = round(session.timing(best.id).median_us, 1)
        assert (len(session.candidates), best.id, time_us) == EXPECTED[name]
        assert (session.status.state, sorted(session.rounds)) == ("done", list(range(6)))
        assert session.profiles[best.id].stalls
        assert session.lineage(best.id)[0].round == 0
        assert all("/* plan" in session.text(c.source) for c in session.candidates.values())
        assert all(session.text(c.prompt) and session.text(c.reply) for c in session.calls.values())
