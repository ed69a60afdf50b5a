"""Kernels that call the C library through a pointer, to touch the test's own file or socket."""

import ctypes
import socket
import sys
from contextlib import closing
from pathlib import Path

import pytest
import torch

from kerneltui.cli.checkup.launch import check_launch
from kerneltui.device.emulator.build import build
from kerneltui.device.emulator.runner import Request, Runner
from kerneltui.device.opening import open_device
from kerneltui.records.errors import UserError
from kerneltui.records.problem import TensorInfo

OUT = TensorInfo(name="out", shape=(1,), dtype="int64")
SOURCE = """
extern "C" int memcmp(const void*, const void*, size_t);
long call(long distance, long a, long b, long c) {
  return ((int (*)(long, long, long))((char*)memcmp + distance))(a, b, c);
}
%s
__global__ void run(long* out) { *out = %s; }
"""


def calling(function, *arguments):
    """Every process has the same C library, so its functions are as far apart as they are here."""
    libc = ctypes.CDLL(None)
    start, end = (ctypes.cast(libc[name], ctypes.c_void_p).value for name in ("memcmp", function))
    return f"call({end - start}L, {', '.join(f'(long)({each})' for each in arguments)})"


def result_of(expression, before="", must_confine=True):
    library = build(SOURCE % (before, expression), {}, ["run"], 120)
    process, out = Runner(library, ["run"], 1, must_confine), torch.zeros(1, dtype=torch.int64)
    try:
        pointer = process.addresses([OUT])["out"].to_bytes(8, "little")
        request = Request("run", (1, 1, 1), (1, 1, 1), 0, [pointer], False)
        process.run([request], [OUT], {"out": out.data_ptr()}, watch_races=True)
    finally:
        process.close()
    return out.item()


@pytest.fixture
def without_seccomp(tmp_path, monkeypatch):
    (tmp_path / "pyseccomp.py").write_text("raise RuntimeError('Unable to find libseccomp')")
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])


@pytest.fixture
def creation(tmp_path):
    return calling("creat", f'"{tmp_path}/made"', 0o600, 0)


def test_a_kernel_cannot_write_a_file(tmp_path, creation):
    assert result_of(creation) == -1
    assert not (tmp_path / "made").exists()


def test_nor_can_code_that_would_run_as_it_loads(tmp_path, creation):
    on_loading = f'long early = {creation}; extern "C" void _init() {{ {creation}; }}'
    assert result_of("early", on_loading) == -1
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("is_confined", [True, False])
def test_a_kernel_reaches_a_socket_only_if_it_is_not_confined(is_confined, request):
    if not is_confined:
        request.getfixturevalue("without_seccomp")
    with socket.create_server(("127.0.0.1", 0)) as server:
        high, low = divmod(server.getsockname()[1], 256)
        address = f"unsigned char address[16] = {{2, 0, {high}, {low}, 127, 0, 0, 1}};"
        connection = calling("connect", calling("socket", 2, 1, 0), "address", 16)
        assert result_of(connection, address, is_confined) == (-1 if is_confined else 0)


def test_without_seccomp_the_user_must_ask_for_the_emulator(
    tmp_path, creation, without_seccomp, monkeypatch
):
    monkeypatch.setattr("kerneltui.device.opening.missing_gpu", lambda: "there is no driver")
    with pytest.raises(UserError, match=r"libseccomp.*--device cpu"):
        open_device("auto")
    with pytest.raises(UserError, match="--device cpu"):
        result_of(creation)
    assert not (tmp_path / "made").exists()
    assert open_device("cpu").card.emulated
    assert result_of(creation, must_confine=False) >= 0
    assert (tmp_path / "made").exists()


def test_a_kernels_process_has_none_of_the_users_variables(monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "private")
    with closing(Runner(build(SOURCE % ("", 0), {}, ["run"], 120), ["run"], 1, True)) as runner:
        environment = Path(f"/proc/{runner._process.pid}/environ").read_text()
    assert "PYTHONPATH" in environment
    assert "MY_TOKEN" not in environment


async def test_the_doctor_says_that_seccomp_is_missing(without_seccomp, in_process, monkeypatch):
    monkeypatch.setattr("kerneltui.device.opening.missing_gpu", lambda: "there is no driver")
    launch, _ = [finding async for finding in check_launch(on_card=False)]
    assert launch.status == "fault" and "libseccomp2" in launch.detail
