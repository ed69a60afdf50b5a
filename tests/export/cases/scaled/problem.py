"""Parameters in a container, a number among the arguments, and a nested result."""

import torch
from layers import Affine
from torch import nn

rows = 4
cols = 256
shape = (rows, cols)


class Model(nn.Module):
    def __init__(self, width, slope=0.25):
        super().__init__()
        self.net = nn.Sequential(Affine(width), nn.LeakyReLU(slope), nn.Dropout(0.0))

    def forward(self, x, gain=2.0):
        y = gain * self.net(x)
        return {"y": y, "extras": (y.square().sum(), None)}


def get_inputs():
    return [torch.randn(shape)]


def get_init_inputs():
    return [cols]
