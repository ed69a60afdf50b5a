"""Llama's MLP with its norm and residual, as `optimize` cuts it."""

import torch
import torch.nn.functional as F
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.eps = 1e-06
        self.post_attention_layernorm = nn.Parameter(torch.ones(2048, dtype=torch.bfloat16))
        self.gate_proj = nn.Parameter(torch.randn(8192, 2048, dtype=torch.bfloat16) * 0.02)
        self.up_proj = nn.Parameter(torch.randn(8192, 2048, dtype=torch.bfloat16) * 0.02)
        self.down_proj = nn.Parameter(torch.randn(2048, 8192, dtype=torch.bfloat16) * 0.02)

    def forward(self, hidden_states):
        hidden_states_2 = hidden_states.float()  # [1, 2048, 2048]
        variance = hidden_states_2.pow(2).mean([-1], keepdim=True)  # [1, 2048, 1]
        hidden_states_2 = hidden_states_2 * (variance + self.eps).rsqrt()  # [1, 2048, 2048]
        post_attention_layernorm = self.post_attention_layernorm * hidden_states_2.bfloat16()
        gate_proj = F.linear(post_attention_layernorm, self.gate_proj)  # [1, 2048, 8192]
        silu = F.silu(gate_proj)  # [1, 2048, 8192]
        down_proj = F.linear(
            silu * F.linear(post_attention_layernorm, self.up_proj), self.down_proj
        )
        return hidden_states + down_proj  # [1, 2048, 2048]


def get_inputs():
    hidden_states = torch.randn(1, 2048, 2048, dtype=torch.bfloat16) * 0.071
    return [hidden_states]
