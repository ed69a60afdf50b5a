"""A small text embedder in bfloat16: a transformer with normed, rotary queries and keys."""

import torch
import torch.nn.functional as F
from torch import nn

batch = 8
tokens = 512
vocabulary = 32000
features = 1024
hidden = 2048
layers = 6
heads = 16
kv_heads = 4
head_dim = 128


def rotate_half(x):
    first, second = x.chunk(2, dim=-1)
    return torch.cat((-second, first), dim=-1)


class NormRotary(nn.Module):
    """RMS-normalises each head of the queries and keys, and rotates it by its position."""

    def __init__(self, eps=1e-6):
        super().__init__()
        self.eps = eps
        self.q_weight = nn.Parameter(1 + 0.1 * torch.randn(head_dim))
        self.k_weight = nn.Parameter(1 + 0.1 * torch.randn(head_dim))

    def turn(self, x, weight, cos, sin):
        wide = x.float()
        wide = wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + self.eps) * weight
        return (wide * cos[:, None] + rotate_half(wide) * sin[:, None]).to(x.dtype)

    def forward(self, q, k, cos, sin):
        return self.turn(q, self.q_weight, cos, sin), self.turn(k, self.k_weight, cos, sin)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.q = nn.Linear(features, heads * head_dim, bias=False)
        self.k = nn.Linear(features, kv_heads * head_dim, bias=False)
        self.v = nn.Linear(features, kv_heads * head_dim, bias=False)
        self.rotary = NormRotary()
        self.merge = nn.Linear(heads * head_dim, features, bias=False)

    def forward(self, x, cos, sin):
        q, k, v = (part(x).unflatten(-1, (-1, head_dim)) for part in (self.q, self.k, self.v))
        q, k = self.rotary(q, k, cos, sin)
        q, k, v = (part.transpose(1, 2) for part in (q, k, v))
        mixed = F.scaled_dot_product_attention(q, k, v, enable_gqa=True)
        return self.merge(mixed.transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention_norm = nn.RMSNorm(features, eps=1e-6)
        self.attention = Attention()
        self.mlp_norm = nn.RMSNorm(features, eps=1e-6)
        self.mlp = nn.Sequential(
            nn.Linear(features, hidden), nn.GELU(), nn.Linear(hidden, features)
        )

    def forward(self, x, cos, sin):
        x = x + self.attention(self.attention_norm(x), cos, sin)
        return x + self.mlp(self.mlp_norm(x))


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(vocabulary, features)
        self.blocks = nn.ModuleList(Block() for _ in range(layers))
        self.norm = nn.RMSNorm(features, eps=1e-6)
        self.to(torch.bfloat16).eval()
        rates = 10000 ** -(torch.arange(0, head_dim, 2) / head_dim)
        angles = torch.outer(torch.arange(tokens), rates).repeat(1, 2)
        self.register_buffer("cos", angles.cos(), persistent=False)
        self.register_buffer("sin", angles.sin(), persistent=False)

    def forward(self, ids):
        x = self.embed(ids)
        for block in self.blocks:
            x = block(x, self.cos, self.sin)
        return F.normalize(self.norm(x).float().mean(1), dim=-1)


def get_inputs():
    return [torch.randint(vocabulary, (batch, tokens))]
