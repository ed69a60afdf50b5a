"""Servers and workers that outlive their client."""

import asyncio
import os
import signal
import stat
from pathlib import Path

import pytest

from kerneltui.judge import door, warm
from kerneltui.judge.control import reusing_imports
from kerneltui.judge.warm import WarmServer
from kerneltui.judge.workers import ForkServer, call_once
from kerneltui.records.processes import process

MODULE = "tests.judge.light_worker"


@pytest.fixture(autouse=True)
def place(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KERNELTUI_CACHE_DIR", str(tmp_path / ("a long name " * 10)))
    Path("setting").write_text("first")
    yield
    warm.stop()


async def visit(label="a", seconds=60, reads="setting"):
    """The pids of the server and the worker."""
    server = WarmServer(MODULE, seconds, label)
    try:
        worker = await server.spawn()
        await worker.call(lambda w: w.read(reads))
        return await worker.call(lambda w: w.pids())
    finally:
        await server.close()


def runs(pid):
    return bool((found := process(pid)) and not found.is_zombie)


async def ends(*pids):
    async with asyncio.timeout(30):
        while any(map(runs, pids)):
            await asyncio.sleep(0.02)
    return True


async def test_a_worker_serves_only_its_label_and_only_while_what_it_read_is_unchanged():
    Path("data").write_text("1")
    server, worker = await visit(reads="data")
    assert await visit() == (server, worker)
    Path("data").write_text("22")
    _, second = await visit()
    same, third = await visit("b")
    assert same == server and len({worker, second, third}) == 3
    assert not runs(worker) and not runs(second)


async def test_a_server_whose_imports_have_changed_is_replaced():
    old = await visit()
    Path("setting").write_text("second")
    assert (await visit())[0] != old[0]
    assert await ends(*old)


async def test_other_surroundings_get_another_server_and_only_a_few_stay(tmp_path, monkeypatch):
    first = await visit()
    monkeypatch.setenv("OLDPWD", "/somewhere")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-not-for-the-judge")
    assert await visit() == first
    servers = {first[0]}
    (tmp_path / "other").mkdir()
    (tmp_path / "other" / "setting").touch()
    for change in (
        lambda: monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1"),
        lambda: monkeypatch.setenv("PYTHONPATH", "/elsewhere"),
        lambda: monkeypatch.setenv("MY_SIZE", "8"),
        lambda: monkeypatch.chdir("other"),
    ):
        change()
        servers.add(newest := (await visit())[0])
    assert len(servers) == 5
    assert b"sk-not" not in Path(f"/proc/{newest}/environ").read_bytes()
    assert await ends(*first)


async def test_it_ends_when_idle_and_when_stopped():
    assert await ends(*await visit(seconds=0.1))
    assert not list(door.folder().iterdir())
    server, worker = await visit()
    assert warm.stop() and not runs(worker)
    assert await ends(server) and not warm.stop()


async def test_a_client_outlasts_both_the_idle_time_and_a_stop():
    server = WarmServer(MODULE, 0.01, "a")
    worker = await server.spawn()
    await asyncio.sleep(0.7)
    assert warm.stop()
    pids = await worker.call(lambda w: w.pids())
    await server.close()
    assert await ends(*pids)


async def test_a_worker_leaves_a_card_that_others_need():
    server, worker = await visit()
    Path("crowded").touch()
    assert await ends(worker)
    Path("crowded").rename("exclusive")
    same, worker = await visit()
    assert same == server and not runs(worker)


@pytest.mark.parametrize("victim", [0, 1], ids=["server", "worker"])
@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
async def test_the_next_client_gets_over_a_lost_process(victim, blow, monkeypatch):
    old = await visit()
    os.kill(old[victim], blow)
    with monkeypatch.context() as patch:
        patch.setattr(door, "_ANSWER_SECONDS", 0.3)
        patch.setattr(warm, "_REST_SECONDS", 0.3)
        assert (await visit())[1] != old[1]
    if blow is signal.SIGSTOP and not victim:
        os.kill(old[0], signal.SIGCONT)
    assert await ends(old[1])


async def test_clients_at_once_get_workers_of_their_own_and_a_killed_one_leaves_none():
    first, _ = await visit()
    servers = [WarmServer(MODULE, 60, "a") for _ in range(3)]
    workers = [await server.spawn() for server in servers]
    pids = [await worker.call(lambda w: w.pids()) for worker in workers]
    assert {server for server, _ in pids} == {first} and len(set(pids)) == 3
    servers[0]._control._socket.shutdown(2)  # as when its process dies
    assert await ends(pids[0][1])
    for server in servers:
        await server.close()
    assert [runs(worker) for _, worker in pids] == [False, False, True]


async def test_only_its_user_gets_through_the_door(monkeypatch):
    await visit()
    (path,) = door.folder().iterdir()
    assert [stat.S_IMODE(each.stat().st_mode) for each in (path, path.parent)] == [0o600, 0o700]
    own = door.Door(path.with_name("own.test"))
    with monkeypatch.context() as patch:
        patch.setattr(os, "geteuid", lambda: os.getuid() + 1)
        assert door.knock(path, "hello 60") is None
        assert door.knock(path.with_name("own.test"), "hello 60") is None
        assert own.admit() is None
    own.close()


async def test_a_command_reuses_its_server_and_leaves_none():
    def pids():
        return call_once(ForkServer(MODULE), lambda w: w.pids(), "It failed")

    with reusing_imports():
        with reusing_imports():
            first = await pids()
        second = await pids()
        assert first[0] == second[0] and not runs(first[1]) and not runs(second[1])
        os.kill(first[0], signal.SIGKILL)
        await ends(first[0])
        last, _ = await pids()
        assert runs(last) and not warm.stop()
    assert not runs(last)


async def test_a_cache_that_takes_no_socket_only_costs_time(monkeypatch):
    monkeypatch.setenv("KERNELTUI_CACHE_DIR", "setting")
    assert await ends(*await visit())
