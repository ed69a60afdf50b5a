"""Llama's norm, projections and rotary embedding, as `optimize --train` cuts them."""

import torch
import torch.nn.functional as F
from torch import nn

STRICT_FLOAT32 = True  # the backward pass needs float32 results to 1e-4


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.eps = 1e-06
        self.input_layernorm = nn.Parameter(torch.ones(2048, dtype=torch.bfloat16))
        self.q_proj = nn.Parameter(torch.randn(2048, 2048, dtype=torch.bfloat16) * 0.02)
        self.k_proj = nn.Parameter(torch.randn(512, 2048, dtype=torch.bfloat16) * 0.02)
        self.v_proj = nn.Parameter(torch.randn(512, 2048, dtype=torch.bfloat16) * 0.02)

    def forward(self, embed_tokens, cos, sin):
        hidden_states = embed_tokens.float()  # [2, 2048, 2048]
        variance = hidden_states.pow(2).mean([-1], keepdim=True)
        rsqrt = (variance + self.eps).rsqrt()  # [2, 2048, 1]
        hidden_states = hidden_states * rsqrt  # [2, 2048, 2048]
        input_layernorm = self.input_layernorm * hidden_states.bfloat16()
        value_states = F.linear(input_layernorm, self.v_proj)
        query_states = (
            F.linear(input_layernorm, self.q_proj).reshape(2, 2048, 32, 64).transpose(1, 2)
        )
        x2 = query_states[..., 32:]  # [2, 32, 2048, 32]
        x1 = query_states[..., :32]  # [2, 32, 2048, 32]
        cat = torch.cat([-x2, x1], dim=-1)  # [2, 32, 2048, 64]
        q_embed = query_states * cos + cat * sin  # [2, 32, 2048, 64]
        key_states = F.linear(input_layernorm, self.k_proj).reshape(2, 2048, 8, 64).transpose(1, 2)
        x2 = key_states[..., 32:]  # [2, 8, 2048, 32]
        x1 = key_states[..., :32]  # [2, 8, 2048, 32]
        cat = torch.cat([-x2, x1], dim=-1)  # [2, 8, 2048, 64]
        k_embed = key_states * cos + cat * sin  # [2, 8, 2048, 64]
        return (
            rsqrt,
            input_layernorm,
            value_states,
            q_embed.transpose(1, 2),
            k_embed.transpose(1, 2),
        )


def get_inputs():
    embed_tokens = torch.randn(2, 2048, 2048, dtype=torch.bfloat16) * 0.02
    cos = torch.rand(1, 1, 2048, 64, dtype=torch.bfloat16) * 2 - 1
    sin = torch.rand(1, 1, 2048, 64, dtype=torch.bfloat16) * 2 - 1
    return [embed_tokens, cos, sin]
