"""One decode step of Llama, as `optimize` cuts it."""

import torch
import torch.nn.functional as F
from torch import nn


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.eps = 1e-06
        self.input_layernorm = nn.Parameter(torch.ones(2048, dtype=torch.bfloat16))
        self.q_proj = nn.Parameter(torch.randn(2048, 2048, dtype=torch.bfloat16) * 0.02)
        self.k_proj = nn.Parameter(torch.randn(512, 2048, dtype=torch.bfloat16) * 0.02)
        self.v_proj = nn.Parameter(torch.randn(512, 2048, dtype=torch.bfloat16) * 0.02)
        self.o_proj = nn.Parameter(torch.randn(2048, 2048, dtype=torch.bfloat16) * 0.02)
        self.post_attention_layernorm = nn.Parameter(torch.ones(2048, dtype=torch.bfloat16))
        self.gate_proj = nn.Parameter(torch.randn(8192, 2048, dtype=torch.bfloat16) * 0.02)
        self.up_proj = nn.Parameter(torch.randn(8192, 2048, dtype=torch.bfloat16) * 0.02)
        self.down_proj = nn.Parameter(torch.randn(2048, 8192, dtype=torch.bfloat16) * 0.02)

    def forward(
        self,
        hidden_states,
        cos,
        sin,
        cumulative_length,
        keys,
        values,
        attention_mask,
    ):
        device = hidden_states.device
        hidden_states_2 = hidden_states.float()  # [1, 1, 2048]
        variance = hidden_states_2.pow(2).mean([-1], keepdim=True)  # [1, 1, 1]
        hidden_states_2 = hidden_states_2 * (variance + self.eps).rsqrt()  # [1, 1, 2048]
        input_layernorm = self.input_layernorm * hidden_states_2.bfloat16()  # [1, 1, 2048]
        query_states = F.linear(input_layernorm, self.q_proj).reshape(1, 1, 32, 64).transpose(1, 2)
        x2 = query_states[..., 32:]  # [1, 32, 1, 32]
        x1 = query_states[..., :32]  # [1, 32, 1, 32]
        cat = torch.cat([-x2, x1], dim=-1)  # [1, 32, 1, 64]
        q_embed = query_states * cos + cat * sin  # [1, 32, 1, 64]
        key_states = F.linear(input_layernorm, self.k_proj).reshape(1, 1, 8, 64).transpose(1, 2)
        x2 = key_states[..., 32:]  # [1, 8, 1, 32]
        x1 = key_states[..., :32]  # [1, 8, 1, 32]
        cat = torch.cat([-x2, x1], dim=-1)  # [1, 8, 1, 64]
        k_embed = key_states * cos + cat * sin  # [1, 8, 1, 64]
        cache_position = torch.arange(1, device=device) + cumulative_length  # [1]
        add = cumulative_length + 1  # []
        keys.index_copy_(2, cache_position, k_embed)
        value_states = F.linear(input_layernorm, self.v_proj).reshape(1, 1, 8, 64).transpose(1, 2)
        values.index_copy_(2, cache_position, value_states)
        attn_output = F.scaled_dot_product_attention(
            q_embed, keys, values, attn_mask=attention_mask, enable_gqa=True
        )
        attn_output = attn_output.transpose(1, 2)  # [1, 1, 32, 64]
        attn_output = F.linear(attn_output.reshape(1, 1, 2048), self.o_proj)  # [1, 1, 2048]
        hidden_states = hidden_states + attn_output  # [1, 1, 2048]
        hidden_states_2 = hidden_states.float()  # [1, 1, 2048]
        variance = hidden_states_2.pow(2).mean([-1], keepdim=True)  # [1, 1, 1]
        hidden_states_2 = hidden_states_2 * (variance + self.eps).rsqrt()  # [1, 1, 2048]
        post_attention_layernorm = self.post_attention_layernorm * hidden_states_2.bfloat16()
        gate_proj = F.linear(post_attention_layernorm, self.gate_proj)  # [1, 1, 8192]
        silu = F.silu(gate_proj)  # [1, 1, 8192]
        down_proj = F.linear(
            silu * F.linear(post_attention_layernorm, self.up_proj), self.down_proj
        )
        hidden_states = hidden_states + down_proj  # [1, 1, 2048]
        cumulative_length.copy_(add)
        return hidden_states


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.eps = 1e-06
        self.embed_tokens = nn.Parameter(torch.randn(128256, 2048, dtype=torch.bfloat16) * 0.02)
        self.rotary_emb_inv_freq = nn.Buffer(torch.rand(32))
        self.norm = nn.Parameter(torch.ones(2048, dtype=torch.bfloat16))
        self.layers = nn.ModuleList(Layer() for _ in range(16))

    def forward(
        self,
        input_ids,
        position_ids,
        attention_mask,
        cumulative_length,
        keys,
        values,
    ):
        embed_tokens = F.embedding(input_ids, self.embed_tokens)  # [1, 1, 2048]
        freqs = position_ids.float() * self.rotary_emb_inv_freq  # [1, 1, 32]
        emb = freqs.unsqueeze(0).expand(1, 1, 2, 32)  # [1, 1, 2, 32]
        cos = emb.reshape(1, 1, 64).cos()  # [1, 1, 64]
        sin = emb.reshape(1, 1, 64).sin()  # [1, 1, 64]
        cos = cos.bfloat16()  # [1, 1, 64]
        sin = sin.bfloat16()  # [1, 1, 64]
        hidden_states = embed_tokens
        for i, layer in enumerate(self.layers):
            hidden_states = layer(
                hidden_states,
                cos.unsqueeze(0),
                sin.unsqueeze(0),
                cumulative_length[i],
                keys[i],
                values[i],
                attention_mask,
            )
        hidden_states_2 = hidden_states.float()  # [1, 1, 2048]
        pow_2 = hidden_states_2.pow(2)  # [1, 1, 2048]
        variance = pow_2.mean([-1], keepdim=True)  # [1, 1, 1]
        add = variance + self.eps  # [1, 1, 1]
        rsqrt = add.rsqrt()  # [1, 1, 1]
        hidden_states_3 = hidden_states_2 * rsqrt  # [1, 1, 2048]
        hidden_states_4 = hidden_states_3.bfloat16()  # [1, 1, 2048]
        norm = self.norm * hidden_states_4  # [1, 1, 2048]
        logits = norm[:, -1:]  # [1, 1, 2048]
        return F.linear(logits, self.embed_tokens)  # [1, 1, 128256]


def get_inputs():
    input_ids = torch.randint(128256, [1, 1])
    position_ids = torch.randint(0, 256, [1, 1, 1])
    attention_mask = (
        (torch.rand(1, 1, 1, 1024) < 0.1)
        .index_fill(-1, torch.tensor(0), True)
        .index_fill(-1, torch.tensor(-1), False)
    )
    cumulative_length = [torch.randint(1024, []) for _ in range(16)]
    keys = [torch.randn(1, 8, 1024, 64, dtype=torch.bfloat16) * 0.32 for _ in range(16)]
    values = [torch.randn(1, 8, 1024, 64, dtype=torch.bfloat16) * 0.32 for _ in range(16)]
    return [
        input_ids,
        position_ids,
        attention_mask,
        cumulative_length,
        keys,
        values,
    ]
