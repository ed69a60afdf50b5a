"""The backward pass of cross-entropy, as `run --train` cuts it."""

import torch
from torch import nn

rows = 4096


class Model(nn.Module):
    def forward(self, logits, labels, gradient, amax, log, label_count):
        sub = logits.float() - amax - log  # [rows, 128256]
        nll_loss_backward = torch.ops.aten.nll_loss_backward(
            gradient, sub, labels, None, 1, -100, label_count
        )  # [rows, 128256]
        log_softmax_backward_data = torch.ops.aten._log_softmax_backward_data(
            nll_loss_backward, sub, 1, torch.float32
        )  # [rows, 128256]
        return log_softmax_backward_data.bfloat16()  # [rows, 128256]


def saved_tensors(logits, labels):
    """The forward pass, as far as it makes the inputs of Model."""
    logits = logits.float()  # [rows, 128256]
    amax = logits.amax(dim=[1], keepdim=True)  # [rows, 1]
    sub = logits - amax  # [rows, 128256]
    log = sub.exp().sum([1], keepdim=True).log()  # [rows, 1]
    nll_loss_forward = torch.ops.aten.nll_loss_forward(sub - log, labels, None, 1, -100)
    label_count = nll_loss_forward[1]  # []
    return amax, log, label_count


def get_inputs(edit=lambda tensor: tensor, move=lambda indices, end: indices):
    logits = edit(torch.randn(rows, 128256, dtype=torch.bfloat16))
    labels = move(torch.randint(128256, [rows]).masked_fill(torch.rand(rows) < 0.1, -100), 128256)
    gradient = edit((torch.rand(()) + 0.5) * -0.3)
    amax, log, label_count = saved_tensors(logits, labels)
    return [logits, labels, gradient, amax, log, label_count]


def trained(weight):
    noise = torch.rand(2, *weight.shape)
    return (weight.float() * (0.5 + noise[0]) + 0.02 * noise[1]).to(weight.dtype)


REPLACE_INPUT_KINDS = True  # the saved tensors must agree with the other inputs


def get_input_kinds():
    def some(t, share):
        return torch.rand([*t.shape[:-1], 1][: t.dim()]) < share

    def ramp(t):
        return torch.linspace(-4, 4, t.numel()).reshape(t.shape).to(t.dtype)

    edits = {
        "large": lambda t: t * 100,
        "small": lambda t: t * 1e-3,
        "offset": lambda t: t + 30,
        "ramp": lambda t: t + ramp(t),
        "zero rows": lambda t: t * some(t, 0.7),
        "outliers": lambda t: torch.where(torch.rand(t.shape) < 0.02, t * 100, t),
        "ties": lambda t: (t * 2).round() / 2,
        "-inf": lambda t: t.masked_fill(t < -0.5 * t.abs().mean(), -torch.inf) if t.dim() else t,
    }
    kinds = {name: lambda edit=edit: get_inputs(edit) for name, edit in edits.items()}

    def odd(t):
        return torch.arange(t.numel()).reshape(t.shape) % 2 == 1

    moves = {
        "first and last indices": lambda t, end: (odd(t) * (end - 1)).to(t.dtype),
        "ignored labels": lambda t, end: t.masked_fill(odd(t), -100),
        "only ignored labels": lambda t, end: torch.full_like(t, -100),
    }
    kinds |= {name: lambda move=move: get_inputs(move=move) for name, move in moves.items()}
    return kinds
