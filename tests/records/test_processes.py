import os
import shutil
import subprocess

from kerneltui.records.processes import process, processes


def test_a_process_with_an_awkward_name_is_followed_to_its_end(tmp_path):
    program = tmp_path / "a) Z 1 (b"
    program.symlink_to(shutil.which("sh"))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["sh", "-c", "echo; read line"], executable=program, **pipes) as child:
        child.stdout.readline()
        [running] = [found for found in processes() if found.pid == child.pid]
        assert (running.parent, running.is_zombie) == (os.getpid(), False)
        child.kill()
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
        assert process(child.pid).is_zombie
    assert process(child.pid) is None


def test_resident_memory_is_in_bytes():
    held = b"x" * (64 << 20)
    assert process(os.getpid()).resident_bytes > len(held)
