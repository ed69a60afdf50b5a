"""Keeping a search's best kernel, for the user and for their team."""

from kerneltui.engine.bank.entry import BankEntry, Signature
from kerneltui.engine.bank.matching import entries_for
from kerneltui.engine.bank.storage import add_entry, own_entry, read_bank, share_entry
from kerneltui.engine.configuration import trusted_team_bank
from kerneltui.present.figures import speedup_texts
from kerneltui.records.errors import UserError
from kerneltui.records.measurement import JUDGE_VERSION, Measurement, Verdict
from kerneltui.records.search import BANK
from kerneltui.store.session import Session


def keep_winner(session: Session) -> None:
    """A session has one entry, which its later winners replace. A team gets each that a GPU ran."""
    best, origin = session.best, session.origin
    measurement = session.measurement(best.id) if best else None
    if not (session.settings.bank and best and measurement) or best.author == BANK:
        return
    if measurement.is_doubtful or measurement.is_outdated:
        return
    winner = BankEntry(
        name=f"{origin.problem.name}/best-{origin.id[:6]}",
        source=session.text(best.source),
        tuned=best.tuned,
        signature=Signature.of(origin.info),
        author=best.author,
        note=entry_note(measurement),
        session=origin.id,
        judge_version=JUDGE_VERSION,
        device=measurement.device,
    )

    def is_kept(entry: BankEntry) -> bool:
        # Emulated times cannot show that other tuned values are better.
        same_point = measurement.emulated or entry.tuned == best.tuned
        is_renewed = entry.is_outdated and entry.session == origin.id
        return same_point and not is_renewed and entry.source == winner.source

    earlier = own_entry(winner.name)
    if not (earlier and is_kept(earlier)):
        if any(map(is_kept, entries_for(origin.info, read_bank().entries))):
            return
        add_entry(winner, replace=True)
    if session.settings.team_bank and not measurement.emulated:
        if not (team := trusted_team_bank(session)):
            raise UserError(
                f"You have not agreed to copy its kernels to {session.settings.team_bank}. "
                "If you do, run `kerneltui trust SESSION`, and resume."
            )
        share_entry(winner, team)


def entry_note(measurement: Measurement) -> str:
    if measurement.verdict is Verdict.NEEDS_GPU:
        return "compiled, and not run"
    speed = "correct" if measurement.emulated else next(iter(speedup_texts(measurement)), "correct")
    sizes = ", ".join(str(entry.size) for entry in measurement.sizes)
    return f"{speed} on {measurement.device}" + (f", over sizes {sizes}" if sizes else "")
