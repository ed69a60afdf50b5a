"""timm's pretrained ResNet-18, with its channels last. It downloads 47 MB of weights."""

import timm
import torch

batch = 2


def Model():
    model = timm.create_model("resnet18.a1_in1k", pretrained=True)
    return model.eval().bfloat16().to(memory_format=torch.channels_last)


def get_inputs():
    return [torch.randn(batch, 3, 224, 224).bfloat16().to(memory_format=torch.channels_last)]
