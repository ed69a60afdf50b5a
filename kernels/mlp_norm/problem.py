"""Linear to 512, ReLU, Linear to 128 and LayerNorm, on 262144 float16 rows of 128."""

import torch
from torch import nn

rows = 262144
features = 128
hidden = 512

EMULATOR_SHAPES = {"rows": 48, "hidden": 128}


class Model(nn.Module):
    def __init__(self, features, hidden):
        super().__init__()
        self.up = nn.Linear(features, hidden, dtype=torch.float16)
        self.down = nn.Linear(hidden, features, dtype=torch.float16)
        self.ln = nn.LayerNorm(features, dtype=torch.float16)

    def forward(self, x):
        return self.ln(self.down(torch.relu(self.up(x))))


def get_inputs():
    return [torch.randn(rows, features, dtype=torch.float16)]


def get_init_inputs():
    return [features, hidden]
