"""Making the session's pending calls, within its budget."""

import asyncio
import bisect
import heapq
import time
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace

from kerneltui.engine.answers import Setbacks, take_failure, take_reply
from kerneltui.engine.budget import Budget, Ledger, OutputCaps, capped
from kerneltui.engine.configuration import check_trusted
from kerneltui.engine.task_set import TaskSet
from kerneltui.engine.transaction import Transaction
from kerneltui.llm.mailbox import Mailbox
from kerneltui.llm.model import (
    NO_USAGE,
    CallFailed,
    Model,
    ModelError,
    PromptRejected,
    Reply,
    ReplyCut,
    Request,
    ServerBusy,
)
from kerneltui.llm.remote import Limits
from kerneltui.llm.specs import open_model
from kerneltui.problem.sharing.sources import shown_prompt
from kerneltui.records.errors import UserError
from kerneltui.records.search import Call, Usage
from kerneltui.records.settings import Settings
from kerneltui.store.live import Live
from kerneltui.store.session import Session

MAILBOX_FOLDER = "mailbox"
_MAILBOX_POLL_S = 0.25
_STREAM_EVERY_S = 0.1


class Caller:
    """Starts the pending calls to models, and stores what comes of each."""

    def __init__(self, session: Session, on_change: Callable[[], None]) -> None:
        self._session = session
        self._on_change = on_change
        self._live = Live(session.folder)
        self._ledger = Ledger(session)
        self._queues = CallQueues(session)
        self._tasks: TaskSet[tuple[int, str]] = TaskSet(on_change)  # by call and model
        self._caps = OutputCaps(session)
        self._setbacks = Setbacks()
        self._replies: Counter[str] = Counter()  # by model, since this engine began
        self._models: dict[str, tuple[Settings, Model]] = {}  # each with what it was opened under
        self._replaced: list[Model] = []  # they may still have calls in flight
        self._awaited: dict[int, str] = {}
        self.over_budget = ""  # why a pending call cannot start

    @property
    def writing(self) -> list[int]:
        """The calls in flight, less those that wait for a file."""
        return [number for number, _ in self._tasks.running if number not in self._awaited]

    @property
    def awaited(self) -> list[str]:
        """The answer files that were looked for and are not there."""
        return [self._awaited[number] for number in sorted(self._awaited)]

    def reconcile(self, *, may_start: bool) -> None:
        self._tasks.reap()
        pending = self._session.pending_calls
        for number, spec in self._tasks.running:
            if number not in pending or pending[number].model != spec:
                self._tasks.cancel((number, spec))
        self.over_budget = ""
        if not may_start:
            return
        if idle := [spec for spec in self._setbacks.failing if not self._is_calling(spec)]:
            tx = Transaction(self._session)
            self._setbacks.pause(tx, min(idle))
            tx.commit()
        elif pending:
            self._start()

    async def aclose(self) -> None:
        await self._tasks.aclose()
        for model in (*self._replaced, *(model for _, model in self._models.values())):
            await model.aclose()

    def _is_calling(self, spec: str) -> bool:
        return any(
            name[1] == spec and not task.done() for name, task in self._tasks.running.items()
        )

    def _start(self) -> None:
        session = self._session
        tx, failing = Transaction(session), self._setbacks.failing
        load = Counter(spec for _, spec in self._tasks.running)
        flying = {number for number, _ in self._tasks.running}
        queues = {
            spec: queue
            for spec, queue in self._queues.by_model.items()
            if queue and spec not in failing
        }
        try:
            models = {spec: self._model(spec) for spec in queues}
        except UserError as error:  # such as a key that this machine does not have
            tx.revise(session.steering, paused=True, fault=str(error))
            tx.commit()
            return
        budget = Budget(session.settings, self._ledger)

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
                tx.revise(call, reserved=call.reserved + worst_case)
            load[call.model] += 1
            # The task first runs after the commit below, or never if that fails.
            self._tasks.start((call.id, call.model), self._call(model, request, call.reserved))
        tx.commit()

    def _request(self, call: Call, model: Model, budget: Budget) -> Request:
        """The end of a budget shortens the cap, but leaves the room that a reply needs."""
        full = self._caps.full(call.model)
        prompt = shown_prompt(self._session.text(call.prompt), self._session.sources)
        request = Request(call.id, call.kind, prompt, full)

        def is_too_dear(cap: int) -> bool:
            return bool(budget.objection(model.worst_case(replace(request, max_output_tokens=cap))))

        # While calls are in flight, their bills may still free enough for the whole cap.
        if self.writing or not budget.is_capped or not is_too_dear(full):
            return request
        caps = range(self._caps.least(call.model), full + 1)
        affordable = bisect.bisect(caps, False, key=is_too_dear)
        return replace(request, max_output_tokens=caps[max(affordable - 1, 0)])

    def _model(self, spec: str) -> Model:
        """Raises UserError unless it may be called. The session may be from another machine."""
        session = self._session
        opened_under, model = self._models.get(spec, (None, None))
        if model and opened_under == session.settings:
            return model
        if (settings := capped(session.settings, spec)) != session.settings:
            session.write(settings)
        check_trusted(session, spec)
        limits = Limits(concurrency=settings.concurrency, deadline_s=settings.deadline_seconds)
        fresh = open_model(spec, settings, mailbox=session.folder / MAILBOX_FOLDER, limits=limits)
        if model:
            self._replaced.append(model)
        self._models[spec] = (settings, fresh)
        return fresh

    async def _call(self, model: Model, request: Request, reserved_before: Usage) -> None:
        spec = self._session.calls[request.id].model
        outcome: Reply | ModelError
        replies_before = self._replies[spec]
        try:
            if isinstance(model, Mailbox):
                outcome = await self._collect(model, request)
            else:
                outcome = await model.complete(request, self._streamer(request.id))
        except ModelError as error:
            outcome = error
        finally:
            self._awaited.pop(request.id, None)
            self._live.drop_partial_reply(request.id)
        tx, call = Transaction(self._session), self._session.calls[request.id]
        length = outcome.output_tokens if isinstance(outcome, Reply) else 0
        length = request.max_output_tokens if isinstance(outcome, ReplyCut) else length
        call = call.model_copy(
            update={
                "usage": call.usage + outcome.usage,
                "reserved": reserved_before,
                "reply_tokens": max(call.reply_tokens, length),
            }
        )
        match outcome:
            case Reply() if isinstance(model, Mailbox):
                take_reply(tx, call, outcome.text)
            case Reply():
                self._replies[spec] += 1
                self._setbacks.take_reply(tx, call, outcome.text)
            case ReplyCut() if self._caps.full(spec, length) > length:
                tx.revise(call, error=f"{spec}: the reply needs more than {length:,} tokens.")
            case PromptRejected() if self._caps.step_back(spec, request.max_output_tokens):
                tx.add(call)
            case ServerBusy() if self._replies[spec] > replies_before:
                tx.add(call)  # other calls got through, so it only has to wait its turn
            case CallFailed() if isinstance(model, Mailbox):
                take_failure(tx, call, str(outcome), outcome.partial)
            case CallFailed():
                self._setbacks.take_failure(tx, call, outcome)
            case _:
                tx.add(call)
                tx.revise(self._session.steering, paused=True, fault=str(outcome))
        tx.commit()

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


class CallQueues:
    """Each model's pending calls, kept so that a long queue is never read to its end."""

    def __init__(self, session: Session) -> None:
        # A plain dict would step over every entry that has left its front.
        self.by_model: dict[str, OrderedDict[int, Call]] = defaultdict(OrderedDict)
        session.follow_calls(self._take)

    def _take(self, call: Call) -> None:
        for spec, queue in self.by_model.items():
            if call.state != "pending" or spec != call.model:
                queue.pop(call.id, None)
        if call.state == "pending":
            self.by_model[call.model][call.id] = call
