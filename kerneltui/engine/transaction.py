"""Records that are stored together or not at all, and the ids that they take."""

from kerneltui.records.base import Record, digest
from kerneltui.records.measurement import TunedValues
from kerneltui.records.search import Call, CallKind, Candidate, Category, Idea, Job, JobKind
from kerneltui.store.session import Session


class Transaction:
    """Records to store. Never hold one across an `await`: another task could take its ids."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.ideas: list[Idea] = []
        self.calls: list[Call] = []
        self.candidates: list[Candidate] = []
        self.jobs: list[Job] = []
        self._records: list[Record] = []
        self._texts: list[str] = []

    def add(self, *records: Record) -> None:
        self._records += records

    def revise(self, record: Record, **changes: object) -> None:
        self.add(record.model_copy(update=changes))

    def text(self, text: str) -> str:
        self._texts.append(text)
        return digest(text)

    def idea(
        self,
        round: int,
        parent: int | None,
        author: str,
        title: str,
        hypothesis: str = "",
        category: Category | None = None,
    ) -> Idea:
        idea = Idea(
            id=len(self.session.ideas) + len(self.ideas) + 1,
            round=round,
            parent=parent,
            author=author,
            title=title,
            hypothesis=hypothesis,
            category=category,
        )
        self.ideas.append(idea)
        self.add(idea)
        return idea

    def call(
        self,
        kind: CallKind,
        round: int,
        prompt: str,
        *,
        parent: int | None,
        idea: int | None = None,
        model: str | None = None,
        count: int = 1,
        retry_of: int | None = None,
    ) -> Call:
        """With no `model`, the session's models take turns."""
        earlier = len(self.session.calls) + len(self.calls)
        models = self.session.settings.models
        call = Call(
            id=earlier + 1,
            kind=kind,
            round=round,
            model=model or models[earlier % len(models)],
            idea=idea,
            parent=parent,
            prompt=self.text(prompt),
            count=count,
            retry_of=retry_of,
        )
        self.calls.append(call)
        self.add(call)
        return call

    def candidate(
        self,
        source: str,
        author: str,
        round: int,
        *,
        idea: int | None,
        parent: int | None,
        tuned: TunedValues | None = None,
        name: str = "",
        call: int | None = None,
    ) -> Candidate:
        candidate = Candidate(
            id=len(self.session.candidates) + len(self.candidates) + 1,
            round=round,
            idea=idea,
            parent=parent,
            author=author,
            name=name,
            source=self.text(source),
            tuned=tuned or {},
            call=call,
        )
        self.candidates.append(candidate)
        self.add(candidate)
        return candidate

    def job(self, kind: JobKind, candidate: int) -> None:
        job = Job(id=len(self.session.jobs) + len(self.jobs) + 1, kind=kind, candidate=candidate)
        self.jobs.append(job)
        self.add(job)

    def commit(self) -> bool:
        """Whether there was anything to store."""
        if self._records:
            self.session.write(*self._records, texts=self._texts)
        return bool(self._records)
