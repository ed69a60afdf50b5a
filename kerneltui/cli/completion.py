"""What Tab offers in a shell. It only lists folders: no session is opened, and no GPU is asked."""

import glob
import os
from collections.abc import Iterable
from pathlib import Path

from kerneltui.records.paths import bundled_calls, bundled_examples


def bundled_problems() -> list[str]:
    from kerneltui.problem.source import bundled_names

    return bundled_names()


def bundled_problems_and_models() -> list[str]:
    return [*bundled_problems(), *bundled_calls()]


def problems(incomplete: str) -> list[str]:
    return _among_paths(bundled_problems(), incomplete)


def sessions(incomplete: str) -> list[str]:
    return _among_paths(_session_names(), incomplete)


def sessions_or_problems(incomplete: str) -> list[str]:
    return _among_paths([*_session_names(), *bundled_problems()], incomplete)


def devices() -> list[str]:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    cards = Path("/dev").glob("nvidia[0-9]*") if visible is None else visible.split(",")
    indices = range(sum(map(bool, cards)))
    return ["auto", "cpu", "cuda", "cuda:all", *(f"cuda:{index}" for index in indices)]


def _session_names() -> list[str]:
    from kerneltui.store.folder import SESSIONS, is_session

    folders = (folder for root in (SESSIONS, bundled_examples()) for folder in root.glob("*"))
    return [folder.name for folder in folders if is_session(folder)]


def _among_paths(names: Iterable[str], incomplete: str) -> list[str]:
    """A shell offers paths only if it gets nothing, so those that a name would hide are added."""
    matches = {name for name in names if name.startswith(incomplete)}
    if matches:
        paths = Path().glob(f"{glob.escape(incomplete) or '[!.]'}*")
        matches |= {
            f"{path}/" if path.is_dir() else str(path)
            for path in paths
            if path.is_dir() or path.suffix == ".py"
        }
    return sorted(matches)
