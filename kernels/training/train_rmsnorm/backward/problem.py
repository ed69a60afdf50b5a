"""The backward pass of RMSNorm, as `run --train` cuts it."""

import torch
from torch import nn

rows = 16384


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.eps = 1e-06
        self.weight = nn.Parameter(torch.ones(4096, dtype=torch.bfloat16))

    def forward(self, x, gradient):
        rows = x.shape[0]
        wide = x.float()  # [rows, 4096]
        variance = wide.pow(2).mean([-1], keepdim=True)  # [rows, 1]
        rsqrt = (variance + self.eps).rsqrt()  # [rows, 1]
        to = (wide * rsqrt).bfloat16()  # [rows, 4096]
        grad_input = (gradient * self.weight).float()  # [rows, 4096]
        mul = (grad_input * wide).sum([1], keepdim=True) * -0.5 * rsqrt.pow(3)  # [rows, 1]
        grad_input_2 = mul.expand(rows, 4096) / 4096 * (wide.pow(1.0) * 2.0)  # [rows, 4096]
        grad_input = grad_input * rsqrt + grad_input_2  # [rows, 4096]
        grad_input = grad_input.bfloat16()  # [rows, 4096]
        grad_input_2 = (gradient * to).sum([0], keepdim=True).reshape(4096)  # [4096]
        return grad_input, grad_input_2


def get_inputs():
    x = torch.randn(rows, 4096, dtype=torch.bfloat16)
    gradient = torch.randn(rows, 4096, dtype=torch.bfloat16)
    return [x, gradient]
