"""The same with Liger-Kernel's modules in it."""

import model
from liger_kernel.transformers import apply_liger_kernel_to_llama

get_inputs, run = model.get_inputs, model.run


def Model():
    apply_liger_kernel_to_llama()
    return model.Model()
