import functools
import resource

import pytest

from kerneltui.export.cpp import formats
from kerneltui.judge import compiler
from tests.conftest import InProcess
from tests.export import exports
from tests.export.cpp.programs import HERE, FakeCard


@pytest.fixture(scope="module", autouse=True)
def quick_exports():
    """The tests build what is exported, so the export need not try that first."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compiler, "ForkServer", InProcess)
        patch.setattr(resource, "setrlimit", lambda *_: None)
        patch.setattr(formats, "build_trouble", lambda header: None)
        yield


@pytest.fixture(scope="session")
def case():
    return functools.cache(lambda name: exports.verified(HERE / "cases" / name / "kernel.cu"))


@pytest.fixture(scope="session")
def emulating_card(case, tmp_path_factory):
    return FakeCard(case("layers"), tmp_path_factory.mktemp("emulated"))
