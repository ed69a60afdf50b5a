"""A ViT's patch embedding, as `optimize` cuts it."""

import torch
import torch.nn.functional as F
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.proj = nn.Parameter(torch.randn(768, 3, 16, 16, dtype=torch.bfloat16) * 0.021)
        self.proj_bias = nn.Parameter(torch.randn(768, dtype=torch.bfloat16) * 0.021)
        self.cls_token = nn.Parameter(torch.randn(1, 1, 768, dtype=torch.bfloat16) * 9.8e-07)
        self.pos_embed = nn.Parameter(torch.randn(1, 197, 768, dtype=torch.bfloat16) * 0.02)

    def forward(self, x):
        x = F.conv2d(x, self.proj, self.proj_bias, stride=16)  # [64, 768, 14, 14]
        cls_token = self.cls_token.expand(64, 1, 768)  # [64, 1, 768]
        x = x.reshape(64, 768, 196).transpose(1, 2)  # [64, 196, 768]
        x = torch.cat([cls_token, x], dim=1)  # [64, 197, 768]
        return x + self.pos_embed  # [64, 197, 768]


def get_inputs():
    x = torch.randn(64, 3, 224, 224, dtype=torch.bfloat16)
    return [x]
