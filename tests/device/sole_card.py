"""The device worker on a stand-in for a card in exclusive-process mode.

Turns are those of the real `Gpu`, kernels run on the emulator, and the context is a file lock.
"""

import fcntl
import functools
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pynvml
import torch
from cuda.bindings import driver as cuda

from kerneltui.device import cuda as gpus
from kerneltui.device import sole_context
from kerneltui.device.card_lock import CardLock
from kerneltui.device.cpu import Emulator
from kerneltui.judge import device_worker

OK, REFUSED = cuda.CUresult.CUDA_SUCCESS, cuda.CUresult.CUDA_ERROR_DEVICE_UNAVAILABLE
TAKES_THE_CONTEXT = "import fcntl, sys; fcntl.lockf(open(sys.argv[1], 'w'), 6)"


def folder():
    return Path(os.environ["SOLE_CARD"])


@functools.cache
def context():
    return (folder() / "context").open("w")


def retain(device):
    try:
        fcntl.lockf(context(), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return REFUSED, None
    with (folder() / "holders").open("a") as log:
        print(os.getpid(), file=log)
    return OK, 1


def release(device):
    fcntl.lockf(context(), fcntl.LOCK_UN)
    return (OK,)


def set_device(device):
    fcntl.lockf(context(), fcntl.LOCK_EX | fcntl.LOCK_NB)


def tool(replay):
    """Like ncu, it needs a context in another process."""
    subprocess.run([sys.executable, "-c", TAKES_THE_CONTEXT, folder() / "context"], check=True)
    return {name: path.stat().st_size for name, path in replay.files.items()}


def open_gpu(name, leave=None):
    return gpus.Gpu(0, leave)


def open_device(name, leave=None):
    emulator = Emulator(must_confine=False)
    emulator.exclusive = open_gpu(name, leave).exclusive
    return emulator


class Handler(device_worker.Handler):
    def __init__(self, announce):
        super().__init__(announce)
        cuda.cuInit = lambda flags: (OK,)
        cuda.cuDeviceGet = lambda index: (OK, index)
        cuda.cuDeviceGetAttribute = lambda attribute, device: (OK, 3)
        cuda.cuDevicePrimaryCtxRetain, cuda.cuDevicePrimaryCtxRelease = retain, release
        pynvml.nvmlInit = pynvml.nvmlDeviceGetHandleByUUID = mock.Mock()
        pynvml.nvmlDeviceGetComputeRunningProcesses = lambda card: [SimpleNamespace(pid=4242)]
        properties = mock.Mock(major=9, minor=0, uuid="1")
        gpus.torch = mock.Mock(device=torch.device)
        gpus.torch.cuda.configure_mock(
            get_device_properties=lambda index: properties,
            set_device=set_device,
            memory_reserved=int,
            memory_allocated=int,
        )
        gpus.Card = mock.Mock()
        gpus.CardLock = functools.partial(CardLock, folder=folder())
        device_worker.open_device, device_worker.open_gpu = open_device, open_gpu

    def lose_patience(self):
        sole_context._HANDOVER_SECONDS = 0.2
