"""The same in Liger-Kernel."""

import op
from liger_kernel.transformers import LigerLayerNorm

get_inputs = op.get_inputs


def Model():
    return LigerLayerNorm(op.width).bfloat16()
