"""The largest magnitude, as quantisation needs. The count is no multiple of 4."""

import torch
from torch import nn

rows, cols = 7, 1001


class Model(nn.Module):
    def forward(self, x):
        return x.abs().max()


def get_inputs():
    return [torch.randn(rows, cols)]
