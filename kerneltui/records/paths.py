"""Where bundled files and the user's own files live."""

import os
from pathlib import Path

import platformdirs

OPERATOR_FILE = "op.py"
_PACKAGE = Path(__file__).resolve().parent.parent


def bundled_kernels() -> Path:
    return _bundled("kernels", in_checkout="kernels")


def bundled_models() -> dict[str, Path]:
    """Each one's file, by name. The folders beside it hold its regions, with their kernels."""
    files = sorted(bundled_kernels().glob("models/*/model.py"))
    return {path.parent.name: path for path in files}


def bundled_training() -> dict[str, Path]:
    """Likewise for training. Each is a whole model, or one operator in an OPERATOR_FILE."""
    patterns = (f"training/*/{file}" for file in (OPERATOR_FILE, "model.py"))
    return {path.parent.name: path for p in patterns for path in sorted(bundled_kernels().glob(p))}


def bundled_calls() -> dict[str, Path]:
    """The models and the training steps."""
    return bundled_models() | bundled_training()


def bundled_examples() -> Path:
    return _bundled("examples", in_checkout="sessions/examples")


def cache_dir() -> Path:
    """Holds only what can be made again."""
    override = os.environ.get("KERNELTUI_CACHE_DIR")
    return Path(override) if override else platformdirs.user_cache_path("kerneltui")


def data_dir() -> Path:
    """Holds what belongs to the user and outlives a session."""
    override = os.environ.get("KERNELTUI_DATA_DIR")
    return Path(override) if override else platformdirs.user_data_path("kerneltui")


def config_dir() -> Path:
    """Holds the user's own settings file."""
    override = os.environ.get("KERNELTUI_CONFIG_DIR")
    return Path(override) if override else platformdirs.user_config_path("kerneltui")


def _bundled(name: str, in_checkout: str) -> Path:
    installed = _PACKAGE / "bundled" / name
    return installed if installed.is_dir() else _PACKAGE.parent / in_checkout
