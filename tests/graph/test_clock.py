"""What is measured of a model's real call."""

import time

import pytest
import torch
from torch import nn

from kerneltui.device.opening import open_device
from kerneltui.graph.clock import time_call
from kerneltui.graph.pair import as_operator
from kerneltui.graph.runtime.applying import compile_in_place
from kerneltui.graph.subject import from_live


@pytest.mark.gpu
def test_the_peak_includes_what_a_loops_cuda_graph_holds():
    def loop(model, x):
        for _ in range(3):
            model(x)

    rows, hidden = 4096, 16384
    model = nn.Sequential(nn.Linear(16, hidden), nn.ReLU(), nn.Linear(hidden, 16)).cuda()
    subject = from_live(model, [torch.randn(rows, 16, device="cuda")], loop, train=False)
    compile_in_place(model, "inductor", "reduce-overhead")
    before = torch.cuda.memory_allocated()
    assert time_call(subject).peak_bytes - before >= 4 * rows * hidden


@pytest.mark.gpu
def test_a_slow_host_does_not_count_in_an_operators_time():
    model, host_us = nn.Linear(16, 16).cuda(), 3000
    model.register_forward_pre_hook(lambda *_: time.sleep(host_us / 1e6))
    subject = from_live(model, [torch.randn(4, 16, device="cuda")], None, train=True)
    assert time_call(as_operator(subject, open_device("cuda"))).time_us < host_us / 3
