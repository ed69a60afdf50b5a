import torch

tokens, experts, width = 128, 4, 8


class Model(torch.nn.Module):
    def forward(self, x, grad, expert):
        return torch.stack([grad[expert == e].T @ x[expert == e] for e in range(experts)])


def get_inputs():
    return [
        torch.randn(tokens, width),
        torch.randn(tokens, width),
        torch.randint(0, experts, (tokens,)),
    ]
