"""Where a session's kernels can run on this machine: finding the card and vetting the problem."""

from collections.abc import Callable
from contextlib import AsyncExitStack

from kerneltui.engine.consent import AUTO, CPU, Consent
from kerneltui.engine.transaction import Transaction
from kerneltui.judge.opening import AnyJudge
from kerneltui.records.card import Card
from kerneltui.records.errors import UserError
from kerneltui.records.measurement import Precision, Verdict
from kerneltui.records.problem import ProblemSource
from kerneltui.records.search import Candidate
from kerneltui.store.session import Session

# As `open_judge`: the problem, the device, the precision, the timeout and the cluster.
JudgeFactory = Callable[[ProblemSource, str, Precision | None, float | None, str | None], AnyJudge]


class Placement:
    """The judge starts at its first use, and can be released while the search rests."""

    def __init__(self, session: Session, make_judge: JudgeFactory) -> None:
        self._session = session
        self._make_judge = make_judge
        self._consent = Consent(session.origin.id, session.folder)
        self._device, self._ray = self._consent.device, self._consent.ray
        self._judge: AnyJudge | None = None
        self._stack = AsyncExitStack()
        self.card: Card | None = None
        self.vetted = False

    async def judge(self) -> AnyJudge:
        if self._judge is None:
            session = self._session
            self._judge = self._make_judge(
                session.origin.problem, self._device, session.settings.precision, None, self._ray
            )
            await self._stack.enter_async_context(self._judge)
        return self._judge

    async def release(self) -> None:
        """The next judge may find another card, or none."""
        self._judge, self.card, self.vetted = None, None, False
        await self._stack.aclose()

    async def find_card(self) -> None:
        try:
            self.card = await (await self.judge()).card()
        except UserError as error:
            if self._ray:
                chosen = f"This session keeps --ray {self._ray} here until you pass --ray off."
            elif self._device != AUTO:
                chosen = f"This session keeps --device {self._device} here until you pass another."
            else:
                raise
            raise UserError(f"{error} {chosen}") from error

    async def vet(self) -> None:
        setup = await (await self.judge()).prepare()
        session, tx = self._session, Transaction(self._session)
        earlier = session.setups.get(setup.key)
        if earlier and not earlier.fault and not setup.fault:
            pooled = {"by_card": setup.by_card | earlier.by_card, "notes": setup.notes}
            # It may hold torch.compile's times. Which cards take part can have changed.
            setup = earlier.model_copy(update=pooled) if pooled["by_card"] else earlier
        if setup != session.setup:
            tx.add(setup)
        if not (setup.card.emulated or setup.fault or session.settings.precision):
            tx.revise(session.settings, precision=setup.precision)
        tx.commit()
        self.vetted = True

    @property
    def card_count(self) -> int:
        return self._judge.card_count if self._judge else 1

    @property
    def is_another_gpu(self) -> bool:
        """It could not run all that is written for the one that the user named."""
        card = self.card
        return bool(card and not card.emulated and not self._session.settings.is_for(card))

    @property
    def is_usable(self) -> bool:
        """The emulator never displaces a GPU's results unless the user chose it."""
        if self.card is None or self.is_another_gpu:
            return False
        setup = self._session.setup
        had_gpu = setup is not None and not setup.card.emulated
        return not (self.card.emulated and had_gpu and self._device != CPU)

    @property
    def is_new(self) -> bool:
        """Whether the stored setup says nothing of this card under this judge."""
        setup = self._session.setup
        if not (self.card and setup) or setup.is_outdated:
            return True
        return setup.card.name != self.card.name or setup.fault is Verdict.UNJUDGED

    def can_run(self, candidate: Candidate) -> bool:
        setup = self._session.setup
        if not (self.card and self.is_usable and setup and not setup.fault):
            return False
        return not self.card.emulated or self._consent.may_emulate(
            self._session.text(candidate.source)
        )
