"""AlexNet's first convolution: 96 filters of 11 × 11, stride 4, on 100 images of 3 × 224 × 224."""

import torch
from torch import nn

batch_size = 100
in_channels = 3
height = 224
width = 224
out_channels = 96
kernel_size = 11
stride = 4
padding = 2

EMULATOR_SHAPES = {"batch_size": 2, "height": 32, "width": 40, "out_channels": 16}


class Model(nn.Module):
    def __init__(self, in_channels, out_channels, kernel_size, stride, padding):
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding)

    def forward(self, x):
        return self.conv(x)


def get_inputs():
    return [torch.randn(batch_size, in_channels, height, width)]


def get_init_inputs():
    return [in_channels, out_channels, kernel_size, stride, padding]
