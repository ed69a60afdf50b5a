"""The pool on a real Ray cluster, with the emulator."""

import importlib.util
import json
import socket
from contextlib import suppress

import pytest

import kerneltui
from kerneltui.app.create import create_session
from kerneltui.engine.engine import Engine
from kerneltui.judge.cluster import handles
from kerneltui.judge.cluster.link import gateway_environment
from kerneltui.judge.opening import open_judge
from kerneltui.records.errors import UserError
from kerneltui.records.measurement import Setup, Verdict
from kerneltui.records.search import State
from kerneltui.records.settings import Settings
from kerneltui.store.session import Session
from tests.engine.standins import INFO, PROBLEM, STEP
from tests.judge.ray_cluster import is_running, local_cluster
from tests.judge.standin_handles import doubling

KEY = "sk-never-leaves-this-machine"
# The reference tells the test what a worker sees. Once `trap` exists, one worker kills the actor
# that it works for, in the middle of a candidate's check.
REPORTER = """
import contextlib, json, os, pathlib, signal
here = pathlib.Path({folder!r})
(here / f"{{os.getpid()}}.env").write_text(json.dumps(dict(os.environ)))

def spring_trap():
    with contextlib.suppress(FileNotFoundError):
        (here / "trap").rename(here / f"{{os.getpid()}}.sprung")
        fork_server = pathlib.Path(f"/proc/{{os.getppid()}}/stat").read_text()
        os.kill(int(fork_server.rpartition(")")[2].split()[1]), signal.SIGKILL)
        signal.pause()
"""


@pytest.fixture(scope="module")
def running_cluster():
    with local_cluster(cpus=2) as cluster:
        yield cluster


@pytest.fixture
def cluster(running_cluster, monkeypatch):
    for name, value in running_cluster.token.items():
        monkeypatch.setenv(name, value)
    return running_cluster


async def refusal(device, address):
    with pytest.raises(UserError) as refused:
        async with open_judge(PROBLEM, device, ray=address) as judge:
            await judge.card()
    return str(refused.value)


async def test_a_search_survives_a_killed_worker_and_sends_no_keys(cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("HARMLESS", KEY)
    job = {"runtime_env": {"env_vars": {"FROM_A_JOB": KEY}}}
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", json.dumps(job))
    text = REPORTER.format(folder=str(tmp_path)) + PROBLEM.text.replace(
        "return x * 2", "return spring_trap() or x * 2"
    )
    problem = PROBLEM.model_copy(update={"files": {PROBLEM.main: text}})
    plans = [(16, 2), (32, 2), (64, 2), (16, 3), (16, 2)]
    files = [(f"{n}.cu", doubling(*plan)) for n, plan in enumerate(plans)]
    settings = Settings(rounds=0, bank=False, device="cpu", ray=cluster.address)
    folder = create_session(problem, settings, tmp_path / "session", files, INFO)

    with Session(folder, writable=True) as session:
        session.watch(lambda record: isinstance(record, Setup) and (tmp_path / "trap").touch())
        status = await Engine(session, STEP).run()
        histories = [session.measurements(number) for number in session.candidates]

    assert status.state is State.DONE
    verdicts = [[measurement.verdict for measurement in history] for history in histories]
    assert verdicts == [[Verdict.OK]] * 3 + [[Verdict.WRONG], [Verdict.OK]]
    assert sum(measurement.repeat for [measurement] in histories) == 1
    assert all(" of node " in measurement.card_id for [measurement] in histories)
    [sprung] = tmp_path.glob("*.sprung")
    assert not is_running(sprung.stem)  # the lost actor's worker did not outlive it
    for report in tmp_path.glob("*.env"):
        assert "RAY_JOB_ID" in report.read_text() and KEY not in report.read_text()
    for file in cluster.folder.rglob("*"):
        with suppress(OSError):
            assert KEY.encode() not in file.read_bytes()
    assert list((cluster.folder / "cache" / "builds").iterdir())  # the node compiled for itself


def test_the_api_judges_on_the_cluster(cluster, tmp_path, monkeypatch):
    monkeypatch.setenv(handles.MOST_WORKERS, "1")
    problem, kernel = tmp_path / PROBLEM.main, tmp_path / "twice.cu"
    problem.write_text(f"{PROBLEM.text}UNUSED = {KEY!r}\n")
    kernel.write_text(doubling(16))
    solution = tmp_path / "mine.py"
    solution.write_text(f"from double import Model as ModelNew\nUNUSED = {KEY!r}\n")
    with pytest.raises(UserError, match=f"The Ray cluster at {cluster.address} has no GPU"):
        kerneltui.check(problem, kernel, ray=cluster.address)
    remote = {"device": "cpu", "ray": cluster.address}
    checked, solved = kerneltui.check(problem, kernel, solution, **remote)
    sent = {file.name: file.read_text() for file in cluster.folder.glob("cache/sources/*/*.py")}
    assert solved.ok and "ModelNew" in sent["mine.py"] and KEY not in str(sent)
    session = kerneltui.search(
        problem, session=tmp_path / "s", seed_files=[kernel], models="none", rounds=0, **remote
    )
    assert checked.ok and session.state == "done"
    with Session(session.path) as store:
        assert " of node " in store.result(session.best.id).card_id


async def test_a_cluster_emulates_only_on_request(cluster):
    assert f"The Ray cluster at {cluster.address} has no GPU" in await refusal(
        "auto", cluster.address
    )


async def test_a_cluster_with_other_code_is_refused(cluster, monkeypatch):
    monkeypatch.setattr(handles, "code_digest", lambda: "older")
    monkeypatch.setenv(handles.MOST_WORKERS, "1")
    assert "the cluster has another kerneltui" in await refusal("cpu", cluster.address)


async def test_an_address_where_nothing_listens_is_named():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}"
        assert f"No Ray cluster can be reached at {address}" in await refusal("cpu", address)


@pytest.mark.parametrize("address", ["local", "head", "head:0", "head:65536", "http://head:8265"])
def test_only_the_address_of_an_existing_cluster_is_accepted(address):
    with pytest.raises(UserError, match="is not a cluster's address"):
        open_judge(PROBLEM, ray=address)


def test_what_cannot_work_is_refused_before_any_connection(monkeypatch):
    with pytest.raises(UserError, match="Ray chooses the GPUs"):
        open_judge(PROBLEM, "cuda:1", ray="127.0.0.1:1")
    monkeypatch.setenv(handles.MOST_WORKERS, "0")
    with pytest.raises(UserError, match="is not a number of workers"):
        open_judge(PROBLEM, ray="127.0.0.1:1")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(UserError, match="`ray` extra"):
        open_judge(PROBLEM, ray="127.0.0.1:1")


def test_the_gateway_keeps_rays_own_token_and_no_other_secret(monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", KEY)
    monkeypatch.setenv("RAY_AUTH_TOKEN", "for the cluster")
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "1")
    environment = gateway_environment()
    assert KEY not in environment.values()
    assert environment["RAY_AUTH_TOKEN"] == "for the cluster"
    assert environment["RAY_USAGE_STATS_ENABLED"] == "0"
