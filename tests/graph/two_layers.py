"""A tiny model, and a stand-in for a language model that writes its layers' kernels."""

import json
import runpy

from tests.llm.server import Answer

MODEL = """import torch
from torch import nn

rows = 8


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(16, 24, bias=False), nn.Linear(24, 16, bias=False)

    def forward(self, x):
        hidden = self.up(x).tanh()
        return self.down(hidden)


def get_inputs():
    return [torch.randn(rows, 16)]
"""
_KERNEL = """/* plan
[[launch]]
kernel = "layer"
grid = ["{x}.shape[0]"]
block = ["out.shape[1]"]
args = ["{x}", "self.{weight}", "out", "{x}.shape[1]"]
*/
__global__ void layer(const float* x, const float* weight, float* out, int width) {{
  double sum = 0;
  for (int k = 0; k < width; ++k)
    sum += (double)x[blockIdx.x * width + k] * weight[threadIdx.x * width + k];
  out[blockIdx.x * blockDim.x + threadIdx.x] = {result};
}}"""
KERNELS = {
    "up": _KERNEL.format(x="x", weight="up", result="tanh(sum)"),
    "down": _KERNEL.format(x="hidden", weight="down", result="sum"),
}


def built(folder):
    """From a file, whose source lines name the regions' variables."""
    (path := folder / "two_layers_model.py").write_text(MODEL)
    return runpy.run_path(str(path))["Model"]()


def reply_to(prompt):
    """It cannot write both layers as one kernel."""
    if "hypothesis" in prompt and "```json" in prompt:
        return json.dumps([{"title": "Try again", "category": "memory", "hypothesis": "Luck."}])
    layers = [name for name in KERNELS if f"self.{name} = " in prompt]
    return f"```cuda\n{KERNELS[layers[0]]}\n```"


def answer(call):
    return Answer(reply_to(call.prompt), input_tokens=4000, output_tokens=1000)
