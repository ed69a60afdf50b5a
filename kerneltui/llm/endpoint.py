"""Where a spec's calls go, and with which key."""

import ipaddress
import os
import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from kerneltui.records.errors import UserError
from kerneltui.records.settings import Settings

LOCAL = "local"  # the server at --base-url
COMMAND = "cmd"
SPELLINGS = (
    "openai:NAME, gemini:NAME, anthropic:NAME, azure:DEPLOYMENT, openrouter:NAME, local:NAME, "
    "SERVER:NAME, cmd:COMMAND, mailbox or none"
)
_SERVER_NAME = re.compile("[a-z][a-z0-9_]*")
_SERVER_KEY = re.compile("KERNELTUI_([A-Z][A-Z0-9_]*)_API_KEY")


@dataclass(frozen=True)
class Service:
    """A hosted provider. Its key and its address come from the environment alone."""

    key_variables: tuple[str, ...]  # the first that is set wins
    url_variable: str
    url: str  # empty if each account has its own
    model: str  # a usual one
    price_list: str  # its id in genai-prices
    is_default: bool = True  # a search that names no model uses `model`, if the key is set
    path: str = ""  # of the API, under the address that the provider hands out

    def key_variable(self) -> str | None:
        return next((name for name in self.key_variables if _variable(name)), None)

    def address(self) -> str:
        url = _variable(self.url_variable) or self.url
        return url and url.rstrip("/").removesuffix(self.path) + self.path


HOSTED = {
    "openai": Service(
        key_variables=("OPENAI_API_KEY",),
        url_variable="OPENAI_BASE_URL",
        url="https://api.openai.com/v1",
        model="gpt-6.2-sol",
        price_list="openai",
    ),
    "gemini": Service(
        key_variables=("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        url_variable="GOOGLE_GEMINI_BASE_URL",
        url="https://generativelanguage.googleapis.com",
        model="gemini-4-hydrogen",
        price_list="google",
    ),
    "anthropic": Service(
        key_variables=("ANTHROPIC_API_KEY",),
        url_variable="ANTHROPIC_BASE_URL",
        url="https://api.anthropic.com",
        model="claude-sonnet-5-6",
        price_list="anthropic",
    ),
    "azure": Service(
        key_variables=("AZURE_OPENAI_API_KEY",),
        url_variable="AZURE_OPENAI_ENDPOINT",
        url="",
        model="gpt-6.2-sol",
        price_list="azure",
        is_default=False,
        path="/openai/v1",
    ),
    "openrouter": Service(
        key_variables=("OPENROUTER_API_KEY",),
        url_variable="OPENROUTER_BASE_URL",
        url="https://openrouter.ai/api/v1",
        model="anthropic/claude-sonnet-5.6",
        price_list="openrouter",
        is_default=False,
    ),
}


@dataclass(frozen=True)
class Endpoint:
    """A provider's address, a model there, and the variable that holds its key."""

    provider: str  # a hosted one, or a server's name
    model: str
    url: str
    url_setting: str  # the flag or variable that changes `url`
    key_variable: str
    key: str = field(repr=False)  # empty for a server that needs none

    @property
    def spec(self) -> str:
        return f"{self.provider}:{self.model}"

    @property
    def is_loopback(self) -> bool:
        host = urlsplit(self.url).hostname or ""
        try:
            return ipaddress.ip_address(host).is_loopback
        except ValueError:
            return host == "localhost"


def bare_name(model: str) -> str:
    """Gateways put the maker's name first, as in `openai/gpt-5`."""
    return model.rpartition("/")[2].lower()


def servers_of(settings: Settings) -> dict[str, str]:
    """The addresses of the user's own servers, by name."""
    return settings.servers | ({LOCAL: settings.base_url} if settings.base_url else {})


def server_key_variable(name: str) -> str:
    """Each server has its own, so that none is sent another's key."""
    return f"KERNELTUI_{name.upper()}_API_KEY"


def server_key(name: str) -> str:
    return _variable(server_key_variable(name))


def servers_with_keys() -> list[str]:
    matches = (_SERVER_KEY.fullmatch(name) for name in sorted(os.environ) if _variable(name))
    return [match[1].lower() for match in matches if match]


def find_endpoint(spec: str, settings: Settings) -> Endpoint:
    provider, _, model = spec.partition(":")
    if provider not in (*HOSTED, LOCAL, *settings.servers) or model.split() != [model]:
        raise UserError(_not_a_spec(spec))
    if service := HOSTED.get(provider):
        if not (variable := service.key_variable()):
            raise UserError(
                f"{spec} needs a key: set {' or '.join(service.key_variables)}. "
                "--model mailbox and --model none need no key."
            )
        if not (url := service.address()):
            raise UserError(f"{spec} needs your resource's address: set {service.url_variable}.")
        url_setting = service.url_variable
    else:
        if not (url := servers_of(settings).get(provider, "")):
            raise UserError(
                f"{spec} needs a server's address, such as --base-url http://localhost:8080/v1."
            )
        url_setting, variable = _url_setting(provider), server_key_variable(provider)
    _check_url(url, url_setting, variable)
    if not all("!" <= character <= "~" for character in _variable(variable)):
        raise UserError(
            f"{variable} holds a space, a line break or a character that no key has. "
            "Set it to the key alone."
        )
    return Endpoint(provider, model, url, url_setting, variable, _variable(variable))


def check_servers(settings: Settings) -> None:
    """Also those that no model uses, since they are stored all the same."""
    for name in settings.servers:
        if not _SERVER_NAME.fullmatch(name):
            raise UserError(
                "A server's name is a word in lower case, as in "
                "--server mine=http://localhost:8080/v1. It may hold digits and underscores."
            )
        if name in (*HOSTED, LOCAL, COMMAND, "mailbox", "none"):
            raise UserError(f"The name '{name}' is built in. Give your server another.")
    for name, url in servers_of(settings).items():
        _check_url(url, _url_setting(name), server_key_variable(name))


def _url_setting(server: str) -> str:
    return "--base-url" if server == LOCAL else f"--server {server}"


def _not_a_spec(spec: str) -> str:
    if service := HOSTED.get(provider := spec.partition(":")[0]):
        return f"{spec!r} needs a model's name, such as {provider}:{service.model}."
    return f"{spec!r} is not a model. Use {SPELLINGS}. A SERVER is named with --server."


def _check_url(url: str, setting: str, key_variable: str) -> None:
    """The messages do not repeat the address, which may hold a secret."""
    if any(mark in url for mark in "@?#"):
        raise UserError(
            f"{setting} is stored and shown, so it must hold no credentials or query. "
            f"Put the key in {key_variable}."
        )
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or " " in url or not url.isprintable():
        raise UserError(f"{setting} is not an HTTP address. Write it as http://HOST:PORT/PATH.")


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()
