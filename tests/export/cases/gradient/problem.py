"""A gradient as the result. The caller must switch autograd on."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(32))

    def forward(self, x):
        return torch.autograd.grad((self.weight * x.square()).sum(), x)[0]


def get_inputs():
    return [torch.randn(32, requires_grad=True)]
