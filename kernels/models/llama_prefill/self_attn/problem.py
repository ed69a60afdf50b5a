"""Llama's attention layer with its norm and residual, as `optimize` cuts it."""

import torch
import torch.nn.functional as F
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.eps = 1e-06
        self.input_layernorm = nn.Parameter(torch.ones(2048, dtype=torch.bfloat16))
        self.q_proj = nn.Parameter(torch.randn(2048, 2048, dtype=torch.bfloat16) * 0.02)
        self.k_proj = nn.Parameter(torch.randn(512, 2048, dtype=torch.bfloat16) * 0.02)
        self.v_proj = nn.Parameter(torch.randn(512, 2048, dtype=torch.bfloat16) * 0.02)
        self.o_proj = nn.Parameter(torch.randn(2048, 2048, dtype=torch.bfloat16) * 0.02)

    def forward(self, hidden_states, cos, sin):
        hidden_states_2 = hidden_states.float()  # [1, 2048, 2048]
        variance = hidden_states_2.pow(2).mean([-1], keepdim=True)  # [1, 2048, 1]
        hidden_states_2 = hidden_states_2 * (variance + self.eps).rsqrt()  # [1, 2048, 2048]
        input_layernorm = self.input_layernorm * hidden_states_2.bfloat16()  # [1, 2048, 2048]
        value_states = F.linear(input_layernorm, self.v_proj)  # [1, 2048, 512]
        query_states = (
            F.linear(input_layernorm, self.q_proj).reshape(1, 2048, 32, 64).transpose(1, 2)
        )
        x2 = query_states[..., 32:]  # [1, 32, 2048, 32]
        x1 = query_states[..., :32]  # [1, 32, 2048, 32]
        cat = torch.cat([-x2, x1], dim=-1)  # [1, 32, 2048, 64]
        q_embed = query_states * cos + cat * sin  # [1, 32, 2048, 64]
        key_states = F.linear(input_layernorm, self.k_proj).reshape(1, 2048, 8, 64).transpose(1, 2)
        x2 = key_states[..., 32:]  # [1, 8, 2048, 32]
        x1 = key_states[..., :32]  # [1, 8, 2048, 32]
        cat = torch.cat([-x2, x1], dim=-1)  # [1, 8, 2048, 64]
        k_embed = key_states * cos + cat * sin  # [1, 8, 2048, 64]
        value_states_2 = value_states.reshape(1, 2048, 8, 64).transpose(1, 2)  # [1, 8, 2048, 64]
        attn_output = F.scaled_dot_product_attention(
            q_embed, k_embed, value_states_2, is_causal=True, enable_gqa=True
        )
        attn_output = attn_output.transpose(1, 2)  # [1, 2048, 32, 64]
        attn_output = F.linear(attn_output.reshape(1, 2048, 2048), self.o_proj)  # [1, 2048, 2048]
        hidden_states = hidden_states + attn_output  # [1, 2048, 2048]
        return value_states, k_embed.transpose(1, 2), hidden_states


def get_inputs():
    hidden_states = torch.randn(1, 2048, 2048, dtype=torch.bfloat16) * 0.02
    cos = torch.rand(1, 1, 2048, 64, dtype=torch.bfloat16) * 2 - 1
    sin = torch.rand(1, 1, 2048, 64, dtype=torch.bfloat16) * 2 - 1
    return [hidden_states, cos, sin]
