"""AlexNet's first stage: an 11 × 11 convolution of stride 4, ReLU, and a 3 × 3 max pool."""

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
pool_size = 3
pool_stride = 2

EMULATOR_SHAPES = {"batch_size": 2, "height": 32, "width": 40, "out_channels": 16}


class Model(nn.Module):
    def __init__(self, in_channels, out_channels, kernel_size, stride, padding):
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding)
        self.pool = nn.MaxPool2d(pool_size, pool_stride)

    def forward(self, x):
        return self.pool(torch.relu(self.conv(x)))


def get_inputs():
    return [torch.randn(batch_size, in_channels, height, width)]


def get_init_inputs():
    return [in_channels, out_channels, kernel_size, stride, padding]
