"""A worker that loads no torch, for the tests of warm servers."""

import os
from pathlib import Path

SETTING = Path("setting").read_text()


class Handler:
    def __init__(self, announce):
        pass

    def pids(self):
        return os.getppid(), os.getpid()

    def read(self, name):
        return Path(name).read_text()

    def rest(self):
        return not Path("exclusive").exists()

    def is_in_the_way(self):
        return Path("crowded").exists()
