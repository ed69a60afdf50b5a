"""FP8 in and out, with a column-major weight."""

import torch
from torch import nn

FP8 = torch.float8_e4m3fn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("weight", torch.randn(32, 64).to(FP8).t())
        self.register_buffer("scale", torch.rand(()) + 0.5)

    def forward(self, x):
        y = torch._scaled_mm(x, self.weight, self.scale, self.scale, out_dtype=torch.float32)
        return y, (-x.float()).to(FP8)


def get_inputs():
    return [torch.randn(16, 64).to(FP8)]
