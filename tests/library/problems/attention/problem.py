import torch
from torch import nn

batch = 3
heads = 8
length = 900
size = 128

EMULATOR_SHAPES = {"batch": 1, "heads": 2, "length": 40, "size": 16}


class Model(nn.Module):
    def forward(self, q, k, v):
        y = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        return y.transpose(1, 2).flatten(2)


def get_inputs():
    counts = (heads, heads // 2, heads // 2)
    return [torch.randn(batch, count, length, size, dtype=torch.bfloat16) for count in counts]
