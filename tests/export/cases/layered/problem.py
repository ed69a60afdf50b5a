"""A dynamic size, layers in a loop, and weights that are worth packing."""

import torch
from torch import nn

rows = 8
shape = (rows, 32)

DYNAMIC = "rows=1..40"


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential()
        for layer in range(3):
            self.net.extend([nn.Linear(32, 32, bias=layer != 1), nn.Tanh()])

    def forward(self, x):
        return self.net(x).flatten()


def get_inputs():
    return [torch.randn(shape)]
