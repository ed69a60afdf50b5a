"""The gate and up products of a float16 SwiGLU layer."""

import torch
from torch import nn

tokens, width, hidden = 4096, 1024, 2816


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate = nn.Linear(width, hidden, bias=False, dtype=torch.float16)
        self.up = nn.Linear(width, hidden, bias=False, dtype=torch.float16)

    def forward(self, x):
        return nn.functional.silu(self.gate(x)) * self.up(x)


def get_inputs():
    return [torch.randn(tokens, width).half()]
