import torch
from torch import nn

batch = 9
channels = 72
filters = 136

EMULATOR_SHAPES = {"batch": 1, "channels": 8, "filters": 16}


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(filters, 3, 3, channels, dtype=torch.bfloat16) / 16)

    def forward(self, x):
        y = nn.functional.conv2d(x.permute(0, 3, 1, 2), self.weight.permute(0, 3, 1, 2), padding=1)
        return y.relu().permute(0, 2, 3, 1).contiguous()


def get_inputs():
    return [torch.randn(batch, 9, 13, channels, dtype=torch.bfloat16)]
