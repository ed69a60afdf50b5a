"""LayerNorm, forward and backward."""

import torch
from torch import nn

rows, width = 16384, 4096


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(width, dtype=torch.bfloat16)

    def forward(self, x):
        return self.norm(x)


def get_inputs():
    return [torch.randn(rows, width, dtype=torch.bfloat16)]
