"""Softmax along the rows of a float32 matrix, 4096 × 65536."""

import torch
from torch import nn

rows = 4096
cols = 65536

EMULATOR_SHAPES = {"rows": 6, "cols": 4096}


class Model(nn.Module):
    def forward(self, x):
        return torch.softmax(x, dim=1)


def get_inputs():
    return [torch.randn(rows, cols)]


def get_init_inputs():
    return []
