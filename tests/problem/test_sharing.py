"""What is left of a problem runs as the whole does, and holds nothing that it does not use."""

import sys
import textwrap

import pytest

from kerneltui.problem.load import load_module
from kerneltui.problem.sharing.sources import sharing_notice, shown_part, used_beside, used_part
from kerneltui.problem.source import bundled_names, read_problem
from kerneltui.records.problem import ProblemSource, PythonSource

CONFIG = '''
"""Keys are LEAK."""
import os

# The staging key is LEAK
TOKEN = "LEAK"  # rotated, LEAK
SIZE = 4  # not LEAK
# OLD = "LEAK"
'''


def problem(main, result="SIZE", overrides=None, **others):
    files = {"p.py": f"{textwrap.dedent(main)}\n\ndef get_inputs():\n    return {result}\n"}
    files |= {
        f"{name.replace('_', '/')}.py": textwrap.dedent(text) for name, text in others.items()
    }
    files = {name.replace("/init.py", "/__init__.py"): text for name, text in files.items()}
    return ProblemSource(name="p", main="p.py", files=files, overrides=overrides or {})


def with_config(config, result="SIZE"):
    return problem("from config import *\nimport config", result, config=config)


CASES = {
    "one constant": problem("from config import SIZE", config=CONFIG),
    "an unused import": problem(
        "from config import (\n  TOKEN,  # LEAK\n  SIZE,\n)", config=CONFIG
    ),
    "an attribute": problem("import config as c", "c.SIZE", config=CONFIG),
    "a star": with_config(CONFIG + "__all__ = ['SIZE', 'TOKEN']"),
    "in a function": problem(
        "def size():\n    import config\n    return config.SIZE", "size()", config=CONFIG
    ),
    "a package": problem(
        "import app.config\nfrom app import SIZE",
        "SIZE + app.config.SIZE",
        app_init="from .config import SIZE, TOKEN\nfrom . import keys",
        app_config=CONFIG,
        app_keys="A = 'LEAK'",
    ),
    "a folder with no __init__": problem("from app.config import SIZE", app_config=CONFIG),
    "the problem's own file": problem(
        """
        SIZE = 4

        # LEAK
        KEY = "LEAK"  # LEAK
        # LEAK
        @staticmethod
        def upload():
            return KEY

        if __name__ == "__main__":
            import config
            print(upload(), config.TOKEN)
        """,
        config=CONFIG,
    ),
    "a variable of the same name": problem(
        "token = 'LEAK'\ndef size(token):\n    return token", "size(4)"
    ),
    "one line": with_config("A = 'LEAK'; SIZE = 4; B = 'LEAK'\nC = 'LEAK'; D = 'LEAK'"),
    "one assignment": with_config("SIZE, TOKEN = 4, 'LEAK'"),
    "branches": with_config(
        """
        DEBUG = False
        if DEBUG: TOKEN = "LEAK"
        elif not DEBUG:
            SIZE = 4
            TOKEN = "LEAK"
        elif DEBUG == "LEAK":
            TOKEN = "LEAK"
        else:
            TOKEN = "LEAK"
        """
    ),
    "a try": with_config(
        """
        try:
            import no_such_package
            SIZE, URL = 1, "LEAK"
        except ImportError:
            SIZE = 4
            URL = "LEAK"
        """
    ),
    "calls that hand a key on": with_config(
        """
        import json, logging, os
        SIZE, TOKEN = [4], "LEAK"
        class Client:
            def __init__(self, settings, key):
                self.key = key
        client = Client(SIZE, TOKEN)
        json.dumps([SIZE, TOKEN])
        logging.debug(TOKEN)
        os.environ["HF_TOKEN"] = TOKEN
        os.environ.setdefault("DATABASE", "LEAK")
        """
    ),
    "the environment": with_config(
        "import os\nos.environ['WIDE'] = '4'\nos.environ['B'] = 'LEAK'\n"
        "SIZE = os.environ.pop('WIDE')"
    ),
    "changes to what is used": with_config(
        """
        SIZE, OTHER = {"a": [1], "b": {}}, []
        SIZE["a"].append(2)
        inner = SIZE["b"]
        inner["c"] = 3
        for part in SIZE.values():
            part.copy()
        def grow(sizes):
            sizes["d"] = 4
        grow(SIZE)
        def reset():
            global SIZE
            SIZE = [SIZE]
        unused = reset()
        OTHER.append("LEAK")
        """
    ),
    "a registry in another file": problem(
        "from config import SIZE\nfrom plugins import TOKEN",
        "sorted(SIZE)",
        config="SIZE = {}\ndef register(f):\n    SIZE[f.__name__] = f\n    return f",
        plugins="import config\nTOKEN = 'LEAK'\n@config.register\ndef gelu(): ...",
    ),
    "subclasses": with_config(
        """
        SIZE, KEY = [], "LEAK"
        class Base:
            def __init_subclass__(cls):
                SIZE.append(cls.__name__)
        class One(Base): ...
        """,
        "SIZE",
    ),
    "torch's settings": problem(
        "import torch\nimport config",
        "torch.get_default_dtype()",
        config=CONFIG + "import torch\ntorch.set_default_dtype(torch.float64)",
    ),
    "a key of a dict": with_config(
        "C = {'size': 4, 'db': 'LEAK', 'auth': {\n  'user': 'LEAK',  # LEAK\n}}", "C['size']"
    ),
    "a field of a class": with_config("class C:\n    size = 4\n    db = 'LEAK'  # LEAK", "C.size"),
    "fields of records that are imported by name": problem(
        "from config import C, D as d\ndef wide():\n    from config import N\n    return N.size",
        "C.size, d['size'], wide()",
        config="""
        import types
        class C:
            size = 4
            db = "LEAK"
        D = {"size": 4, "db": {"pw": "LEAK"}}
        N = types.SimpleNamespace(size=4, db="LEAK")
        """,
    ),
    "a record that is imported by name and handed on": problem(
        "from config import D", "D['size'], list(D.values())", config="D = {'size': 4, 'act': 'up'}"
    ),
    "a field of an instance": with_config(
        """
        import dataclasses
        @dataclasses.dataclass
        class C:
            api_key: str = "LEAK-1234"
            act: str = "gelu_pytorch_tanh"
        settings = C(api_key="LEAK-5678")
        """,
        "dataclasses.astuple(settings)[1]",
    ),
    "a method that nothing calls": with_config(
        """
        TOKEN = "LEAK-1234"
        def log_in():
            return TOKEN
        class C:
            def size(self):
                return 4
            @staticmethod
            def upload():
                return log_in()  # LEAK
        """,
        "C().size()",
    ),
    "a file that it writes": with_config(
        """
        import pathlib
        SOURCE = pathlib.Path(__file__).with_name("kernel.cu")
        SOURCE.write_text("one")
        with open(SOURCE, "a") as file:
            file.write("two")
        pathlib.Path(__file__).with_name("notes").write_text("LEAK")
        """,
        "SOURCE.read_text()",
    ),
    "a module that is handed on": problem(
        "import config",
        "[getattr(config, n.upper()) for n in ['size']]",
        config=CONFIG + "del TOKEN",
    ),
    "a name in a string": problem(
        "def gelu(): return 4\ndef upload(): return 'LEAK'", "globals()['gelu']()"
    ),
    "a name that cannot be followed": problem(
        "__all__ = ['gelu']\ndef gelu(): return 4\nKEY = 'LEAK'", "globals()['GELU'.lower()]()"
    ),
    "--set": problem(
        "SIZE, wide, spare, KEY = 1, 2, 3, 'LEAK'", overrides={"SIZE": "2 * wide", "spare": "1"}
    ),
}


