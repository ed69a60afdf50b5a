"""Causal grouped-query attention in bfloat16."""

import torch
from torch import nn

batch, heads, kv_heads, length, width = 2, 16, 4, 2048, 128


class Model(nn.Module):
    def forward(self, q, k, v):
        return nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)


def get_inputs():
    return [torch.randn(batch, n, length, width).bfloat16() for n in (heads, kv_heads, kv_heads)]
