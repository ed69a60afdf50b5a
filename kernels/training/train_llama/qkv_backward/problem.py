"""The backward pass of Llama's norm, projections and rotary embedding."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(
        self,
        grad_key,
        sin,
        cos,
        grad_query,
        grad_value,
        input_layernorm,
        v_proj_weight,
        k_proj_weight,
        q_proj_weight,
        input_layernorm_weight,
        hidden_states,
        rsqrt,
        add,
    ):
        device = grad_key.device
        grad_self_attn = grad_key.transpose(1, 2) * sin  # [2, 8, 2048, 64]
        grad_self_attn_2 = -grad_self_attn[..., :32]  # [2, 8, 2048, 32]
        grad_self_attn_3 = torch.full([2, 8, 2048, 64], 0, dtype=torch.bfloat16, device=device)
        grad_self_attn_2 = torch.ops.aten.slice_scatter(
            grad_self_attn_3, grad_self_attn_2, dim=3, start=32, end=9223372036854775807
        )
        grad_self_attn_3 = torch.full([2, 8, 2048, 64], 0, dtype=torch.bfloat16, device=device)
        grad_self_attn = grad_self_attn[..., 32:64]  # [2, 8, 2048, 32]
        grad_self_attn = torch.ops.aten.slice_scatter(
            grad_self_attn_3, grad_self_attn, dim=3, start=0, end=32
        )
        grad_self_attn_3 = grad_key.transpose(1, 2) * cos  # [2, 8, 2048, 64]
        grad_input = grad_self_attn_2 + grad_self_attn + grad_self_attn_3
        grad_self_attn = grad_query.transpose(1, 2) * sin  # [2, 32, 2048, 64]
        grad_self_attn_2 = -grad_self_attn[..., :32]  # [2, 32, 2048, 32]
        grad_self_attn_3 = torch.full([2, 32, 2048, 64], 0, dtype=torch.bfloat16, device=device)
        grad_self_attn_2 = torch.ops.aten.slice_scatter(
            grad_self_attn_3, grad_self_attn_2, dim=3, start=32, end=9223372036854775807
        )
        grad_self_attn_3 = torch.full([2, 32, 2048, 64], 0, dtype=torch.bfloat16, device=device)
        grad_self_attn = grad_self_attn[..., 32:64]  # [2, 32, 2048, 32]
        grad_self_attn = torch.ops.aten.slice_scatter(
            grad_self_attn_3, grad_self_attn, dim=3, start=0, end=32
        )
        grad_self_attn_3 = grad_query.transpose(1, 2) * cos  # [2, 32, 2048, 64]
        grad_input_2 = grad_self_attn_2 + grad_self_attn + grad_self_attn_3
        mm = grad_value.reshape(4096, 512).T @ input_layernorm
        grad_v_proj = grad_value.reshape(4096, 512) @ v_proj_weight
        grad_self_attn = grad_input.transpose(1, 2)  # [2, 2048, 8, 64]
        mm_2 = grad_self_attn.reshape(4096, 512).T @ input_layernorm
        grad_k_proj = grad_self_attn.reshape(4096, 512) @ k_proj_weight
        add_2 = grad_v_proj.reshape(2, 2048, 2048) + grad_k_proj.reshape(2, 2048, 2048)
        grad_self_attn = grad_input_2.transpose(1, 2)  # [2, 2048, 32, 64]
        mm_3 = grad_self_attn.reshape(4096, 2048).T @ input_layernorm
        grad_q_proj = grad_self_attn.reshape(4096, 2048) @ q_proj_weight
        grad_input = add_2 + grad_q_proj.reshape(2, 2048, 2048)
        hidden_states = hidden_states.float()  # [2, 2048, 2048]
        mul = hidden_states * rsqrt  # [2, 2048, 2048]
        sum_2 = (grad_input * mul.bfloat16()).sum([0, 1], keepdim=True)
        grad_input_layernorm = (grad_input * input_layernorm_weight).float()
        mul = grad_input_layernorm * rsqrt  # [2, 2048, 2048]
        sum_3 = (grad_input_layernorm * hidden_states).sum([2], keepdim=True)
        grad_input_layernorm = sum_3 * -0.5 * rsqrt.pow(3)  # [2, 2048, 1]
        grad_input_layernorm = (
            grad_input_layernorm.expand(2, 2048, 2048) / 2048 * (hidden_states.pow(1.0) * 2.0)
        )
        add_2 = mul + grad_input_layernorm  # [2, 2048, 2048]
        grad_input_layernorm = add_2.bfloat16()  # [2, 2048, 2048]
        grad_input = add + grad_input_layernorm  # [2, 2048, 2048]
        return mm, mm_2, mm_3, sum_2, grad_input


def saved_tensors(input_layernorm_weight, hidden_states):
    """The forward pass, as far as it makes the inputs of Model."""
    hidden_states = hidden_states.float()  # [2, 2048, 2048]
    variance = hidden_states.pow(2).mean([-1], keepdim=True)
    rsqrt = (variance + 1e-06).rsqrt()  # [2, 2048, 1]
    hidden_states = hidden_states * rsqrt  # [2, 2048, 2048]
    result = (input_layernorm_weight * hidden_states.bfloat16()).reshape(4096, 2048)
    return result, rsqrt


def get_inputs(edit=lambda tensor: tensor):
    grad_key = edit(torch.randn(2, 2048, 8, 64, dtype=torch.bfloat16) * 0.15)
    sin = edit(torch.rand(1, 1, 2048, 64, dtype=torch.bfloat16) * 2 - 1)
    cos = edit(torch.rand(1, 1, 2048, 64, dtype=torch.bfloat16) * 2 - 1)
    grad_query = edit(torch.randn(2, 2048, 32, 64, dtype=torch.bfloat16) * 0.09)
    grad_value = edit(torch.randn(2, 2048, 8, 64, dtype=torch.bfloat16) * 0.22)
    v_proj_weight = trained(torch.randn(512, 2048, dtype=torch.bfloat16) * 0.02)
    k_proj_weight = trained(torch.randn(512, 2048, dtype=torch.bfloat16) * 0.02)
    q_proj_weight = trained(torch.randn(2048, 2048, dtype=torch.bfloat16) * 0.02)
    input_layernorm_weight = trained(torch.ones(2048, dtype=torch.bfloat16))
    hidden_states = edit(torch.randn(2, 2048, 2048, dtype=torch.bfloat16))
    add = edit(torch.randn(2, 2048, 2048, dtype=torch.bfloat16) * 1.7)
    input_layernorm, rsqrt = saved_tensors(
        input_layernorm_weight,
        hidden_states,
    )
    return [
        grad_key,
        sin,
        cos,
        grad_query,
        grad_value,
        input_layernorm,
        v_proj_weight,
        k_proj_weight,
        q_proj_weight,
        input_layernorm_weight,
        hidden_states,
        rsqrt,
        add,
    ]


def trained(weight):
    noise = torch.rand(2, *weight.shape)
    return (weight.float() * (0.5 + noise[0]) + 0.02 * noise[1]).to(weight.dtype)


REPLACE_INPUT_KINDS = True  # the saved tensors must agree with the other inputs


def get_input_kinds():
    def some(t, share):
        return torch.rand([*t.shape[:-1], 1][: t.dim()]) < share

    def ramp(t):
        return torch.linspace(-4, 4, t.numel()).reshape(t.shape).to(t.dtype)

    edits = {
        "large": lambda t: t * 100,
        "small": lambda t: t * 1e-3,
        "offset": lambda t: t + 30,
        "ramp": lambda t: t + ramp(t),
        "zero rows": lambda t: t * some(t, 0.7),
        "outliers": lambda t: torch.where(torch.rand(t.shape) < 0.02, t * 100, t),
        "ties": lambda t: (t * 2).round() / 2,
    }
    kinds = {name: lambda edit=edit: get_inputs(edit) for name, edit in edits.items()}
    gradients = {"grad_key": 0, "grad_query": 3, "grad_value": 4}

    def alone(kept):
        """A larger gradient would hide what becomes of this one."""
        others = {*gradients.values()} - {kept}
        return [t * 0 if place in others else t for place, t in enumerate(get_inputs())]

    kinds |= {f"{name} alone": lambda p=place: alone(p) for name, place in gradients.items()}
    return kinds
