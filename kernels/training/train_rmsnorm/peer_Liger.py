"""The same in Liger-Kernel."""

import op
from liger_kernel.transformers import LigerRMSNorm

get_inputs = op.get_inputs


def Model():
    return LigerRMSNorm(op.width).bfloat16()
