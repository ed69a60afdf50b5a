import importlib.util
import sys
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import pytest
import torch

import kerneltui


@dataclass
class Written:
    path: Path
    module: ModuleType

    @property
    def text(self):
        return self.path.read_text()

    def model(self, weights=None):
        model = self.module.Model(*self.module.get_init_inputs())
        model.load_state_dict(weights or {})
        return model


@pytest.fixture
def load(monkeypatch):
    """Imports a file as plain Python would, with none of kerneltui's help."""

    def load(path):
        monkeypatch.syspath_prepend(path.parent)
        spec = importlib.util.spec_from_file_location(path.stem, path)
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, path.stem, module)
        monkeypatch.delitem(sys.modules, f"{path.stem}_tables", raising=False)
        spec.loader.exec_module(module)
        return module

    return load


@pytest.fixture
def captured(tmp_path, load):
    """Captures a call, and holds the file to the original on fresh draws as well."""

    @torch.no_grad()
    def captured(target, *inputs, weights=None, **kwargs):
        path = kerneltui.capture(target, *inputs, path=tmp_path / "problem.py", kwargs=kwargs)
        written = Written(path, load(path))
        if weights is None and isinstance(target, torch.nn.Module):
            weights = target.state_dict()
        model = written.model(weights)
        torch.testing.assert_close(model(*inputs, **kwargs), target(*inputs, **kwargs))
        if not kwargs:
            drawn = written.module.get_inputs()
            copies = torch.utils._pytree.tree_map_only(torch.Tensor, torch.clone, drawn)
            torch.testing.assert_close(model(*drawn), target(*copies))
        return written

    torch.manual_seed(0)
    return captured
