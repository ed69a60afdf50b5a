"""LayerNorm with weight and bias over the last three axes of 16 × 64 × 256 × 256 floats."""

import torch
from torch import nn

batch_size = 16
features = 64
height = 256
width = 256

EMULATOR_SHAPES = {"batch_size": 4, "features": 6, "height": 32, "width": 32}


class Model(nn.Module):
    def __init__(self, normalized_shape):
        super().__init__()
        self.ln = nn.LayerNorm(normalized_shape)

    def forward(self, x):
        return self.ln(x)


def get_inputs():
    return [torch.randn(batch_size, features, height, width)]


def get_init_inputs():
    return [(features, height, width)]
