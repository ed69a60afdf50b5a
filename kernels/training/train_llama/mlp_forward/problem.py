"""Llama's output projection, norm and MLP, as `optimize --train` cuts them."""

import torch
import torch.nn.functional as F
from torch import nn

STRICT_FLOAT32 = True  # the backward pass needs float32 results to 1e-4


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.eps = 1e-06
        self.o_proj = nn.Parameter(torch.randn(2048, 2048, dtype=torch.bfloat16) * 0.02)
        self.post_attention_layernorm = nn.Parameter(torch.ones(2048, dtype=torch.bfloat16))
        self.gate_proj = nn.Parameter(torch.randn(8192, 2048, dtype=torch.bfloat16) * 0.02)
        self.up_proj = nn.Parameter(torch.randn(8192, 2048, dtype=torch.bfloat16) * 0.02)
        self.down_proj = nn.Parameter(torch.randn(2048, 8192, dtype=torch.bfloat16) * 0.02)

    def forward(self, attended, embed_tokens):
        attn_output = F.linear(attended.reshape(2, 2048, 2048), self.o_proj)
        hidden_states = embed_tokens + attn_output  # [2, 2048, 2048]
        hidden_states_2 = hidden_states.float()  # [2, 2048, 2048]
        variance = hidden_states_2.pow(2).mean([-1], keepdim=True)
        rsqrt = (variance + self.eps).rsqrt()  # [2, 2048, 1]
        hidden_states_2 = hidden_states_2 * rsqrt  # [2, 2048, 2048]
        post_attention_layernorm = self.post_attention_layernorm * hidden_states_2.bfloat16()
        gate_proj = F.linear(post_attention_layernorm, self.gate_proj)
        silu = F.silu(gate_proj)  # [2, 2048, 8192]
        up_proj = F.linear(post_attention_layernorm, self.up_proj)
        mul = silu * up_proj  # [2, 2048, 8192]
        down_proj = F.linear(mul, self.down_proj)  # [2, 2048, 2048]
        hidden_states_2 = hidden_states + down_proj  # [2, 2048, 2048]
        return (
            hidden_states,
            rsqrt,
            post_attention_layernorm,
            gate_proj,
            up_proj,
            mul,
            hidden_states_2,
        )


def get_inputs():
    attended = torch.randn(2, 2048, 32, 64, dtype=torch.bfloat16) * 0.076
    embed_tokens = torch.randn(2, 2048, 2048, dtype=torch.bfloat16) * 0.02
    return [attended, embed_tokens]
