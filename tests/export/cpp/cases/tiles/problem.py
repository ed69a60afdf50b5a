import torch
from torch import nn

rows = 48

DYNAMIC = "rows=1..48"


class Model(nn.Module):
    def forward(self, x):
        return (x * 0.5).flip(0)


def get_inputs():
    return [torch.randn(rows, 128, dtype=torch.float16)]
