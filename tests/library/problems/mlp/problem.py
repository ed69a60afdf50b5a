import torch
from torch import nn

rows = 1000
width = 520
hidden = 1096

EMULATOR_SHAPES = {"rows": 20, "width": 40, "hidden": 56}


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate = nn.Linear(width, hidden, bias=False, dtype=torch.bfloat16)
        self.up = nn.Linear(width, hidden, bias=False, dtype=torch.bfloat16)
        self.down = nn.Linear(hidden, width, dtype=torch.bfloat16)

    def forward(self, x):
        return self.down(nn.functional.silu(self.gate(x)) * self.up(x)) + x


def get_inputs():
    return [torch.randn(rows, width, dtype=torch.bfloat16)]
