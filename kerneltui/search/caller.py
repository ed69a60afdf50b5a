"""Making the session's pending calls, within its budget."""

import asyncio
import heapq
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace

from kerneltui.llm.mailbox import Mailbox
from kerneltui.llm.model import NO_USAGE, CallFailed, Model, ModelUnavailable, Reply, Request
from kerneltui.llm.remote import Limits
from kerneltui.llm.specs import open_model
from kerneltui.records.errors import UserError
from kerneltui.records.search import Call, Usage
from kerneltui.search.answers import take_failure, take_reply
from kerneltui.search.budget import Budget, Ledger
from kerneltui.search.call_queues import CallQueues
from kerneltui.search.crew import Crew
from kerneltui.search.draft import Draft
from kerneltui.store.live import Live
from kerneltui.store.session import Session

MAILBOX_FOLDER = "mailbox"
_MAILBOX_POLL_S = 0.25
_STREAM_EVERY_S = 0.1
_SHORTEST_OUTPUT_CAP = 4000  # tokens; the end of a budget may shorten the cap, but not below this


class Caller:
    def __init__(self, session: Session, on_change: Callable[[], None]) -> None:
        self._session = session
        self._on_change = on_change
        self._live = Live(session.folder)
        self._ledger = Ledger(session)
        self._queues = CallQueues(session)
        self._crew: Crew[tuple[int, str]] = Crew(on_change)  # by call and model
        self._models: dict[tuple[object, ...], Model] = {}
        self._awaited: dict[int, str] = {}
        self.over_budget = ""  # why a pending call cannot start

    @property
    def writing(self) -> list[int]:
        """The calls in flight, less those that wait for a file."""
        return [number for number, _ in self._crew.tasks if number not in self._awaited]

    @property
    def awaited(self) -> list[str]:
        """The answer files that were looked for and are not there."""
        return [self._awaited[number] for number in sorted(self._awaited)]

    def reconcile(self, *, may_start: bool) -> None:
        self._crew.reap()
        pending = self._session.pending_calls
        for number, spec in self._crew.tasks:
            if number not in pending or pending[number].model != spec:
                self._crew.cancel((number, spec))
        self.over_budget = ""
        if pending and may_start:
            self._start()

    async def aclose(self) -> None:
        await self._crew.aclose()
        for model in self._models.values():
            await model.aclose()

    def _start(self) -> None:
        session = self._session
        budget, draft = Budget(session.settings, self._ledger), Draft(session)
        load = Counter(spec for _, spec in self._crew.tasks)
        flying = {number for number, _ in self._crew.tasks}
        queues = {spec: queue for spec, queue in self._queues.by_model.items() if queue}
        try:
            models = {spec: self._model(spec) for spec in queues}
        except UserError as error:  # such as a key that this machine does not have
            draft.revise(session.steering, paused=True, fault=str(error))
            draft.commit()
            return

        def while_there_is_room(spec: str) -> Iterator[Call]:
            is_limited = not isinstance(models[spec], Mailbox)
            for call in queues[spec].values():
                if is_limited and load[spec] >= session.settings.concurrency:
                    return
                if call.id not in flying:
                    yield call

        for call in heapq.merge(*map(while_there_is_room, queues), key=lambda call: call.id):
            model = models[call.model]
            request = self._request(call, model, budget)
            worst_case = model.worst_case(request) if budget.is_capped else NO_USAGE
            if objection := budget.objection(worst_case):
                self.over_budget = objection
                continue
            if worst_case != NO_USAGE:
                budget.commit(worst_case)
                draft.revise(call, reserved=call.reserved + worst_case)
            load[call.model] += 1
            # The task first runs after the commit below, or never if that fails.
            self._crew.start((call.id, call.model), self._call(model, request, call.reserved))
        draft.commit()

    def _request(self, call: Call, model: Model, budget: Budget) -> Request:
        cap = self._session.settings.max_output_tokens
        request = Request(call.id, call.kind, self._session.text(call.prompt), cap)
        # While calls are in flight, their bills may still free enough for the whole cap.
        while not self.writing and budget.objection(model.worst_case(request)):
            if (cap := cap // 2) < _SHORTEST_OUTPUT_CAP:
                break
            request = replace(request, max_output_tokens=cap)
        return request

    def _model(self, spec: str) -> Model:
        settings = self._session.settings
        limits = Limits(concurrency=settings.concurrency, deadline_s=settings.deadline_seconds)
        key = (spec, settings.base_url, settings.effort, limits)
        if key not in self._models:
            self._models[key] = open_model(
                spec,
                base_url=settings.base_url,
                effort=settings.effort,
                mailbox=self._session.folder / MAILBOX_FOLDER,
                limits=limits,
            )
        return self._models[key]

    async def _call(self, model: Model, request: Request, reserved_before: Usage) -> None:
        outcome: Reply | CallFailed | ModelUnavailable
        try:
            if isinstance(model, Mailbox):
                outcome = await self._collect(model, request)
            else:
                outcome = await model.complete(request, self._streamer(request.id))
        except (CallFailed, ModelUnavailable) as error:
            outcome = error
        finally:
            self._awaited.pop(request.id, None)
            self._live.drop_partial_reply(request.id)
        draft, call = Draft(self._session), self._session.calls[request.id]
        bill = {"usage": call.usage + outcome.usage, "reserved": reserved_before}
        call = call.model_copy(update=bill)
        if isinstance(outcome, Reply):
            take_reply(draft, call, outcome.text)
        elif isinstance(outcome, CallFailed):
            take_failure(draft, call, str(outcome), outcome.partial)
        else:
            draft.add(call)
            draft.revise(self._session.steering, paused=True, fault=str(outcome))
        draft.commit()

    async def _collect(self, mailbox: Mailbox, request: Request) -> Reply:
        mailbox.post(request)
        while (reply := await mailbox.collect(request)) is None:
            if request.id not in self._awaited:
                path = mailbox.answer_path(request)
                flaw = " (it is empty or breaks off)" if path.exists() else ""
                self._awaited[request.id] = f"{MAILBOX_FOLDER}/{path.name}{flaw}"
                self._on_change()
            await asyncio.sleep(_MAILBOX_POLL_S)
        return reply

    def _streamer(self, call: int) -> Callable[[str], None]:
        shown_at = 0.0

        def show(text: str) -> None:
            nonlocal shown_at
            if time.monotonic() - shown_at >= _STREAM_EVERY_S:
                shown_at = time.monotonic()
                self._live.set_partial_reply(call, text)

        return show
