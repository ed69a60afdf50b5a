"""One bfloat16 token through an 8192 × 8192 layer of int4 weights, with a scale for each 128."""

import torch
from torch import nn

in_features = 8192
out_features = 8192
group_size = 128

EMULATOR_SHAPES = {"in_features": 1024, "out_features": 64}


class Model(nn.Module):
    """A byte holds two weights, the first in its low half. Each is stored with 8 added."""

    def __init__(self, in_features, out_features, group_size):
        super().__init__()
        packed = torch.randint(256, (out_features, in_features // 2), dtype=torch.uint8)
        scales = 0.002 + 0.002 * torch.rand(out_features, in_features // group_size)
        self.register_buffer("packed", packed)
        self.scales = nn.Parameter(scales.to(torch.bfloat16))

    def forward(self, x):
        levels = torch.stack((self.packed & 15, self.packed >> 4), dim=-1).to(x.dtype) - 8
        weight = levels.view(*self.scales.shape, -1) * self.scales.unsqueeze(-1)
        return nn.functional.linear(x, weight.flatten(1))


def get_inputs():
    return [torch.randn(1, in_features, dtype=torch.bfloat16)]


def get_init_inputs():
    return [in_features, out_features, group_size]
