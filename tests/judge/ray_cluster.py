"""A real Ray cluster of one node, which reaches and listens on nothing but loopback.

`ray start` will not do. Even with the dashboard and usage statistics off, it starts a server that
asks cloud providers' metadata addresses where it is running.
"""

import os
import secrets
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from kerneltui.judge.cluster.link import gateway_environment


@dataclass
class Cluster:
    address: str
    token: dict[str, str]  # the environment that admits a client
    folder: Path


def is_running(pid):
    try:
        return "State:\tZ" not in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return False


def end_session(leader):
    """Ray's workers leave the process group, but not the session."""
    for pid in (int(entry.name) for entry in Path("/proc").glob("[0-9]*")):
        with suppress(ProcessLookupError):
            if os.getsid(pid) == leader:
                os.kill(pid, signal.SIGKILL)


@contextmanager
def local_cluster(cpus):
    token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
    environment = {n: v for n, v in gateway_environment().items() if "proxy" not in n.lower()}
    # Not pytest's folder: the paths of Ray's sockets must be short.
    with (
        tempfile.TemporaryDirectory(prefix="ray", dir="/tmp") as folder,
        subprocess.Popen(
            [sys.executable, "-P", __file__, folder, str(cpus)],
            env=environment | token | {"KERNELTUI_CACHE_DIR": f"{folder}/cache"},
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as head,
    ):
        try:
            address = head.stdout.readline().strip()
            assert address.startswith("127.0.0.1:")
            yield Cluster(address, token, Path(folder))
        finally:
            end_session(head.pid)


def serve(folder, cpus):
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    class QuietNode(Node):
        def start_api_server(self, **_):
            pass

    parameters = RayParams(
        node_ip_address="127.0.0.1",
        num_cpus=cpus,
        num_gpus=0,
        temp_dir=folder,
        plasma_directory=folder,
        object_store_memory=80 << 20,
        include_dashboard=False,
        include_log_monitor=False,
        no_monitor=True,
        _system_config={"enable_metrics_collection": False},
    )
    print(QuietNode(parameters, head=True, spawn_reaper=True).address, flush=True)
    sys.stdin.read()  # so it ends with the tests, however they end


if __name__ == "__main__":
    serve(sys.argv[1], int(sys.argv[2]))
