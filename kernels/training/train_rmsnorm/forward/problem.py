"""The forward pass of RMSNorm, as `run --train` cuts it."""

import torch
from torch import nn

rows = 16384


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.eps = 1e-06
        self.weight = nn.Parameter(torch.ones(4096, dtype=torch.bfloat16))

    def forward(self, x):
        wide = x.float()  # [rows, 4096]
        variance = wide.pow(2).mean([-1], keepdim=True)  # [rows, 1]
        return self.weight * (wide * (variance + self.eps).rsqrt()).bfloat16()  # [rows, 4096]


def get_inputs():
    x = torch.randn(rows, 4096, dtype=torch.bfloat16)
    return [x]
