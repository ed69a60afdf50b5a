"""Model specs such as `openai:NAME`: choosing, checking and opening them. No SDK is imported."""

import functools
from pathlib import Path

from kerneltui.llm.command import CommandModel, command_words
from kerneltui.llm.endpoint import COMMAND, HOSTED, Endpoint, find_endpoint
from kerneltui.llm.mailbox import Mailbox
from kerneltui.llm.model import Model
from kerneltui.llm.prices import Tariff, tariff_of
from kerneltui.llm.provider import Provider
from kerneltui.llm.remote import Limits, RemoteModel
from kerneltui.records.settings import Effort, Settings

NONE = "none"
MAILBOX = Mailbox.spec
DEFAULT_LIMITS = Limits()
HOW_TO_GET_A_MODEL = (
    "set OPENAI_API_KEY, GEMINI_API_KEY or ANTHROPIC_API_KEY, or pass a --model such as "
    "local:NAME, cmd:COMMAND or mailbox"
)


def default_specs() -> tuple[str, ...]:
    """Every provider whose key is set, else `none`."""
    usable = {name: it for name, it in HOSTED.items() if it.is_default and it.key_variable()}
    return tuple(f"{name}:{it.model}" for name, it in usable.items()) or (NONE,)


def is_command(spec: str) -> bool:
    return spec.partition(":")[0] == COMMAND


def check_spec(spec: str, settings: Settings) -> None:
    """Raises UserError unless the spec can be used on this machine. `none` passes."""
    if is_command(spec):
        command_words(spec)
    elif spec not in (NONE, MAILBOX):
        find_endpoint(spec, settings)


def open_model(
    spec: str, settings: Settings, *, mailbox: Path, limits: Limits = DEFAULT_LIMITS
) -> Model:
    """Returns at once: the SDK loads at the first call. `mailbox` is SESSION/mailbox."""
    if spec == MAILBOX:
        return Mailbox(mailbox)
    tariff = tariff_of(spec, settings)
    if is_command(spec):
        return CommandModel(spec, tariff, limits.deadline_s)
    endpoint = find_endpoint(spec, settings)
    connect = functools.partial(_connect, endpoint, settings.effort, tariff)
    return RemoteModel(endpoint, tariff, connect, limits)


def _connect(endpoint: Endpoint, effort: Effort | None, tariff: Tariff) -> Provider:
    if endpoint.provider in ("openai", "azure"):
        from kerneltui.llm.openai import OpenAIProvider

        return OpenAIProvider(endpoint, effort)
    if endpoint.provider == "gemini":
        from kerneltui.llm.gemini import GeminiProvider

        return GeminiProvider(endpoint, effort)
    if endpoint.provider == "anthropic":
        from kerneltui.llm.anthropic import AnthropicProvider

        return AnthropicProvider(endpoint, effort)
    from kerneltui.llm.chat import ChatProvider, OpenRouterProvider

    if endpoint.provider == "openrouter":
        return OpenRouterProvider(endpoint, effort, tariff)
    return ChatProvider(endpoint, effort)