@pytest.fixture
def result(monkeypatch):
    import torch

    def result(source):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "path", list(sys.path))
            patch.setattr("os.environ", dict(sys.modules["os"].environ))
            try:
                return load_module(source, source.overrides).get_inputs()
            finally:
                torch.set_default_dtype(torch.float32)
                for name in [
                    n for n in sys.modules if n.split(".")[0] in ("config", "app", "plugins")
                ]:
                    del sys.modules[name]

    return result


@pytest.mark.parametrize("whole", CASES.values(), ids=CASES)
def test_the_used_part_gives_the_same_and_holds_no_more(whole, result):
    used = used_part(whole)
    assert "LEAK" not in used.model_dump_json()
    assert result(used) == result(whole)
    assert used_part(used) == used
    assert used.text.count("\n") == whole.text.count("\n")  # an error names the user's line


@pytest.mark.parametrize("name", bundled_names())
def test_a_file_that_uses_all_its_code_is_left_as_it_is(name):
    assert used_part(read_problem(name)) == read_problem(name)


def test_checks_and_custom_operators_stay():
    main = """
        import torch
        SIZE, KEY = 4, "LEAK"
        assert SIZE % 2 == 0
        assert KEY != "LEAK!"
        library = torch.library.Library("mine", "DEF")
        library.define("twice(Tensor x) -> Tensor")
        """
    text = used_part(problem(main, "torch.ops.mine.twice, SIZE")).text
    assert ("assert SIZE" in text, "library.define" in text, "LEAK" in text) == (True, True, False)


def test_a_credential_that_is_used_is_hidden_from_readers_and_pointed_out():
    config = "HF_TOKEN = 'LEAK-1234'\nURL = 'pg://me:LEAK@db/x'\npad_token = '<|endoftext|>'\nB = 1"
    whole = problem("import config as c", "c.HF_TOKEN, c.URL, c.pad_token", config=config)
    assert shown_part(whole).files["config.py"] == (
        'HF_TOKEN = "[hidden]"\nURL = "[hidden]"\npad_token = \'<|endoftext|>\'\n'
    )
    assert "p.py; config.py (HF_TOKEN, URL, pad_token)." in sharing_notice(whole)
    assert "credential: HF_TOKEN in config.py, URL in config.py." in sharing_notice(whole)


def test_a_baseline_runs_on_the_same_files_as_its_problem():
    whole = problem("from config import SIZE", config=CONFIG + "BLOCK = 8\n")
    mine = (
        "from p import SIZE\nimport config\nKEY = 'LEAK'\nclass ModelNew:\n    n = SIZE, config.{}"
    )
    for name, together in (("SIZE", False), ("BLOCK", True)):
        baseline = PythonSource(main="mine.py", files={"mine.py": mine.format(name), **whole.files})
        stored = used_part(whole, baseline if together else None)
        beside = used_beside(baseline, stored)
        assert beside.files.items() > stored.files.items()
        assert "LEAK" not in beside.model_dump_json()
        assert "BLOCK" not in shown_part(stored).model_dump_json()
    assert "BLOCK = 8" in used_beside(baseline, used_part(whole)).files["config.py"]
