import enum
import math
from collections import OrderedDict, namedtuple
from dataclasses import dataclass

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import kerneltui

SLOPE = 0.125
Pair = namedtuple("Pair", "low high")


def leaky(x: torch.Tensor, slope: float = SLOPE) -> torch.Tensor:
    # a comment that is kept
    return torch.where(x > 0, x, slope * x) / math.sqrt(2)


@dataclass
class Config:
    width: int = 16
    heads: int = 2
    secret_path: str = "never read"


class Attention(nn.Module):
    def __init__(self, config, index):
        super().__init__()
        self.config, self.index = config, index
        self.qkv = nn.Linear(config.width, 3 * config.width)
        self.register_buffer("causal", torch.ones(32, 32).tril().view(1, 1, 32, 32))
        self.register_buffer("waves", torch.arange(512.0).sin().view(32, 16), persistent=False)

    def forward(self, x):
        b, t, _ = x.shape
        parts = self.qkv(x * self.waves[:t]).chunk(3, -1)
        q, k, v = (part.view(b, t, self.config.heads, -1).transpose(1, 2) for part in parts)
        scores = (q @ k.mT).masked_fill(self.causal[..., :t, :t] == 0, -math.inf)
        return leaky(scores.softmax(-1) @ v).transpose(1, 2).flatten(2)


class Tiny(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.embed = nn.Embedding(50, config.width)
        self.layers = nn.ModuleList(Attention(config, index) for index in range(3))
        self.drop = nn.Dropout(0.5)
        self.head = nn.Linear(config.width, 50, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, ids):
        x = self.embed(ids)
        for layer in self.layers:
            x = x + layer(x)
        return self.head(self.drop(x))


def test_a_model_with_helpers_a_config_tables_and_tied_weights(captured):
    written = captured(Tiny(Config()).eval(), torch.randint(20, (2, 12)))
    for line in (
        "# a comment that is kept",
        "self.config = SimpleNamespace(heads=2)",
        "nn.ModuleList([Attention() for _ in range(3)])",
        "self.head.weight = self.embed.weight",
        "torch.randint(0, 50, (batch, tokens))",
        'table("waves")',
    ):
        assert line in written.text
    assert "never read" not in written.text
    assert not written.module.Model().training


@pytest.mark.parametrize(
    ("make", "shape", "line"),
    [
        (lambda: nn.Linear(8, 5, bias=False), (3, 8), "super().__init__(features, 5, bias=False)"),
        (lambda: nn.LSTM(8, 6, 2, batch_first=True), (2, 3, 8), "num_layers=2"),
        (
            lambda: nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(True)),
            (2, 3, 6, 6),
            "nn.Conv2d(channels, 4, (3, 3), padding=(1, 1))",
        ),
        (
            lambda: nn.Sequential(OrderedDict(norm=nn.LayerNorm(8), act=nn.GELU("tanh"))).half(),
            (3, 8),
            "nn.LayerNorm(features, dtype=torch.float16)",
        ),
        (
            lambda: nn.TransformerEncoderLayer(8, 2, 16, activation="gelu").eval(),
            (3, 2, 8),
            "nn.MultiheadAttention(features, 2, dropout=0.1)",
        ),
    ],
)
def test_torchs_own_layers(captured, make, shape, line):
    layer = make()
    x = torch.randn(shape, dtype=next(layer.parameters()).dtype)
    assert line in captured(layer, x).text


class Mode(enum.Enum):
    LEFT, BOTH = 1, 2


class Padded(nn.Conv1d):
    def __init__(self, width, mode):
        super().__init__(4, 4, width)
        self.mode = mode

    @property
    def margin(self):
        return self.kernel_size[0] - 1

    def forward(self, x):
        return super().forward(F.pad(x, (self.margin, self.margin * (self.mode is Mode.BOTH))))


class Doubled(Padded):
    FACTOR = 2

    @staticmethod
    def split(x):
        return Pair(x.clamp(max=0), x.clamp(min=0))

    @torch.no_grad()
    def forward(self, x):
        return Doubled.split(super().forward(x)).high * self.FACTOR


def test_inheritance_and_instances_that_differ(captured):
    model = nn.Sequential(Doubled(3, Mode.LEFT), Doubled(2, Mode.BOTH), Padded(1, Mode.LEFT))
    written = captured(model, torch.randn(2, 4, 9))
    assert written.text.count("def split(") == 1


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("codes", torch.randint(-8, 8, (16, 16), dtype=torch.int8))
        self.scales = nn.ParameterList([torch.rand(16), torch.rand(16).half()])
        self.shift = torch.linspace(0, 1, 16)
        self.act = lambda x: x * torch.sigmoid(1.702 * x)
        self.lock = __import__("threading").Lock()

    def forward(self, x, verbose=False):
        if verbose:
            print(self.lock)
        y = x.float() @ (self.codes * self.scales[0]) + self.shift
        return {"y": self.act(y).to(x.dtype), "sum": (y * self.scales[1]).sum()}


def test_mixed_dtypes_plain_tensors_and_what_the_call_does_not_use(captured):
    written = captured(Mixed(), torch.randn(3, 16, dtype=torch.bfloat16))
    assert "does not use it: lock." in written.text
    assert written.module.get_inputs()[0].dtype == torch.bfloat16


def test_weights_are_never_written(captured):
    class Scaled(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.tensor([-1.5, 0.123456, 2.5]))

        def forward(self, x):
            return x * self.weight

    assert "0.1234" not in captured(Scaled(), torch.randn(5, 3)).text


def test_a_method_of_a_module(captured):
    class Coder(nn.Module):
        def __init__(self):
            super().__init__()
            self.down, self.up = nn.Linear(8, 2), nn.Linear(2, 8)

        def encode(self, x):
            return self.down(x).tanh()

        def forward(self, x):
            return self.up(self.encode(x))

    coder = Coder()
    captured(coder.encode, torch.randn(3, 8), weights=coder.state_dict())


def test_a_compiled_module_is_captured_as_its_original(tmp_path, load):
    layer = nn.Linear(8, 2)
    wrapped = torch.compile(layer, backend="eager")
    path = kerneltui.capture(wrapped, torch.randn(3, 8), path=tmp_path / "p.py")
    assert load(path).Model().state_dict().keys() == layer.state_dict().keys()


LIBRARY = """
import torch
from shelf.maths import mix

class Norm(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.flipped, self.__gain = True, 3

    def forward(self, x):
        return mix(self, x) * self.__gain
"""


def test_a_librarys_module_is_copied_and_its_other_code_imported(captured, tmp_path, monkeypatch):
    shelf = tmp_path / "site-packages/shelf"
    shelf.mkdir(parents=True)
    (shelf / "layers.py").write_text(LIBRARY)
    (shelf / "maths.py").write_text("def mix(m, x): return -x if hasattr(m, 'flipped') else x")
    monkeypatch.syspath_prepend(shelf.parent)
    from shelf.layers import Norm

    written = captured(Norm(), torch.randn(4))
    assert "from shelf.maths import mix" in written.text
    assert "return mix(self, x)" in written.text
