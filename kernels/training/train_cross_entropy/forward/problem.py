"""The forward pass of cross-entropy, as `run --train` cuts it."""

import torch
from torch import nn

rows = 4096
STRICT_FLOAT32 = True  # the backward pass needs float32 results to 1e-4


class Model(nn.Module):
    def forward(self, logits, labels):
        logits = logits.float()  # [rows, 128256]
        amax = logits.amax(dim=[1], keepdim=True)  # [rows, 1]
        sub = logits - amax  # [rows, 128256]
        log = sub.exp().sum([1], keepdim=True).log()  # [rows, 1]
        nll_loss_forward = torch.ops.aten.nll_loss_forward(sub - log, labels, None, 1, -100)
        loss = nll_loss_forward[0]  # []
        label_count = nll_loss_forward[1]  # []
        return loss, amax, log, label_count


def get_inputs():
    logits = torch.randn(rows, 128256, dtype=torch.bfloat16)
    labels = torch.randint(128256, [rows]).masked_fill(torch.rand(rows) < 0.1, -100)
    return [logits, labels]
