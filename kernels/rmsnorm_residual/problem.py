"""Add to the residual in place, then RMSNorm: 1 to 8192 bfloat16 tokens of width 4096."""

import torch
from torch import nn

tokens = 8192
width = 4096

DYNAMIC = "tokens=1..8192"
DYNAMIC_SIZES = [1, 64, 1024, 8192]
EMULATOR_SHAPES = {"tokens": 12, "width": 512}


class Model(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm = nn.RMSNorm(width, eps=1e-6, dtype=torch.bfloat16)

    def forward(self, x, residual):
        residual += x
        return self.norm(residual)


def get_inputs():
    x = torch.randn(tokens, width, dtype=torch.bfloat16)
    residual = torch.randn(tokens, width, dtype=torch.bfloat16)
    return [x, residual]


def get_init_inputs():
    return [width]
