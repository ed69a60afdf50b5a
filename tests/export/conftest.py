import functools
import warnings

import pytest
import torch

from tests.export import exports

SETTINGS = {"scaled": {"overrides": ["rows=1e1"], "tuned": {"THREADS": 64}}}


@pytest.fixture(scope="session")
def packages(tmp_path_factory):
    """Each case is exported and imported once for a device."""

    @functools.cache
    def package(case, device):
        card = exports.real_card() if device == "cuda" else exports.PRETEND_CARD
        kernel = exports.verified(
            exports.CASES / case / "kernel.cu", card, **SETTINGS.get(case, {})
        )
        folder = tmp_path_factory.mktemp("exports")
        module = exports.exported(kernel, folder / f"{case}_{device}")
        if device == "cpu":
            exports.emulate(module, kernel, folder / "emulated.so")
        return module

    return package


@pytest.fixture
def device():
    return "cpu"


@pytest.fixture
def load(packages, device):
    """A case's package, its ModelNew, and the original with the same weights.

    Gradients are off, and a fallback that a test does not expect fails it.
    """

    def load(case):
        package = packages(case, device)
        package._gate._warned.clear()
        warnings.simplefilter("error", package.FallbackWarning)
        arguments = getattr(package.reference, "get_init_inputs", list)()
        model = package.ModelNew(*arguments).to(device)
        original = package.reference.Model(*arguments).to(device)
        model.load_state_dict(original.state_dict())
        return package, model, original

    with warnings.catch_warnings(), torch.no_grad():
        yield load
