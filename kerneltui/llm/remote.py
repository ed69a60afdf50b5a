"""A model behind HTTP: the limit on calls, the deadline, retries and the bill, for any provider.

Only attempts that the server turned away are repeated. So a call is billed once at most, and its
worst case is that of one attempt.
"""

import asyncio
import random
from asyncio import sleep
from collections.abc import Callable
from dataclasses import dataclass

import tenacity

from kerneltui.llm.endpoint import Endpoint
from kerneltui.llm.faults import Fault, Kind, diagnose
from kerneltui.llm.model import (
    NO_USAGE,
    CallFailed,
    ModelError,
    ModelUnavailable,
    OnText,
    Reply,
    Request,
)
from kerneltui.llm.prices import dearest_usage, usage_of
from kerneltui.llm.provider import Provider, Transcript
from kerneltui.records.search import Usage

# What a chat template adds around the prompt. Some carry a default system prompt.
_TEMPLATE_TOKENS = 1024


@dataclass(frozen=True)
class Limits:
    concurrency: int = 32
    deadline_s: float = 1200.0  # from a call's turn to its last byte, waits included
    attempts: int = 8
    first_wait_s: float = 1.0  # doubles with each attempt
    longest_wait_s: float = 60.0  # unless the server asks for more


class RemoteModel:
    def __init__(self, endpoint: Endpoint, connect: Callable[[], Provider], limits: Limits) -> None:
        """`connect` imports an SDK, so it runs in a thread, at the first call."""
        self._endpoint = endpoint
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
        """No token is shorter than a byte, whatever the tokenizer."""
        input_tokens = len(request.prompt.encode(errors="replace")) + _TEMPLATE_TOKENS
        return dearest_usage(self.spec, input_tokens, request.max_output_tokens)

    async def complete(self, request: Request, on_text: OnText | None = None) -> Reply:
        provider = await self._connected()
        async with self._slots:
            deadline = asyncio.get_running_loop().time() + self._limits.deadline_s
            try:
                async for attempt in self._retrying():
                    with attempt:
                        transcript = Transcript(on_text)
                        await self._attempt(provider, request, transcript, deadline)
            except Fault as fault:
                raise self._error(fault, request, transcript) from None
        return Reply(transcript.text, self._billed(request, transcript))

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
            raise Fault(Kind.BROKEN, "the reply was cut: the stream closed before its end")
        if transcript.flaw or not transcript.text.strip():
            raise Fault(Kind.BROKEN, transcript.flaw or "the reply was empty")

    def _fault(self, error: Exception, transcript: Transcript) -> Fault:
        if isinstance(error, TimeoutError):
            late = f"no whole reply within {self._limits.deadline_s:g} s. Raise --deadline-seconds"
            return Fault(Kind.BROKEN, late)
        fault = diagnose(error, self._endpoint)
        if transcript.may_be_billed and fault.kind is not Kind.BLOCKED:
            return Fault(Kind.BROKEN, fault.reason)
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
            error.kind is Kind.BUSY or (error.kind is Kind.UNREACHABLE and self._has_answered)
        )

    def _error(self, fault: Fault, request: Request, transcript: Transcript) -> ModelError:
        billed = fault.kind is Kind.BROKEN or transcript.may_be_billed
        usage = self._billed(request, transcript) if billed else NO_USAGE
        if fault.kind in (Kind.BLOCKED, Kind.UNREACHABLE):
            message = f"{self.spec}: {fault.reason}, then resume."
            return ModelUnavailable(message, usage, transcript.text)
        reason = f"gave up retrying ({fault.reason})" if fault.kind is Kind.BUSY else fault.reason
        return CallFailed(f"{self.spec}: {reason}.", usage, transcript.text)

    def _billed(self, request: Request, transcript: Transcript) -> Usage:
        if transcript.tokens is None:
            return self.worst_case(request)
        return usage_of(self.spec, transcript.tokens)
