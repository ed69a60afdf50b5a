"""An input is updated in place."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, x, residual):
        residual += x
        return residual * x


def get_inputs():
    return [torch.randn(8, 128), torch.randn(8, 128)]
