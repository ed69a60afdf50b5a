"""Llama-1B's causal grouped-query attention, forward and backward."""

import torch
import torch.nn.functional as F
from torch import nn

batch, tokens = 2, 2048
heads, groups, width = 32, 8, 64


class Model(nn.Module):
    def forward(self, query, key, value):
        return F.scaled_dot_product_attention(query, key, value, is_causal=True, enable_gqa=True)


def get_inputs():
    counts = (heads, groups, groups)
    return [torch.randn(batch, count, tokens, width, dtype=torch.bfloat16) for count in counts]
