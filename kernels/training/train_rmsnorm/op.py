"""Llama's RMSNorm, forward and backward."""

import torch
from torch import nn

rows, width = 16384, 4096


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width, dtype=torch.bfloat16))

    def forward(self, x):
        wide = x.float()
        variance = wide.pow(2).mean(-1, keepdim=True)
        return self.weight * (wide * torch.rsqrt(variance + 1e-6)).to(x.dtype)


def get_inputs():
    return [torch.randn(rows, width, dtype=torch.bfloat16)]
