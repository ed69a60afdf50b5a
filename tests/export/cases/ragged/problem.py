"""Two dynamic sizes under a bound. No axis is either of them, and one is rounded."""

import torch
from torch import nn

batch, context = 2, 9
pages = (context + 3) // 4

DYNAMIC = ["context=1..40", "batch=1..8"]
DYNAMIC_BOUND = "batch * context <= 120"
DYNAMIC_SIZES = [{"batch": 1, "context": 40}, {"batch": 8, "context": 12, "weight": 3}]


class Model(nn.Module):
    def forward(self, x, edges):
        return x.view(edges.shape[0] - 1, -1, 32).sum(1) + edges[1:, None]


def get_inputs():
    return [torch.randn(batch * pages, 32), torch.randn(batch + 1)]
