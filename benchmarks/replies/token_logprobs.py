"""The log-probability of each chosen token, from bfloat16 logits."""

import torch
from torch import nn

tokens, vocabulary = 2048, 50304


class Model(nn.Module):
    def forward(self, logits, chosen):
        return logits.float().log_softmax(-1).gather(-1, chosen[:, None])[:, 0]


def get_inputs():
    return [torch.randn(tokens, vocabulary).bfloat16(), torch.randint(vocabulary, (tokens,))]
