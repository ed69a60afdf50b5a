"""The product of two float16 matrices, 4096 × 4096 × 4096."""

import torch
from torch import nn

M = 4096
K = 4096
N = 4096

EMULATOR_SHAPES = {"M": 128, "K": 64, "N": 128}


class Model(nn.Module):
    def forward(self, A, B):
        return torch.matmul(A, B)


def get_inputs():
    return [torch.randn(M, K, dtype=torch.float16), torch.randn(K, N, dtype=torch.float16)]


def get_init_inputs():
    return []
