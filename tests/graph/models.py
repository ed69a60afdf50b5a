"""Tiny unchanged models, and regions whose kernel is their own problem file."""

import torch
import transformers
from torch import nn
from torch.utils import _pytree as pytree

from kerneltui.graph import operators, printing, recording, regions
from kerneltui.graph.runtime.applying import Applier
from kerneltui.graph.runtime.nodes import Pattern

WIDTHS = {"hidden_size": 32, "intermediate_size": 48, "vocab_size": 50, "num_hidden_layers": 2}
WIDTHS |= {"num_attention_heads": 4}


def language_model(family="Llama", **settings):
    torch.manual_seed(0)
    settings = {**WIDTHS, "num_key_value_heads": 2, "eos_token_id": None, **settings}
    config = getattr(transformers, f"{family}Config")(**settings)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.conv2 = (nn.Conv2d(8, 8, 3, padding=1, bias=False) for _ in range(2))
        self.bn1, self.bn2 = nn.BatchNorm2d(8), nn.BatchNorm2d(8)
        for norm in (self.bn1, self.bn2):
            norm.running_mean.normal_()
            norm.running_var.uniform_(0.5, 2)

    def forward(self, x):
        y = self.bn1(self.conv1(x)).relu()
        return (x + self.bn2(self.conv2(y))).relu()


def convolutional():
    torch.manual_seed(0)
    blocks = nn.Sequential(Residual(), Residual(), Residual())
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5)]
    return nn.Sequential(nn.Conv2d(3, 8, 3, 2), nn.MaxPool2d(3, 2, 1), blocks, *head).eval()


class Cut:
    """A subject's regions. `splits` says how often each of them is cut again."""

    def __init__(self, subject, splits=0):
        self.recording = recording.Recording.load(recording.record(subject).dump())
        self.cutter = regions.Cutter(self.recording, subject.dynamic)
        self._find(self.cutter.usual_spans())
        for _ in range(splits):
            self.split()

    def split(self):
        self._find([span for found in self.found for span in self.cutter.parts(found.span)])

    def _find(self, spans):
        found = self.cutter.find(spans)
        self.found = list(filter(self._can_be_stated, found))

    def _can_be_stated(self, found):
        """A small part may read only weights, or no tensor that tells its size."""
        try:
            return self.cutter.printed(found, "")
        except printing.Unprintable:
            return False

    def texts(self):
        return [self.cutter.printed(found, "A region.").text for found in self.found]

    def applier(self, patience=0):
        self.calls = []
        kernels = []
        for number, found in enumerate(self.found):
            printed = self.cutter.printed(found, "A region.")
            pattern = Pattern.load(found.pattern.dump())
            kernels.append(operators.as_kernel(str(number), pattern, self._reference(printed)))
        return Applier(kernels, self.recording.entries, patience)

    def _reference(self, printed):
        problem = {}
        exec(printed.text, problem)
        model, drawn = problem["Model"](), problem["get_inputs"]()
        model(*drawn)
        names = model.forward.__code__.co_varnames[1 : len(drawn) + 1]

        def run(tensors, outputs, sizes):
            self.calls.append(printed)
            scope = {"self": model, **dict(zip(names, drawn, strict=True))}
            for name, tensor in zip(printed.operands, tensors, strict=True):
                target = f"{name}.data" if name.startswith("self.") else name
                exec(f"{target} = tensor", {"tensor": tensor}, scope)
            results = pytree.tree_leaves(model(*(scope[name] for name in names)))
            for output, result in zip(outputs, filter(torch.is_tensor, results), strict=True):
                assert (output.shape, output.dtype) == (result.shape, result.dtype)
                output.copy_(result)

        return run
