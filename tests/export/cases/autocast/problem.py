"""A float32 weight and a bfloat16 input, which only autocast brings together."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(32, 32, bias=False)

    def forward(self, x):
        with torch.autocast(x.device.type, torch.bfloat16):
            return self.linear(x)


def get_inputs():
    return [torch.randn(4, 32, dtype=torch.bfloat16)]
