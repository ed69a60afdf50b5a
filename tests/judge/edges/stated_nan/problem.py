import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return x.relu()


def get_inputs():
    return [torch.rand(7, 1001)]


def get_input_kinds():
    def f():
        x = torch.randn(7, 1001)
        x[0, 0] = float("nan")
        return [x]

    return {"nan": f}
