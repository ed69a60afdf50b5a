"""Where a spec's calls go, and with which key."""

import ipaddress
import os
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from kerneltui.records.errors import UserError

LOCAL = "local"
LOCAL_KEY_VARIABLE = "KERNELTUI_LOCAL_API_KEY"


@dataclass(frozen=True)
class Service:
    key_variables: tuple[str, ...]  # the first that is set wins
    url_variable: str
    url: str
    default_model: str
    price_list: str  # its id in genai-prices

    def key_variable(self) -> str | None:
        return next((name for name in self.key_variables if _variable(name)), None)

    def address(self) -> str:
        return _variable(self.url_variable) or self.url


HOSTED = {
    "openai": Service(
        key_variables=("OPENAI_API_KEY",),
        url_variable="OPENAI_BASE_URL",
        url="https://api.openai.com/v1",
        default_model="gpt-6.2-sol",
        price_list="openai",
    ),
    "gemini": Service(
        key_variables=("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        url_variable="GOOGLE_GEMINI_BASE_URL",
        url="https://generativelanguage.googleapis.com",
        default_model="gemini-4-hydrogen",
        price_list="google",
    ),
}


@dataclass(frozen=True)
class Endpoint:
    provider: str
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


def local_key() -> str:
    return _variable(LOCAL_KEY_VARIABLE)


def find_endpoint(spec: str, base_url: str | None) -> Endpoint:
    provider, _, model = spec.partition(":")
    if provider not in (*HOSTED, LOCAL) or model.split() != [model]:
        raise UserError(_not_a_spec(spec))
    if provider == LOCAL:
        if not base_url:
            raise UserError(
                f"{spec} needs a server's address, such as --base-url http://localhost:8080/v1."
            )
        endpoint = Endpoint(LOCAL, model, base_url, "--base-url", LOCAL_KEY_VARIABLE, local_key())
    else:
        service = HOSTED[provider]
        if not (variable := service.key_variable()):
            raise UserError(
                f"{spec} needs a key: set {' or '.join(service.key_variables)}. "
                "--model mailbox and --model none need no key."
            )
        endpoint = Endpoint(
            provider, model, service.address(), service.url_variable, variable, _variable(variable)
        )
    _check_url(endpoint)
    if not all("!" <= character <= "~" for character in endpoint.key):
        raise UserError(
            f"{endpoint.key_variable} holds a space, a line break or a character that no key has. "
            "Set it to the key alone."
        )
    return endpoint


def check_no_credentials(
    url: str, setting: str = "--base-url", key_variable: str = LOCAL_KEY_VARIABLE
) -> None:
    if any(mark in url for mark in "@?#"):
        raise UserError(
            f"{setting} is stored and shown, so it must hold no credentials or query. "
            f"Put the key in {key_variable}."
        )


def _not_a_spec(spec: str) -> str:
    if service := HOSTED.get(provider := spec.partition(":")[0]):
        return f"{spec!r} needs a model's name, such as {provider}:{service.default_model}."
    return f"{spec!r} is not a model. Use openai:NAME, gemini:NAME, local:NAME, mailbox or none."


def _check_url(endpoint: Endpoint) -> None:
    """The messages do not repeat the address, which may hold a secret."""
    url = endpoint.url
    check_no_credentials(url, endpoint.url_setting, endpoint.key_variable)
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or " " in url or not url.isprintable():
        raise UserError(
            f"{endpoint.url_setting} is not an HTTP address. Write it as http://HOST:PORT/PATH."
        )


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()
