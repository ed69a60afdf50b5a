"""A linear layer's product in bfloat16, which torch gives to cuBLAS."""

import torch
from torch import nn

size = 4096


class Model(nn.Module):
    def forward(self, a, b):
        return a @ b.T


def get_inputs():
    return [torch.randn(size, size, dtype=torch.bfloat16) for _ in range(2)]
