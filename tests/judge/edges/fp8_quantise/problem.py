import torch

M, K = 64, 256


class Model(torch.nn.Module):
    def forward(self, x):
        s = (x.float().abs().amax(-1, keepdim=True) / 448).clamp(min=1e-12)
        return (x.float() / s).clamp(-448, 448).to(torch.float8_e4m3fn), s


def get_inputs():
    return [torch.randn(M, K, dtype=torch.bfloat16)]
