"""A model behind HTTP: the limit on calls, the deadline, retries and the bill, for any provider.

Only attempts that the server turned away are repeated. So each request is billed once at most. A
call is one request, unless the provider hands a long reply over in parts.
"""

import asyncio
import math
import random
from asyncio import sleep
from collections.abc import Callable
from dataclasses import dataclass

import tenacity

from kerneltui.llm.endpoint import Endpoint
from kerneltui.llm.faults import Fault, FaultKind, diagnose
from kerneltui.llm.model import (
    NO_USAGE,
    CallFailed,
    ModelError,
    ModelUnavailable,
    OnText,
    PromptRejected,
    Reply,
    ReplyCut,
    Request,
    ServerBusy,
)
from kerneltui.llm.prices import Tariff
from kerneltui.llm.provider import CUT_AT_LIMIT, Provider, Transcript
from kerneltui.records.search import Usage

# What a chat template adds around the prompt. Some carry a default system prompt.
_TEMPLATE_TOKENS = 1024
# After so many tokens a request ends, and offers to go on in another.
_PART_TOKENS = {"gemini": 65_536}


@dataclass(frozen=True)
class Limits:
    """How many calls run at once, and how long each is tried."""

    concurrency: int = 32
    deadline_s: float = 2400.0  # from a call's turn to its last byte, waits included
    attempts: int = 8
    first_wait_s: float = 1.0  # doubles with each attempt
    longest_wait_s: float = 60.0  # unless the server asks for more


class RemoteModel:
    """A provider's model, with retries and a deadline."""

    def __init__(
        self, endpoint: Endpoint, tariff: Tariff, connect: Callable[[], Provider], limits: Limits
    ) -> None:
        """`connect` imports an SDK, so it runs in a thread, at the first call."""
        self._endpoint = endpoint
        self._tariff = tariff
        self._connect = connect
        self._limits = limits
        self._slots = asyncio.Semaphore(limits.concurrency)
        self._connecting = asyncio.Lock()
        self._provider: Provider | None = None
        self._has_answered = False

    @property
    def spec(self) -> str:
        return self._endpoint.spec

    def worst_case(self, request: Request) -> Usage:
        return sum(self._worst_parts(request), NO_USAGE)

    async def complete(self, request: Request, on_text: OnText | None = None) -> Reply:
        provider = await self._connected()
        transcript, usage, counted = Transcript(), NO_USAGE, 0
        async with self._slots:
            deadline = asyncio.get_running_loop().time() + self._limits.deadline_s
            for worst in self._worst_parts(request):
                so_far, token = transcript.text, transcript.continuation
                try:
                    async for attempt in self._retrying():
                        with attempt:
                            transcript = Transcript(on_text, so_far, resumes=token)
                            await self._attempt(provider, request, transcript, deadline)
                except Fault as fault:
                    if fault.kind is FaultKind.BROKEN or transcript.may_be_billed:
                        usage += self._billed(transcript, worst)
                    raise self._error(fault, usage, transcript) from None
                usage += self._billed(transcript, worst)
                counted += transcript.tokens.output if transcript.tokens else 0
                if not transcript.continuation:
                    break
        if transcript.flaw or not transcript.text.strip():
            flaw = Fault(FaultKind.BROKEN, transcript.flaw or "the reply was empty")
            raise self._error(flaw, usage, transcript)
        return Reply(transcript.text, usage, counted)

    async def aclose(self) -> None:
        if provider := self._provider:
            self._provider = None
            await provider.aclose()

    async def _connected(self) -> Provider:
        async with self._connecting:
            if (provider := self._provider) is None:
                try:
                    provider = self._provider = await asyncio.to_thread(self._connect)
                except Exception as error:
                    raise ModelUnavailable(
                        f"{self.spec}: its SDK did not start ({type(error).__name__}: {error}). "
                        "Check the installation and any proxy or certificate variables, "
                        "then resume."
                    ) from None
            # An SDK takes 10 ms or more to build a request. A round's calls pass here one at a
            # time, so that other work runs between them.
            await asyncio.sleep(0)
            return provider

    async def _attempt(
        self, provider: Provider, request: Request, transcript: Transcript, deadline: float
    ) -> None:
        try:
            async with asyncio.timeout_at(deadline):
                await provider.stream(request, transcript)
        except Exception as error:
            if not (transcript.ended and transcript.tokens):  # else all that matters has come
                raise self._fault(error, transcript) from None
        self._has_answered = True
        if not transcript.ended:
            raise Fault(FaultKind.BROKEN, "the reply was cut: the stream closed before its end")

    def _fault(self, error: Exception, transcript: Transcript) -> Fault:
        if isinstance(error, TimeoutError):
            late = f"no whole reply within {self._limits.deadline_s:g} s. Raise --deadline-seconds"
            return Fault(FaultKind.BROKEN, late)
        fault = diagnose(error, self._endpoint)
        if transcript.may_be_billed and fault.kind is not FaultKind.BLOCKED:
            return Fault(FaultKind.BROKEN, fault.reason)
        return fault

    def _retrying(self) -> tenacity.AsyncRetrying:
        limits = self._limits
        backoff = tenacity.wait_exponential(limits.first_wait_s, max=limits.longest_wait_s)

        def wait(state: tenacity.RetryCallState) -> float:
            # The random part keeps a round's calls from all coming back at once.
            fault = state.outcome.exception() if state.outcome else None
            asked_s = fault.wait_s if isinstance(fault, Fault) else 0.0
            return asked_s + backoff(state) * random.uniform(0.5, 1.0)

        return tenacity.AsyncRetrying(
            sleep=sleep,
            retry=tenacity.retry_if_exception(self._may_pass),
            wait=wait,
            stop=tenacity.stop_after_attempt(limits.attempts)
            | tenacity.stop_before_delay(limits.deadline_s),
            reraise=True,
        )

    def _may_pass(self, error: BaseException) -> bool:
        """A server that has answered may be restarting. One that never has is likely not there."""
        return isinstance(error, Fault) and (
            error.kind is FaultKind.BUSY
            or (error.kind is FaultKind.UNREACHABLE and self._has_answered)
        )

    def _error(self, fault: Fault, usage: Usage, transcript: Transcript) -> ModelError:
        kind: type[ModelError]
        match fault.kind:
            case FaultKind.BLOCKED | FaultKind.UNREACHABLE:
                kind, reason = ModelUnavailable, f"{fault.reason}, then resume"
            case FaultKind.BUSY:
                kind = ServerBusy
                reason = f"gave up retrying ({fault.reason}). Resume once the server takes calls"
            case FaultKind.REJECTED:
                kind, reason = PromptRejected, fault.reason
            case FaultKind.BROKEN:
                kind = ReplyCut if fault.reason == CUT_AT_LIMIT else CallFailed
                reason = fault.reason
        return kind(f"{self.spec}: {reason}.", usage, transcript.text)

    def _worst_parts(self, request: Request) -> list[Usage]:
        """No token is shorter than a byte. Each part reads the prompt and the parts before it."""
        prompt = len(request.prompt.encode(errors="replace")) + _TEMPLATE_TOKENS
        cap = request.max_output_tokens
        part = min(cap, _PART_TOKENS.get(self._endpoint.provider, cap))
        return [self._tariff.dearest(prompt + n * part, part) for n in range(math.ceil(cap / part))]

    def _billed(self, transcript: Transcript, worst: Usage) -> Usage:
        if not transcript.tokens:
            return worst
        usage = self._tariff.usage(transcript.tokens)
        return usage if transcript.usd is None else usage.model_copy(update={"usd": transcript.usd})
