"""What earns a place in the bank: a session's best kernel, or a file that the judge passes."""

from kerneltui.engine.bank import BankEntry, Signature, add_entry, entries_from
from kerneltui.judge.opening import AnyJudge
from kerneltui.present.figures import format_percent
from kerneltui.records.measurement import JUDGE_VERSION, Measurement, Verdict
from kerneltui.records.search import BANK, USER
from kerneltui.store.session import Session


def keep_winner(session: Session) -> None:
    """A session has one entry, which its later winners replace."""
    best = session.best
    measurement = session.measurement(best.id) if best else None
    if not (session.settings.bank and best and measurement) or best.author == BANK:
        return
    if measurement.is_doubtful or measurement.is_outdated:
        return
    source, origin = session.text(best.source), session.origin
    name = f"{origin.problem.name}/best-{origin.id[:6]}"
    for entry in entries_from(name):
        # Emulated times cannot show that other tuned values are better.
        same_point = measurement.emulated or entry.tuned == best.tuned
        is_renewed = entry.is_outdated and entry.session == origin.id
        if same_point and not is_renewed and entry.source_for(origin.info) == source:
            return
    add_entry(
        BankEntry(
            name=name,
            source=source,
            tuned=best.tuned,
            signature=Signature.of(origin.info),
            author=best.author,
            note=_note(measurement),
            session=origin.id,
            judge_version=JUDGE_VERSION,
        ),
        replace=True,
    )


async def vetted_entry(
    name: str, source: str, judge: AnyJudge
) -> tuple[Measurement, BankEntry | None]:
    """No entry if it fails. One that needs another card is kept: each search judges it again."""
    async with judge:
        signature = Signature.of(await judge.describe())
        measurement = await judge.measure(source)
    if measurement.verdict not in (Verdict.OK, Verdict.NEEDS_GPU):
        return measurement, None
    return measurement, BankEntry(
        name=name,
        source=source,
        signature=signature,
        author=USER,
        note=_note(measurement),
        judge_version=JUDGE_VERSION,
    )


def _note(measurement: Measurement) -> str:
    if measurement.verdict is Verdict.NEEDS_GPU:
        return "compiled, and not run"
    speed = "right" if measurement.emulated else f"{format_percent(measurement.speedup)} of torch"
    sizes = ", ".join(str(entry.size) for entry in measurement.sizes)
    return f"{speed} on {measurement.device}" + (f", over sizes {sizes}" if sizes else "")
