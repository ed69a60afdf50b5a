"""The backward pass of Llama's attention, as `optimize --train` cuts it."""

import torch
from torch import nn


def for_each_head(shared, query):
    return shared.repeat_interleave(query.shape[1] // shared.shape[1], 1)


def attention_scores(query, key, bias, is_causal, scale):
    """These only define the result. The time to beat is that of torch's fused kernel."""
    scores = query.float() @ for_each_head(key, query).float().mT * scale
    if bias is not None:
        scores = scores + bias
    if is_causal:
        future = torch.ones(scores.shape[2:], dtype=torch.bool, device=scores.device).triu(1)
        scores = scores.masked_fill(future, -torch.inf)
    return scores


def attention_forward(query, key, value, bias=None, is_causal=False, scale=None):
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    scores = attention_scores(query, key, bias, is_causal, scale)
    logsumexp = scores.logsumexp(-1)
    if bias is not None:  # a row that is all masked gives zeros
        logsumexp = logsumexp.masked_fill(logsumexp == -torch.inf, 0)
    chances = (scores - logsumexp[..., None]).exp().to(value.dtype)
    return chances @ for_each_head(value, query), logsumexp


def attention_backward(
    grad, query, key, value, out, logsumexp, bias=None, is_causal=False, scale=None
):
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    chances = (attention_scores(query, key, bias, is_causal, scale) - logsumexp[..., None]).exp()
    grad_chances = grad.float() @ for_each_head(value, query).float().mT
    mean = (grad.float() * out.float()).sum(-1, keepdim=True)
    grad_scores = (chances * (grad_chances - mean)).to(query.dtype)
    grad_query = grad_scores @ for_each_head(key, query) * scale
    grad_key = (grad_scores.mT @ query).unflatten(1, (key.shape[1], -1)).sum(2) * scale
    grad_value = (chances.to(grad.dtype).mT @ grad).unflatten(1, (key.shape[1], -1)).sum(2)
    return grad_query, grad_key, grad_value


class Model(nn.Module):
    def forward(
        self,
        grad_o_proj,
        q_embed,
        k_embed,
        v_proj,
        attended,
        logsumexp,
    ):
        grad_self_attn = grad_o_proj.transpose(1, 2)
        value_states = v_proj.transpose(1, 2)
        attention_backward_2 = attention_backward(
            grad_self_attn,
            q_embed.transpose(1, 2),
            k_embed.transpose(1, 2),
            value_states,
            attended.transpose(1, 2),
            logsumexp,
            is_causal=True,
        )
        grad_query = attention_backward_2[0]
        grad_key = attention_backward_2[1]
        grad_value = attention_backward_2[2]
        return grad_query.transpose(1, 2), grad_key.transpose(1, 2), grad_value.transpose(1, 2)


def saved_tensors(value_states, q_embed, k_embed):
    """The forward pass, as far as it makes the inputs of Model."""
    value_states = value_states.transpose(1, 2)
    attention_forward_2 = attention_forward(
        q_embed.transpose(1, 2), k_embed.transpose(1, 2), value_states, is_causal=True
    )
    attended = attention_forward_2[0]
    logsumexp = attention_forward_2[1]
    return attended.transpose(1, 2), logsumexp


def get_inputs(edit=lambda tensor: tensor):
    grad_o_proj = edit(torch.randn(2, 2048, 32, 64, dtype=torch.bfloat16) * 4.6)
    q_embed = edit(torch.randn(2, 2048, 32, 64, dtype=torch.bfloat16))
    k_embed = edit(torch.randn(2, 2048, 8, 64, dtype=torch.bfloat16))
    v_proj = edit(torch.randn(2, 2048, 8, 64, dtype=torch.bfloat16))
    attended, logsumexp = saved_tensors(v_proj, q_embed, k_embed)
    return [grad_o_proj, q_embed, k_embed, v_proj, attended, logsumexp]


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
    return {name: lambda edit=edit: get_inputs(edit) for name, edit in edits.items()}
