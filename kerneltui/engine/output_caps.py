"""Each model's output cap, from its family and from the replies that it has given so far."""

from collections import Counter

from kerneltui.llm.room import room_of
from kerneltui.records.base import Record
from kerneltui.records.search import Call
from kerneltui.store.session import Session

_MARGIN = 1.25  # over the longest reply so far


class OutputCaps:
    """The room that a session's calls get, and the least that is worth paying for."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._longest: Counter[str] = Counter()  # by model
        self._held_back: set[str] = set()  # their servers refused more than the usual cap
        for call in session.calls.values():
            self._take(call)
        session.watch(self._take)

    def full(self, spec: str, longest: int = 0) -> int:
        """The user's cap, else the model's usual one until a reply has filled that."""
        room, longest = room_of(spec), max(longest, self._longest[spec])
        own = room.most if longest >= room.usual and spec not in self._held_back else room.usual
        return self._session.settings.max_output_tokens or own

    def least(self, spec: str) -> int:
        needed = max(room_of(spec).least, int(_MARGIN * self._longest[spec]))
        return min(needed, self.full(spec))

    def step_back(self, spec: str, refused: int) -> bool:
        """Whether a refused call may fit now. A server's context can be shorter than we think."""
        if refused > room_of(spec).usual:
            self._held_back.add(spec)
        return self.full(spec) < refused

    def _take(self, record: Record) -> None:
        if isinstance(record, Call):
            self._longest[record.model] = max(self._longest[record.model], record.reply_tokens)
