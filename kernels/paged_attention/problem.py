"""Decode attention over a paged bfloat16 cache: 1 to 128 ragged sequences of up to 8192 tokens."""

import torch
from torch import nn

batch = 128
context = 8192  # the longest sequence, which sets the width of the block table
pool = 65536  # pages in the cache
heads = 32
kv_heads = 8
head_dim = 128
page_size = 16

DYNAMIC = ["batch=1..128", "context=1..8192", "pool=1..65536"]
DYNAMIC_SIZES = [
    {"batch": 1, "context": 512, "pool": 32},
    {"batch": 1, "context": 8192, "pool": 512},
    {"batch": 16, "context": 2048, "pool": 2048},
    {"batch": 32, "context": 8192, "pool": 16384},
    {"batch": 128, "context": 2048, "pool": 16384},
    {"batch": 128, "context": 8192, "pool": 65536},
]
EMULATOR_SHAPES = {"batch": 3, "context": 40, "pool": 9, "heads": 4, "kv_heads": 2, "head_dim": 64}


class Model(nn.Module):
    """Slots past a sequence's length may hold anything. An empty sequence gives zeros."""

    def forward(self, q, k_cache, v_cache, block_table, lengths):
        slots = torch.arange(block_table.shape[1] * k_cache.shape[1], device=q.device)
        used = (slots < lengths[:, None])[:, None, None]
        kv_head = torch.arange(k_cache.shape[2], device=q.device)[:, None]
        k, v = (
            cache[block_table[:, None], :, kv_head].flatten(2, 3).masked_fill_(~used.mT, 0)
            for cache in (k_cache, v_cache)
        )
        groups = q.unflatten(1, (k_cache.shape[2], -1))  # the heads that share a KV head
        mixed = nn.functional.scaled_dot_product_attention(groups, k, v, attn_mask=used)
        return mixed.where(used[..., :1], 0).flatten(1, 2)


def get_inputs():
    q = torch.randn(batch, heads, head_dim, dtype=torch.bfloat16)
    k_cache = torch.randn(pool, page_size, kv_heads, head_dim, dtype=torch.bfloat16)
    v_cache = torch.randn(pool, page_size, kv_heads, head_dim, dtype=torch.bfloat16)
    # In a pool that is too small, sequences share pages, as they do with a common prefix.
    pages = (context + page_size - 1) // page_size
    shuffled = torch.randperm(pool, dtype=torch.int32)
    block_table = shuffled[torch.arange(batch * pages) % pool].view(batch, pages)
    # From the whole context down to a quarter of it, so that every draw is the same amount of work.
    lengths = context - torch.randperm(batch, dtype=torch.int32) * (3 * context - 1) // (4 * batch)
    return [q, k_cache, v_cache, block_table, lengths]


def get_init_inputs():
    return []


def get_exact_output(model, q, k_cache, v_cache, block_table, lengths):
    """One KV head at a time, since the gathered cache would take another 17 GB in float64."""
    parts = zip(q.chunk(kv_heads, 1), k_cache.split(1, 2), v_cache.split(1, 2), strict=True)
    return torch.cat([model(*part, block_table, lengths) for part in parts], 1)
