import torch

M, N, K = 4, 64, 64


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("w", torch.randn(N, K).to(torch.float8_e4m3fn))
        self.register_buffer("scale", torch.rand(N) + 0.5)

    def forward(self, x):
        return ((x.float() @ self.w.float().T) * self.scale).to(x.dtype)


def get_inputs():
    return [torch.randn(M, K, dtype=torch.bfloat16)]
