"""The largest of each row in float16, where values often tie."""

import torch
from torch import nn

rows, cols = 24, 400


class Model(nn.Module):
    def forward(self, x):
        values, places = x.topk(4, dim=1)
        return values, places


def get_inputs():
    return [torch.rand(rows, cols).half()]
