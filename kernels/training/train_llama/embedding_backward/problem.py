"""The backward pass of Llama's embedding, whose weight is also the head's."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, grad_input, x, grad_lm_head):
        grad_embed_tokens = torch.ops.aten.embedding_dense_backward(
            grad_input, x, 128256, -1, False
        )
        return grad_lm_head + grad_embed_tokens


def get_inputs():
    grad_input = torch.randn(2, 2048, 2048, dtype=torch.bfloat16) * 800
    x = torch.randint(128256, [2, 2048])
    grad_lm_head = torch.randn(128256, 2048, dtype=torch.bfloat16) * 6.9
    return [grad_input, x, grad_lm_head]
