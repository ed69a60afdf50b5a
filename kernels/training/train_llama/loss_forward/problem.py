"""Llama's last norm, head and loss, as `optimize --train` cuts them."""

import torch
import torch.nn.functional as F
from torch import nn

STRICT_FLOAT32 = True  # the backward pass needs float32 results to 1e-4


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.eps = 1e-06
        self.norm = nn.Parameter(torch.ones(2048, dtype=torch.bfloat16))
        self.embed_tokens = nn.Parameter(torch.randn(128256, 2048, dtype=torch.bfloat16) * 0.02)

    def forward(self, hidden_states, labels):
        hidden_states = hidden_states.float()  # [2, 2048, 2048]
        variance = hidden_states.pow(2).mean([-1], keepdim=True)
        rsqrt = (variance + self.eps).rsqrt()  # [2, 2048, 1]
        hidden_states = hidden_states * rsqrt  # [2, 2048, 2048]
        norm = self.norm * hidden_states.bfloat16()  # [2, 2048, 2048]
        logits = F.linear(norm, self.embed_tokens)  # [2, 2048, 128256]
        logits_2 = logits.float()  # [2, 2048, 128256]
        labels = torch.ops.aten.constant_pad_nd(labels, [0, 1], value=-100.0)
        amax = logits_2.reshape(4096, 128256).amax(dim=[1], keepdim=True)
        sub = logits_2.reshape(4096, 128256) - amax  # [4096, 128256]
        log = sub.exp().sum([1], keepdim=True).log()  # [4096, 1]
        shift_labels = labels[:, 1:]  # [2, 2048]
        nll_loss_forward = torch.ops.aten.nll_loss_forward(
            sub - log, shift_labels.reshape(4096), None, 1, -100
        )
        loss = nll_loss_forward[0]  # []
        label_count = nll_loss_forward[1]  # []
        return rsqrt, norm, logits, labels, amax, log, loss, label_count


def get_inputs():
    hidden_states = torch.randn(2, 2048, 2048, dtype=torch.bfloat16) * 1.2
    labels = torch.randint(128256, [2, 2048])
    return [hidden_states, labels]
