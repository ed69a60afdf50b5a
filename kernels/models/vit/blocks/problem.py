"""One block of a ViT, as `optimize` cuts it."""

import torch
import torch.nn.functional as F
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm1 = nn.Parameter(torch.ones(768, dtype=torch.bfloat16))
        self.norm1_bias = nn.Parameter(torch.zeros(768, dtype=torch.bfloat16))
        self.qkv = nn.Parameter(torch.randn(2304, 768, dtype=torch.bfloat16) * 0.02)
        self.qkv_bias = nn.Parameter(torch.zeros(2304, dtype=torch.bfloat16))
        self.proj = nn.Parameter(torch.randn(768, 768, dtype=torch.bfloat16) * 0.02)
        self.proj_bias = nn.Parameter(torch.zeros(768, dtype=torch.bfloat16))
        self.norm2 = nn.Parameter(torch.ones(768, dtype=torch.bfloat16))
        self.norm2_bias = nn.Parameter(torch.zeros(768, dtype=torch.bfloat16))
        self.fc1 = nn.Parameter(torch.randn(3072, 768, dtype=torch.bfloat16) * 0.02)
        self.fc1_bias = nn.Parameter(torch.zeros(3072, dtype=torch.bfloat16))
        self.fc2 = nn.Parameter(torch.randn(768, 3072, dtype=torch.bfloat16) * 0.02)
        self.fc2_bias = nn.Parameter(torch.zeros(768, dtype=torch.bfloat16))

    def forward(self, x):
        x_2 = F.layer_norm(x, [768], self.norm1, self.norm1_bias, 1e-06)  # [64, 197, 768]
        qkv = (
            F.linear(x_2, self.qkv, self.qkv_bias)
            .reshape(64, 197, 3, 12, 64)
            .permute(2, 0, 3, 1, 4)
        )
        qkv_2 = qkv[0]  # [64, 12, 197, 64]
        qkv_3 = qkv[1]  # [64, 12, 197, 64]
        qkv = qkv[2]  # [64, 12, 197, 64]
        x_2 = F.scaled_dot_product_attention(qkv_2, qkv_3, qkv)  # [64, 12, 197, 64]
        x_2 = x_2.transpose(1, 2)  # [64, 197, 12, 64]
        x_2 = F.linear(x_2.reshape(64, 197, 768), self.proj, self.proj_bias)  # [64, 197, 768]
        x = x + x_2  # [64, 197, 768]
        x_2 = F.layer_norm(x, [768], self.norm2, self.norm2_bias, 1e-06)  # [64, 197, 768]
        x_2 = F.linear(x_2, self.fc1, self.fc1_bias)  # [64, 197, 3072]
        x_2 = F.gelu(x_2)  # [64, 197, 3072]
        x_2 = F.linear(x_2, self.fc2, self.fc2_bias)  # [64, 197, 768]
        return x + x_2  # [64, 197, 768]


def get_inputs():
    x = torch.randn(64, 197, 768, dtype=torch.bfloat16) * 0.58
    return [x]
