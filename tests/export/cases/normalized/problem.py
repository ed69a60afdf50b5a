"""Running statistics, and a result that depends on the mode."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(32, affine=False)

    def forward(self, x):
        return self.norm(x)


def get_inputs():
    return [torch.randn(16, 32)]
