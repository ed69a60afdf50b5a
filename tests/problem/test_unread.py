"""Text that a problem stores and never reads is left out, and text that it may read stays."""

import sys
import textwrap

import pytest

from kerneltui.problem.describe import trace_digest
from kerneltui.problem.sharing.sources import (
    is_same_code,
    is_stored_as,
    maybe_unread,
    read_part,
    shown_part,
    used_beside,
    used_part,
)
from kerneltui.problem.source import bundled_names, read_problem
from kerneltui.records.problem import ProblemSource, PythonSource

MAIN = """
import torch
import torch.nn.functional as F
from config import *

class Model(torch.nn.Module):
    def __init__(self, config):
        super().__init__()
        self.config = config

    def forward(self, x):
        c = key = self.config
        return {}

def get_init_inputs():
    return [CONFIG]

def get_inputs():
    return [torch.randn(4)]
"""
HEADER = """
import argparse, collections, dataclasses, os, pathlib, types, typing, pydantic, torch
@dataclasses.dataclass
class Config:
    size: int
    notes: object = None
    act: str = ""
"""


def problem(config, result="x * c.size"):
    files = {"p.py": MAIN.format(result), "config.py": HEADER + textwrap.dedent(config)}
    return ProblemSource(name="p", main="p.py", files=files)


UNREAD = {
    "a keyword": problem("CONFIG = Config(size=2, notes='LEAK')"),
    "a position": problem("CONFIG = Config(2, 'LEAK')"),
    "a constant": problem("A = 'LEAK'\nB = f'{A}/LEAK' + 'LEAK'\nCONFIG = Config(2, B)"),
    "a list and bytes": problem("CONFIG = Config(2, ['LEAK', (b'LEAK', {'a': '''\nLEAK'''})])"),
    "a default from the environment": problem(
        "CONFIG = Config(2, os.environ.get('A', 'LEAK'), os.getenv('B', 'LEAK'))"
    ),
    "a path": problem("CONFIG = Config(2, pathlib.Path('/home/LEAK/notes'))"),
    "set later": problem("CONFIG = Config(2)\nCONFIG.notes = 'LEAK'"),
    "replaced": problem("CONFIG = dataclasses.replace(Config(2, 'LEAK'), act='LEAK')"),
    "a factory": problem(
        "def make(who='LEAK'):\n    return Config(2, who, 'LEAK')\nCONFIG = make('LEAK')"
    ),
    "inherited, with defaults": problem(
        """
        @dataclasses.dataclass
        class More(Config):
            key: str = "LEAK"
            hosts: list = dataclasses.field(default_factory=lambda: ["LEAK"])
        CONFIG = More(2, "LEAK", "LEAK", "LEAK")
        """,
        "x * key.size",
    ),
    "a class with a method that nothing calls": problem(
        """
        class Own:
            def __init__(self, size, who, **rest):
                self.size, self.user = size, who
                self.db, self.rest = "LEAK", rest
            def log_in(self):
                print(self.user.strip(), self.db)
        CONFIG = Own(2, "LEAK", other="LEAK")
        """
    ),
    "a dict": problem(
        "CONFIG = {'size': 2, 'db': {'pw': 'LEAK'}}\nCONFIG['a'] = 'LEAK'\nCONFIG.update(b='LEAK')",
        "x * c['size']",
    ),
    "a dict that is spread": problem("A = dict(size=2, notes='LEAK')\nCONFIG = Config(**A)"),
    "presets": problem(
        "A = {'s': {'size': 2, 'db': 'LEAK'}, 'm': {'db': 'LEAK'}}\nB = 's'\nCONFIG = A[B]",
        "x * c['size']",
    ),
    "a namespace": problem("CONFIG = argparse.Namespace(size=2, db='LEAK')"),
    "a named tuple": problem(
        "from collections import namedtuple\nA = namedtuple('A', 'size db')\nCONFIG = A(2, 'LEAK')"
    ),
    "pydantic": problem(
        """
        class Own(pydantic.BaseModel):
            size: int
            db: str
            pw: pydantic.SecretStr
        CONFIG = Own(size=2, db="LEAK", pw=pydantic.SecretStr("LEAK"))
        """
    ),
    "a library's class": problem(
        "CONFIG = collections.OrderedDict(size=2, db='pg://LEAK', token='LEAK')", "x * c['size']"
    ),
    "beside a field that only a run shows to be read": problem(
        "CONFIG = Config(2, 'a LEAK', 'is KEPT')", "x * len(dataclasses.astuple(c)[2])"
    ),
}

