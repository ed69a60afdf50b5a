"""Cross-entropy in float32 with a tenth of the labels ignored, forward and backward."""

import torch
import torch.nn.functional as F
from torch import nn

rows, vocabulary = 4096, 128256


class Model(nn.Module):
    def forward(self, logits, labels):
        return F.cross_entropy(logits.float(), labels, ignore_index=-100)


def get_inputs():
    labels = torch.randint(vocabulary, (rows,)).masked_fill(torch.rand(rows) < 0.1, -100)
    return [torch.randn(rows, vocabulary, dtype=torch.bfloat16), labels]
