"""A float32 tanh RNN as a Python loop: 256 steps of 32 sequences of width 256."""

import torch
from torch import nn

steps = 256
batch_size = 32
width = 256

EMULATOR_SHAPES = {"steps": 6, "batch_size": 3, "width": 64}


class Model(nn.Module):
    """With a bias, or with all the inputs projected first, torch.compile takes far longer."""

    def __init__(self, width):
        super().__init__()
        self.input = nn.Linear(width, width, bias=False)
        self.hidden = nn.Linear(width, width, bias=False)

    def forward(self, x, h):
        states = []
        for token in x:
            h = torch.tanh(self.input(token) + self.hidden(h))
            states.append(h)
        return torch.stack(states)


def get_inputs():
    return [torch.randn(steps, batch_size, width), torch.randn(batch_size, width)]


def get_init_inputs():
    return [width]
