"""A loss that ignores labels of -100, with a kernel that does not."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, scores, labels):
        return nn.functional.nll_loss(scores, labels, reduction="none")


def get_inputs():
    return [torch.randn(32, 8), torch.randint(8, (32,))]
