"""Model specs such as `openai:NAME`: choosing, checking and opening them. No SDK is imported."""

import os
from pathlib import Path
from urllib.parse import urlsplit

from kerneltui.llm.model import Model
from kerneltui.records.errors import UserError
from kerneltui.records.settings import Effort

NONE = "none"
MAILBOX = "mailbox"
DEFAULT_CONCURRENCY = 32
DEFAULT_DEADLINE_S = 1200.0

_KEYS = {"openai": ("OPENAI_API_KEY",), "gemini": ("GOOGLE_API_KEY", "GEMINI_API_KEY")}
_DEFAULT_MODELS = {"openai": "gpt-6.2-sol", "gemini": "gemini-4-hydrogen"}


def default_specs() -> tuple[str, ...]:
    """Every provider whose key is set, else `none`."""
    specs = tuple(f"{name}:{model}" for name, model in _DEFAULT_MODELS.items() if _has_key(name))
    return specs or (NONE,)


def check_spec(spec: str, base_url: str | None = None) -> None:
    """Raises UserError unless the spec can be used on this machine. `none` passes."""
    if spec in (NONE, MAILBOX):
        return
    provider, _, name = spec.partition(":")
    if provider not in (*_KEYS, "local") or not name:
        raise UserError(
            f"'{spec}' is not a model. Use openai:NAME, gemini:NAME, local:NAME, mailbox or none."
        )
    if provider == "local":
        if not base_url:
            raise UserError(f"{spec} needs a server: add --base-url http://HOST:PORT/v1.")
        if "@" in urlsplit(base_url).netloc:
            raise UserError("--base-url must not hold credentials. Set KERNELTUI_LOCAL_API_KEY.")
    elif not _has_key(provider):
        raise UserError(f"{spec} needs a key: set {' or '.join(_KEYS[provider])}.")


def is_paid(spec: str, base_url: str | None = None) -> bool:
    """Whether calls may cost money, so that the search needs a spending cap."""
    return spec.partition(":")[0] in _KEYS


def price_is_known(spec: str, base_url: str | None = None) -> bool:
    """Whether usage comes with dollars. If not, only a cap in tokens can hold."""
    return True


def open_model(
    spec: str,
    *,
    base_url: str | None = None,
    effort: Effort | None = None,
    mailbox: Path,
    concurrency: int = DEFAULT_CONCURRENCY,
    deadline_s: float = DEFAULT_DEADLINE_S,
) -> Model:
    """Returns at once: the SDK loads at the first call. `mailbox` is SESSION/mailbox."""
    from kerneltui.llm.mailbox import Mailbox

    check_spec(spec, base_url)
    if spec != MAILBOX:
        raise UserError(f"{spec} cannot be called yet. Use --model mailbox.")
    return Mailbox(mailbox)


def _has_key(provider: str) -> bool:
    return any(os.environ.get(name, "").strip() for name in _KEYS[provider])
