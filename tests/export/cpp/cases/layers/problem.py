"""Layers in a loop, over any number of tokens."""

import torch
from torch import nn

tokens = 40
width = 32

DYNAMIC = "tokens=1..40"


class Model(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(width, width, bias=False) for _ in range(3))
        self.share = 0.25

    def forward(self, x, gain):
        """The forward pass."""
        for layer in self.layers:
            x = torch.tanh(layer(x))
        return gain * (x - self.share * x.mean(0))


def get_inputs():
    return [torch.randn(tokens, width), 1.5]


def get_init_inputs():
    return [width]
