"""Group norm with SiLU in float16, as in a diffusion model."""

import torch
from torch import nn

batch, channels, side = 16, 320, 64


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.GroupNorm(32, channels, dtype=torch.float16)

    def forward(self, x):
        return nn.functional.silu(self.norm(x))


def get_inputs():
    return [torch.randn(batch, channels, side, side).half()]
