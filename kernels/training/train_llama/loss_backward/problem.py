"""The backward pass of Llama's last norm, head and loss."""

import torch
import torch.nn.functional as F
from torch import nn


class Model(nn.Module):
    def forward(
        self,
        lm_head,
        amax,
        log,
        gradient,
        labels,
        label_count,
        gradient_2,
        norm,
        embed_tokens_weight,
        norm_weight,
        hidden_states,
        rsqrt,
    ):
        logits = lm_head.float()  # [2, 2048, 128256]
        sub = logits.reshape(4096, 128256) - amax - log  # [4096, 128256]
        shift_labels = labels[:, 1:]  # [2, 2048]
        nll_loss_backward = torch.ops.aten.nll_loss_backward(
            gradient, sub, shift_labels.reshape(4096), None, 1, -100, label_count
        )
        grad_input = torch.ops.aten._log_softmax_backward_data(
            nll_loss_backward, sub, 1, torch.float32
        )
        grad_input = grad_input.reshape(2, 2048, 128256).bfloat16()
        grad_input = gradient_2 + grad_input  # [2, 2048, 128256]
        mm = grad_input.reshape(4096, 128256).T @ norm  # [128256, 2048]
        grad_lm_head = grad_input.reshape(4096, 128256) @ embed_tokens_weight
        hidden_states = hidden_states.float()  # [2, 2048, 2048]
        mul = hidden_states * rsqrt  # [2, 2048, 2048]
        sum_2 = (grad_lm_head.reshape(2, 2048, 2048) * mul.bfloat16()).sum([0, 1], keepdim=True)
        grad_norm = (grad_lm_head.reshape(2, 2048, 2048) * norm_weight).float()
        mul = grad_norm * rsqrt  # [2, 2048, 2048]
        mul_2 = (grad_norm * hidden_states).sum([2], keepdim=True) * -0.5
        grad_norm = mul_2 * rsqrt.pow(3)  # [2, 2048, 1]
        grad_norm = grad_norm.expand(2, 2048, 2048) / 2048 * (hidden_states.pow(1.0) * 2.0)
        grad_input = mul + grad_norm  # [2, 2048, 2048]
        grad_norm = grad_input.bfloat16()  # [2, 2048, 2048]
        return mm, sum_2, grad_norm


def saved_tensors(embed_tokens_weight, norm_weight, hidden_states, labels):
    """The forward pass, as far as it makes the inputs of Model."""
    hidden_states = hidden_states.float()  # [2, 2048, 2048]
    variance = hidden_states.pow(2).mean([-1], keepdim=True)
    rsqrt = (variance + 1e-06).rsqrt()  # [2, 2048, 1]
    hidden_states = hidden_states * rsqrt  # [2, 2048, 2048]
    mul = norm_weight * hidden_states.bfloat16()  # [2, 2048, 2048]
    logits = F.linear(mul, embed_tokens_weight)  # [2, 2048, 128256]
    logits_2 = logits.float()  # [2, 2048, 128256]
    shift_labels = labels[:, 1:]  # [2, 2048]
    amax = logits_2.reshape(4096, 128256).amax(dim=[1], keepdim=True)
    sub = logits_2.reshape(4096, 128256) - amax  # [4096, 128256]
    log = sub.exp().sum([1], keepdim=True).log()  # [4096, 1]
    nll_loss_forward = torch.ops.aten.nll_loss_forward(
        sub - log, shift_labels.reshape(4096), None, 1, -100
    )
    label_count = nll_loss_forward[1]  # []
    result = mul.reshape(4096, 2048)  # [4096, 2048]
    return logits, amax, log, label_count, result, rsqrt


def get_inputs(edit=lambda tensor: tensor, move=lambda indices, end: indices):
    gradient = edit((torch.rand(()) + 0.5) * 0.7)
    labels = move(
        torch.randint(128256, [2, 2049]).masked_fill(torch.rand(2, 2049) < 0.1, -100), 128256
    )
    gradient_2 = edit(torch.randn(2, 2048, 128256, dtype=torch.bfloat16))
    embed_tokens_weight = trained(torch.randn(128256, 2048, dtype=torch.bfloat16) * 0.02)
    norm_weight = trained(torch.ones(2048, dtype=torch.bfloat16))
    hidden_states = edit(torch.randn(2, 2048, 2048, dtype=torch.bfloat16) * 1.2)
    lm_head, amax, log, label_count, norm, rsqrt = saved_tensors(
        embed_tokens_weight,
        norm_weight,
        hidden_states,
        labels,
    )
    return [
        lm_head,
        amax,
        log,
        gradient,
        labels,
        label_count,
        gradient_2,
        norm,
        embed_tokens_weight,
        norm_weight,
        hidden_states,
        rsqrt,
    ]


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
    gradients = {"gradient": 3, "gradient_2": 6}

    def alone(kept):
        """A larger gradient would hide what becomes of this one."""
        others = {*gradients.values()} - {kept}
        return [t * 0 if place in others else t for place, t in enumerate(get_inputs())]

    kinds |= {f"{name} alone": lambda p=place: alone(p) for name, place in gradients.items()}
    return kinds
