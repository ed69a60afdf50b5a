"""Model specs such as `openai:NAME`: choosing, checking and opening them. No SDK is imported."""

import functools
from pathlib import Path

from kerneltui.llm.endpoint import HOSTED, Endpoint, find_endpoint
from kerneltui.llm.mailbox import Mailbox
from kerneltui.llm.model import Model
from kerneltui.llm.prices import tariff_of
from kerneltui.llm.provider import Provider
from kerneltui.llm.remote import Limits, RemoteModel
from kerneltui.records.settings import Effort, Settings

NONE = "none"
MAILBOX = Mailbox.spec
DEFAULT_LIMITS = Limits()


def default_specs() -> tuple[str, ...]:
    """Every provider whose key is set, else `none`."""
    specs = (f"{name}:{it.default_model}" for name, it in HOSTED.items() if it.key_variable())
    return tuple(specs) or (NONE,)


def check_spec(spec: str, settings: Settings) -> None:
    """Raises UserError unless the spec can be used on this machine. `none` passes."""
    if spec not in (NONE, MAILBOX):
        find_endpoint(spec, settings.base_url)


def open_model(
    spec: str, settings: Settings, *, mailbox: Path, limits: Limits = DEFAULT_LIMITS
) -> Model:
    """Returns at once: the SDK loads at the first call. `mailbox` is SESSION/mailbox."""
    if spec == MAILBOX:
        return Mailbox(mailbox)
    endpoint = find_endpoint(spec, settings.base_url)
    connect = functools.partial(_connect, endpoint, settings.effort)
    return RemoteModel(endpoint, tariff_of(spec, settings), connect, limits)


def _connect(endpoint: Endpoint, effort: Effort | None) -> Provider:
    if endpoint.provider == "openai":
        from kerneltui.llm.openai import OpenAIProvider

        return OpenAIProvider(endpoint, effort)
    if endpoint.provider == "gemini":
        from kerneltui.llm.gemini import GeminiProvider

        return GeminiProvider(endpoint, effort)
    from kerneltui.llm.local import LocalProvider

    return LocalProvider(endpoint, effort)
