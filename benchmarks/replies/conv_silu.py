"""A 3 × 3 bfloat16 convolution with SiLU, on images with their channels last."""

import torch
from torch import nn

batch, side, channels, outputs = 32, 32, 128, 256


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(channels, outputs, 3, padding=1, dtype=torch.bfloat16)

    def forward(self, x):
        return nn.functional.silu(self.conv(x.permute(0, 3, 1, 2))).permute(0, 2, 3, 1)


def get_inputs():
    return [torch.randn(batch, side, side, channels).bfloat16()]
