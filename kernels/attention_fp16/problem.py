"""Scaled dot-product attention in float16, with no mask, on 4 × 32 heads of 4096 × 128."""

import torch
from torch import nn

batch_size = 4
heads = 32
length = 4096
head_dim = 128

EMULATOR_SHAPES = {"batch_size": 1, "heads": 2, "length": 128}


class Model(nn.Module):
    def forward(self, Q, K, V):
        return nn.functional.scaled_dot_product_attention(Q, K, V)


def get_inputs():
    shape = (batch_size, heads, length, head_dim)
    return [torch.randn(shape, dtype=torch.float16) for _ in range(3)]


def get_init_inputs():
    return []
