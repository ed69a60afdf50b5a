"""timm's ViT-B/16 with random weights."""

import timm
import torch

layers, batch = 12, 64


def Model():
    return timm.create_model("vit_base_patch16_224", depth=layers).eval().bfloat16()


def get_inputs():
    return [torch.randn(batch, 3, 224, 224).bfloat16()]
