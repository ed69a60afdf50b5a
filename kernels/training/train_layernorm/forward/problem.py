"""The forward pass of LayerNorm, as `run --train` cuts it."""

import torch
from torch import nn

rows = 16384


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.eps = 1e-05
        self.norm = nn.Parameter(torch.ones(4096, dtype=torch.bfloat16))
        self.norm_bias = nn.Parameter(torch.zeros(4096, dtype=torch.bfloat16))

    def forward(self, x):
        norm = torch.native_layer_norm(x, [4096], self.norm, self.norm_bias, self.eps)
        return norm[0]  # [rows, 4096]


def get_inputs():
    x = torch.randn(rows, 4096, dtype=torch.bfloat16)
    return [x]
