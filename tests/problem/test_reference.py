import torch
from torch.utils._python_dispatch import TorchDispatchMode

from kerneltui.problem.describe import describe
from kerneltui.problem.reference import Reference
from kerneltui.problem.source import read_problem


class Allocations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.sizes = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if not func.is_view:
            self.sizes.append(result.nbytes)
        return result


def test_the_truth_allocates_one_wide_input_and_one_wide_output():
    source = read_problem("softmax", ["rows=4", "cols=100"])
    reference = Reference(source, describe(source), torch.device("cpu"))
    data = {reference.info.inputs[0].name: torch.rand(4, 100)}
    with Allocations() as allocations:
        reference.truth(data)
    assert allocations.sizes == [400 * 8, 400 * 8]
