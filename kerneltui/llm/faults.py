"""What an exception from an SDK means for the search, and whether it was billed."""

import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from enum import Enum, auto

from kerneltui.llm.endpoint import Endpoint
from kerneltui.llm.provider import REFUSED, BadReply, ServerError
from kerneltui.records.text import HIDDEN

# A server that asks for a longer wait has in effect run out of quota.
LONGEST_WAIT_S = 300.0
_LONGEST_QUOTE = 300
_LONGEST_BODY = 10_000

_NEVER_SENT = {"ConnectError", "ConnectTimeout", "ProxyError", "InvalidURL"}
# A gateway gave up on a model that may have gone on writing.
_GATEWAY_TIMEOUTS = (504, 524)
_BAD_KEY = re.compile(r"invalid.api.key|api.key.(?:invalid|not valid|expired)|unauthenticated")
_NO_QUOTA = re.compile(
    r"insufficient_quota|billing_(?:hard_limit|not_active)|spend_limit_exceeded|spending cap"
    r"|credit_balance_exhausted|credits are depleted|per.?day|\blimit: 0\b|quota_exceeded"
    r"|credit balance is too low|usage limits"
)
_NO_ACCOUNT = re.compile(r"failed_precondition|billing_(?:error|disabled)")
_NO_MODEL = re.compile(r"model_not_found|not a valid model|unknown model|invalid model")
_BAD_SETTING = re.compile(
    r"unsupported_(?:parameter|value)|reasoning.effort|thinking.level|effort parameter"
)
_TOO_LONG = re.compile(
    r"context.(?:length|size|window)|request too large|prompt is too long|token count.*exceeds"
)
_REFUSAL = re.compile(r"safety|prohibited|content.(?:filter|policy)|invalid_prompt")
_INVALID = re.compile(r"invalid.(?:request|argument)|bad.?request")
_WAIT_IN_BODY = re.compile(r"(?:retrydelay\W+|(?:retry|try again) in )(\d+(?:\.\d+)?)(ms|s)\b")


class FaultKind(Enum):
    """The sorts of failure that are handled differently."""

    BUSY = auto()  # turned away for now
    UNREACHABLE = auto()  # never sent
    REJECTED = auto()  # turned away because of this prompt
    BROKEN = auto()  # failed after the model may have begun: the only kind that can be billed
    BLOCKED = auto()  # the user must act


@dataclass(eq=False)
class Fault(Exception):
    """One failed attempt at a call."""

    kind: FaultKind
    reason: str
    wait_s: float = 0.0  # as the server asked


def diagnose(error: Exception, endpoint: Endpoint) -> Fault:
    """The SDKs wrap errors in classes of their own, so the whole chain of causes is read."""
    causes = list(_causes(error))
    for cause in causes:
        if isinstance(cause, BadReply):
            return Fault(FaultKind.BROKEN, str(cause))
        if _NEVER_SENT & _class_names(cause):
            return Fault(
                FaultKind.UNREACHABLE,
                f"cannot reach {endpoint.url} ({_quote(causes[-1], endpoint)}). "
                f"Check the server, the network and {endpoint.url_setting}",
            )
        if isinstance(cause, ServerError):
            return _from_server(cause, endpoint)
        if body := getattr(cause, "body", None):  # an error event, as OpenAI's SDK raises it
            return _from_server(ServerError(body), endpoint)
    dropped = any("TransportError" in _class_names(cause) for cause in causes)
    what = "the connection broke" if dropped else "the reply is malformed"
    return Fault(FaultKind.BROKEN, f"{what} ({_quote(causes[-1], endpoint)})")


def _from_server(error: ServerError, endpoint: Endpoint) -> Fault:
    body, status = error.body, error.status
    if isinstance(body, Mapping) and isinstance(body.get("error"), Mapping):  # Anthropic's event
        body = body["error"]
    fields = body if isinstance(body, Mapping) else {"message": body}
    if status < 300:  # inside a stream, the status is in the body if anywhere
        code = str(fields.get("code"))
        status = int(code) if re.fullmatch("[45][0-9][0-9]", code) else 0
    words = str(body)[:_LONGEST_BODY].lower()
    said = _quote(fields.get("message") or body or "no reason given", endpoint)
    said = f"HTTP {status}: {said}" if status else said

    if reason := _why_blocked(status, words, said, endpoint):
        return Fault(FaultKind.BLOCKED, reason)
    if _TOO_LONG.search(words):
        return Fault(
            FaultKind.REJECTED,
            f"the call is too large for this model or account ({said}). "
            "Lower --max-output-tokens, or give the server a longer context",
        )
    if status in _GATEWAY_TIMEOUTS:
        return Fault(FaultKind.BROKEN, f"a gateway timed out ({said})")
    blames_prompt = _REFUSAL.search(words) or _INVALID.search(words)
    if status in (408, 409, 429) or status >= 500 or not (status or blames_prompt):
        if (wait_s := _asked_wait(error.headers, words)) > LONGEST_WAIT_S:
            return Fault(
                FaultKind.BLOCKED,
                f"the server takes no calls for {wait_s / 60:.0f} minutes ({said}). Wait that long",
            )
        return Fault(FaultKind.BUSY, said, wait_s)
    what = REFUSED if _REFUSAL.search(words) else "the call failed"
    return Fault(FaultKind.REJECTED, f"{what} ({said})")


def _why_blocked(status: int, words: str, said: str, endpoint: Endpoint) -> str | None:
    if status == 401 or _BAD_KEY.search(words):  # not quoted: servers echo parts of the key
        if not endpoint.key:
            return f"the server wants a key. Set {endpoint.key_variable}"
        return f"the key in {endpoint.key_variable} was rejected. Set a valid one"
    if status == 402 or _NO_QUOTA.search(words):
        return f"the quota is used up ({said}). Add credit or wait for it to renew"
    if _NO_ACCOUNT.search(words):
        return f"the account may not make this call ({said}). Check its billing and region"
    if status == 403:
        return f"access was denied ({said}). Check what {endpoint.key_variable} may use"
    if status in (404, 405) or _NO_MODEL.search(words):
        return (
            f"{endpoint.url} has no model '{endpoint.model}' ({said}). "
            f"Check the name and {endpoint.url_setting}"
        )
    if 300 <= status < 400:
        return (
            f"{endpoint.url} redirects elsewhere. Put the final address in {endpoint.url_setting}"
        )
    if status in (400, 422) and _BAD_SETTING.search(words):
        return f"the model does not take a setting ({said}). Change --effort or --model"
    return None


def _asked_wait(headers: Mapping[str, str], words: str) -> float:
    for name, scale in (("retry-after-ms", 1e-3), ("retry-after", 1.0)):
        if re.fullmatch(r"\d+(\.\d+)?", headers.get(name, "")):
            return float(headers[name]) * scale
    try:
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    except (KeyError, ValueError, OverflowError):
        match = _WAIT_IN_BODY.search(words)
        return float(match[1]) * (1e-3 if match[2] == "ms" else 1.0) if match else 0.0


def _class_names(error: BaseException) -> set[str]:
    """By name, so that the HTTP library need not be loaded with this file."""
    return {base.__name__ for base in type(error).__mro__}


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen: set[int] = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__


def _quote(thing: object, endpoint: Endpoint) -> str:
    """The key is hidden before the text is shortened, or half of it could remain."""
    text = str(thing) or type(thing).__name__
    if endpoint.key:
        text = text.replace(endpoint.key, HIDDEN)
    text = " ".join(text[:_LONGEST_BODY].split()).rstrip(".")
    return text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "…"
