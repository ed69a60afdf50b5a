from types import SimpleNamespace

import torch
from torch import nn


class Affine(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(width))
        self.bias = nn.Parameter(torch.randn(width))
        self.finish = torch.clone
        self.config, self.table = SimpleNamespace(scale=1), {"shift": 0}

    def forward(self, x):
        x = x * self.config.scale + self.table["shift"]
        return self.finish(x * self.weight + self.bias)
