import torch
from torch import nn


class Affine(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(width))
        self.bias = nn.Parameter(torch.randn(width))
        self.finish = torch.clone

    def forward(self, x):
        return self.finish(x * self.weight + self.bias)