ON_A_GPU = "{} if x.is_cuda else x"
READ = {
    "by its name": problem("CONFIG = Config(2, act='is KEPT')", ON_A_GPU.format("x * len(c.act)")),
    "under another name": problem(
        """
        class Own:
            def __init__(self, how):
                self.mode = how
        A = Config(2, act="is KEPT")
        CONFIG = Own(A.act)
        """,
        ON_A_GPU.format("x * len(c.mode)"),
    ),
    "by a computed key": problem(
        "CONFIG = {'cuda': {'torch.half': 'is KEPT'}}",
        ON_A_GPU.format("x * len(c[x.device.type][str(x.dtype)])"),
    ),
    "by a computed attribute": problem(
        "CONFIG = types.SimpleNamespace(cuda='is KEPT')",
        ON_A_GPU.format("x * len(getattr(c, x.device.type))"),
    ),
    "in a method": problem(
        """
        class Own:
            def pick(self, table, where):
                return table[where]
        CONFIG = {"cuda": "is KEPT"}
        """,
        ON_A_GPU.format("x * len(Own().pick(c, x.device.type))"),
    ),
    "spread into a library": problem(
        "CONFIG = Config(2, act='is KEPT')", ON_A_GPU.format("F.gelu(x, **dataclasses.asdict(c))")
    ),
    "a library's argument": problem("CONFIG = 1", ON_A_GPU.format("F.gelu(x, how='is KEPT')")),
    "a library's setting": problem(
        "CONFIG = collections.OrderedDict(size=2, backend='KEPT')", "x * c['size']"
    ),
    "by a check": problem(
        """
        class Own(pydantic.BaseModel):
            size: int
            db: str = pydantic.Field(max_length=7)
        CONFIG = Own(size=2, db="is KEPT")
        """
    ),
}


async def run(source):
    path = list(sys.path)
    try:
        return trace_digest(source)
    finally:
        sys.path[:] = path
        sys.modules.pop("config", None)


@pytest.mark.parametrize("whole", (UNREAD | READ).values(), ids=[*UNREAD, *READ])
async def test_only_the_text_that_may_be_read_stays(whole):
    shared = await read_part(used_part(whole), None, run)
    assert "LEAK" not in shared.model_dump_json()
    assert shared.model_dump_json().count("KEPT") == whole.model_dump_json().count("KEPT")
    assert await run(used_part(shared)) == await run(whole)
    assert is_stored_as(whole, shared)


@pytest.mark.parametrize("name", [name for name in READ if name != "by a check"])
def test_text_that_the_computation_may_read_is_shown(name):
    assert "KEPT" in shown_part(READ[name]).model_dump_json()


@pytest.mark.parametrize("name", ["a keyword", "a position", "a factory", "a dict"])
def test_a_source_that_was_stored_whole_does_not_show_it(name):
    assert "LEAK" not in shown_part(UNREAD[name]).model_dump_json()


@pytest.mark.parametrize("name", bundled_names())
def test_a_problem_with_no_such_text_is_not_run(name):
    whole = read_problem(name)
    assert not maybe_unread(whole)
    assert is_same_code(used_part(whole), whole)


async def test_a_change_to_text_that_is_read_makes_another_problem():
    def version(notes, act):
        return problem(
            f"CONFIG = Config(2, {notes!r}, {act!r})", "x * len(dataclasses.astuple(c)[2])"
        )

    stored = await read_part(used_part(version("a b", "c d")), None, run)
    assert is_stored_as(version("e f", "c d"), stored)
    assert not is_stored_as(version("a b", "c d e"), stored)


@pytest.mark.parametrize("is_added_later", [False, True])
async def test_a_baseline_keeps_only_the_fields_that_it_reads(is_added_later):
    whole = problem("CONFIG = Config(2, 'LEAK', 'KEPT')")
    mine = "from config import CONFIG\nclass ModelNew:\n    size = len(CONFIG.act)"
    files = {"mine.py": mine, "config.py": whole.files["config.py"]}
    baseline = PythonSource(main="mine.py", files=files)
    given = None if is_added_later else baseline
    stored = await read_part(used_part(whole, given), given, run)
    beside = used_beside(baseline, stored).files["config.py"]
    assert """Config(2, "[unread]", 'KEPT')""" in beside
    assert (beside == stored.files["config.py"]) != is_added_later
