"""A bfloat16 linear layer with GELU and a residual."""

import torch
from torch import nn

tokens, width, outputs = 6144, 1536, 4096


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(width, outputs, dtype=torch.bfloat16)

    def forward(self, x, residual):
        return nn.functional.gelu(self.linear(x), approximate="tanh") + residual


def get_inputs():
    return [torch.randn(tokens, width).bfloat16(), torch.randn(tokens, outputs).bfloat16()]
