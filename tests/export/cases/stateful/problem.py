"""A table that a kernel can build in, a cache that is written, and a counter that is replaced."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(32))
        self.register_buffer("mask", (torch.arange(32) % 2).float())
        self.register_buffer("cache", torch.zeros(32))
        self.register_buffer("calls", torch.zeros((), dtype=torch.int64))

    def forward(self, x):
        y = x * self.mask * self.weight + self.cache
        self.cache.copy_(x)
        self.calls = self.calls + 1
        return y


def get_inputs():
    return [torch.randn(32)]
