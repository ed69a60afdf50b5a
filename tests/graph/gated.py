"""A tiny operator, and a stand-in for a language model that writes its two kernels."""

from tests.llm.server import Answer

PROBLEM = """import torch
from torch import nn

rows = 8


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(16))

    def forward(self, x):
        return x.sin() * self.weight


def get_inputs():
    return [torch.randn(rows, 16)]
"""
KERNELS = {
    "forward": """/* plan
[[launch]]
kernel = "forward"
grid = ["x.shape[0]"]
block = [16]
args = ["x", "self.weight", "out"]
*/
__global__ void forward(const float* x, const float* weight, float* out) {
  int i = blockIdx.x * 16 + threadIdx.x;
  out[i] = sin((double)x[i]) * weight[threadIdx.x];
}""",
    "backward": """/* plan
[[launch]]
kernel = "backward"
grid = [1]
block = [16]
args = ["x", "self.weight", "gradient", "out[0]", "out[1]", "x.shape[0]"]
*/
__global__ void backward(const float* x, const float* weight, const float* gradient,
                         float* of_x, float* of_weight, int rows) {
  double sum = 0;
  for (int i = threadIdx.x; i < rows * 16; i += 16) {
    of_x[i] = (double)gradient[i] * weight[threadIdx.x] * cos((double)x[i]);
    sum += gradient[i] * sin((double)x[i]);
  }
  of_weight[threadIdx.x] = sum;
}""",
}


def answer(call):
    name = "backward" if "backward_region" in call.prompt or ".cos()" in call.prompt else "forward"
    return Answer(f"```cuda\n{KERNELS[name]}\n```", input_tokens=4000, output_tokens=1000)
