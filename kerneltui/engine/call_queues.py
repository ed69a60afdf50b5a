"""Each model's pending calls, kept up to date so that a long queue is never read to its end."""

from collections import OrderedDict, defaultdict

from kerneltui.records.base import Record
from kerneltui.records.search import Call
from kerneltui.store.session import Session


class CallQueues:
    def __init__(self, session: Session) -> None:
        # A plain dict would step over every entry that has left its front.
        self.by_model: dict[str, OrderedDict[int, Call]] = defaultdict(OrderedDict)
        for call in session.pending_calls.values():
            self._take(call)
        session.watch(self._take)

    def _take(self, record: Record) -> None:
        if isinstance(record, Call):
            for spec, queue in self.by_model.items():
                if record.state != "pending" or spec != record.model:
                    queue.pop(record.id, None)
            if record.state == "pending":
                self.by_model[record.model][record.id] = record
