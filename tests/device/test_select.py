import os
import subprocess

import pytest

from kerneltui.device import opening, select
from kerneltui.judge.judge import Judge
from kerneltui.judge.opening import open_judge
from kerneltui.judge.pool.pool import Pool
from kerneltui.records.errors import UserError
from tests.engine.standins import PROBLEM

DRIVER = """
#include <stdlib.h>
extern "C" int cuInit(int) { return getenv("CARDS") ? 0 : 100; }
extern "C" int cuDeviceGetCount(int* count) { *count = atoi(getenv("CARDS")); return 0; }
"""


@pytest.mark.parametrize(
    ("name", "count", "devices"),
    [
        ("cuda:all", 3, ["cuda:0", "cuda:1", "cuda:2"]),
        ("cuda:2,0", 3, ["cuda:2", "cuda:0"]),
        ("cuda:all", 1, ["cuda:0"]),
        ("cuda:all", 0, ["cuda"]),
        ("cuda:1", 3, ["cuda:1"]),
        ("auto", 3, ["auto"]),
    ],
)
async def test_only_several_cards_make_a_pool(name, count, devices, monkeypatch):
    monkeypatch.setattr(select, "count_cards", lambda: count)
    assert select.single_devices(name) == devices
    async with open_judge(PROBLEM, name) as judge:
        assert type(judge) is (Pool if devices[1:] else Judge)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("cuda:0,2", "There is no cuda:2. The GPUs are cuda:0 to cuda:1."),
        ("cuda:1,01", "names a GPU twice"),
        *((name, "is not a device") for name in ("cuda:0,", "cuda:0,all", "cpu:0,1", "cuda:٣")),
    ],
)
def test_a_bad_list_is_refused(name, message, monkeypatch):
    monkeypatch.setattr(select, "count_cards", lambda: 2)
    with pytest.raises(UserError, match=message):
        open_judge(PROBLEM, name)


def test_a_missing_card_is_not_blamed_on_a_name_that_the_user_never_gave(monkeypatch):
    monkeypatch.setattr(select, "count_cards", lambda: 0)
    monkeypatch.setattr(opening, "has_driver", lambda: False)
    with pytest.raises(UserError, match=r"^There is no GPU: this machine has no NVIDIA driver"):
        opening.open_device(*select.single_devices("cuda:all"))


def test_the_driver_counts_the_cards_under_the_users_environment(tmp_path, monkeypatch):
    build = [os.environ.get("CXX", "c++"), "-shared", "-fPIC", "-xc++", "-", "-olibcuda.so.1"]
    subprocess.run(build, input=DRIVER, text=True, cwd=tmp_path, check=True)
    monkeypatch.setattr(select, "has_driver", lambda: True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    assert select.count_cards() == 0
    monkeypatch.setenv("CARDS", "5")
    assert select.count_cards() == 5
