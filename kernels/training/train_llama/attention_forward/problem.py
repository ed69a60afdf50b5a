"""The forward pass of Llama's attention, as `optimize --train` cuts it."""

import torch
from torch import nn

STRICT_FLOAT32 = True  # the backward pass needs float32 results to 1e-4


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


class Model(nn.Module):
    def forward(self, q_embed, k_embed, v_proj):
        value_states = v_proj.transpose(1, 2)
        attention_forward_2 = attention_forward(
            q_embed.transpose(1, 2), k_embed.transpose(1, 2), value_states, is_causal=True
        )
        attended = attention_forward_2[0]
        logsumexp = attention_forward_2[1]
        return attended.transpose(1, 2), logsumexp


def get_inputs():
    q_embed = torch.randn(2, 2048, 32, 64, dtype=torch.bfloat16)
    k_embed = torch.randn(2, 2048, 8, 64, dtype=torch.bfloat16)
    v_proj = torch.randn(2, 2048, 8, 64, dtype=torch.bfloat16)
    return [q_embed, k_embed, v_proj]
