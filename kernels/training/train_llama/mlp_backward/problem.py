"""The backward pass of Llama's output projection, norm and MLP."""

import torch
import torch.nn.functional as F
from torch import nn


class Model(nn.Module):
    def forward(
        self,
        grad_norm,
        mul,
        down_proj_weight,
        gate_proj,
        up_proj,
        post_attention_layernorm,
        up_proj_weight,
        gate_proj_weight,
        post_attention_layernorm_weight,
        hidden_states,
        rsqrt,
        attended,
        o_proj_weight,
    ):
        mm = grad_norm.reshape(4096, 2048).T @ mul  # [2048, 8192]
        mm_2 = grad_norm.reshape(4096, 2048) @ down_proj_weight
        silu = F.silu(gate_proj)  # [2, 2048, 8192]
        mul = mm_2.reshape(2, 2048, 8192) * silu  # [2, 2048, 8192]
        mul_2 = mm_2.reshape(2, 2048, 8192) * up_proj  # [2, 2048, 8192]
        mm_2 = mul.reshape(4096, 8192).T @ post_attention_layernorm
        mm_3 = mul.reshape(4096, 8192) @ up_proj_weight  # [4096, 2048]
        grad_act_fn = torch.ops.aten.silu_backward(mul_2, gate_proj)
        mm_4 = grad_act_fn.reshape(4096, 8192).T @ post_attention_layernorm
        grad_gate_proj = grad_act_fn.reshape(4096, 8192) @ gate_proj_weight
        grad_input = mm_3.reshape(2, 2048, 2048) + grad_gate_proj.reshape(2, 2048, 2048)
        hidden_states = hidden_states.float()  # [2, 2048, 2048]
        mul = hidden_states * rsqrt  # [2, 2048, 2048]
        sum_2 = (grad_input * mul.bfloat16()).sum([0, 1], keepdim=True)
        grad_post_attention_layernorm = (grad_input * post_attention_layernorm_weight).float()
        mul = grad_post_attention_layernorm * rsqrt  # [2, 2048, 2048]
        sum_3 = (grad_post_attention_layernorm * hidden_states).sum([2], keepdim=True)
        grad_post_attention_layernorm = sum_3 * -0.5 * rsqrt.pow(3)
        div = grad_post_attention_layernorm.expand(2, 2048, 2048) / 2048
        grad_post_attention_layernorm = div * (hidden_states.pow(1.0) * 2.0)
        add = mul + grad_post_attention_layernorm  # [2, 2048, 2048]
        grad_post_attention_layernorm = add.bfloat16()  # [2, 2048, 2048]
        grad_input = grad_norm + grad_post_attention_layernorm
        mm_3 = grad_input.reshape(4096, 2048).T @ attended.reshape(4096, 2048)
        grad_o_proj = grad_input.reshape(4096, 2048) @ o_proj_weight
        return mm, mm_2, mm_4, sum_2, grad_input, mm_3, grad_o_proj


def saved_tensors(
    post_attention_layernorm_weight,
    gate_proj_weight,
    up_proj_weight,
    hidden_states,
):
    """The forward pass, as far as it makes the inputs of Model."""
    hidden_states = hidden_states.float()  # [2, 2048, 2048]
    variance = hidden_states.pow(2).mean([-1], keepdim=True)
    rsqrt = (variance + 1e-06).rsqrt()  # [2, 2048, 1]
    hidden_states = hidden_states * rsqrt  # [2, 2048, 2048]
    mul = post_attention_layernorm_weight * hidden_states.bfloat16()
    linear = F.linear(mul, gate_proj_weight)  # [2, 2048, 8192]
    silu = F.silu(linear)  # [2, 2048, 8192]
    linear_2 = F.linear(mul, up_proj_weight)  # [2, 2048, 8192]
    down_proj = (silu * linear_2).reshape(4096, 8192)  # [4096, 8192]
    result = mul.reshape(4096, 2048)  # [4096, 2048]
    return down_proj, linear, linear_2, result, rsqrt


def get_inputs(edit=lambda tensor: tensor):
    grad_norm = edit(torch.randn(2, 2048, 2048, dtype=torch.bfloat16))
    down_proj_weight = trained(torch.randn(2048, 8192, dtype=torch.bfloat16) * 0.02)
    up_proj_weight = trained(torch.randn(8192, 2048, dtype=torch.bfloat16) * 0.02)
    gate_proj_weight = trained(torch.randn(8192, 2048, dtype=torch.bfloat16) * 0.02)
    post_attention_layernorm_weight = trained(torch.ones(2048, dtype=torch.bfloat16))
    hidden_states = edit(torch.randn(2, 2048, 2048, dtype=torch.bfloat16))
    attended = edit(torch.randn(2, 2048, 32, 64, dtype=torch.bfloat16) * 0.34)
    o_proj_weight = trained(torch.randn(2048, 2048, dtype=torch.bfloat16) * 0.02)
    mul, gate_proj, up_proj, post_attention_layernorm, rsqrt = saved_tensors(
        post_attention_layernorm_weight,
        gate_proj_weight,
        up_proj_weight,
        hidden_states,
    )
    return [
        grad_norm,
        mul,
        down_proj_weight,
        gate_proj,
        up_proj,
        post_attention_layernorm,
        up_proj_weight,
        gate_proj_weight,
        post_attention_layernorm_weight,
        hidden_states,
        rsqrt,
        attended,
        o_proj_weight,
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
    return {name: lambda edit=edit: get_inputs(edit) for name, edit in edits.items()}
