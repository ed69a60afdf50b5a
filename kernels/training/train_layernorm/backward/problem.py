"""The backward pass of LayerNorm, as `run --train` cuts it."""

import torch
from torch import nn

rows = 16384


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.eps = 1e-05
        self.norm = nn.Parameter(torch.ones(4096, dtype=torch.bfloat16))
        self.norm_bias = nn.Parameter(torch.zeros(4096, dtype=torch.bfloat16))

    def forward(self, x, gradient):
        norm = torch.native_layer_norm(x, [4096], self.norm, self.norm_bias, self.eps)
        mean = norm[1]  # [rows, 1]
        rstd = norm[2]  # [rows, 1]
        norm = torch.ops.aten.native_layer_norm_backward(
            gradient, x, [4096], mean, rstd, self.norm, self.norm_bias, [True, True, True]
        )
        grad_weight = norm[1]  # [4096]
        grad_bias = norm[2]  # [4096]
        grad_input = norm[0]  # [rows, 4096]
        return grad_weight, grad_bias, grad_input


def get_inputs():
    x = torch.randn(rows, 4096, dtype=torch.bfloat16)
    gradient = torch.randn(rows, 4096, dtype=torch.bfloat16)
    return [x, gradient]
