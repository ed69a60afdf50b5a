"""The order of a report's sections, and the last of them, which lists the code."""

import difflib
from collections.abc import Sequence

from kerneltui.present.figures import format_count
from kerneltui.present.names import candidate_title
from kerneltui.problem.sharing.sources import shown_part
from kerneltui.records.choices import CodeShown
from kerneltui.records.search import Candidate
from kerneltui.records.text import one_line
from kerneltui.report import comparison, outcome, payoff, progress
from kerneltui.report.best_kernel import accuracy, speed
from kerneltui.report.blocks import Block, Code, Fold, Section, section
from kerneltui.report.search import Search


def document(searches: Sequence[Search], code: CodeShown) -> Section:
    if len(searches) == 1:
        return Section(f"Kernel search: {searches[0].name}", _session(searches[0], code))
    return Section(
        "Kernel searches compared",
        [
            *comparison.overview(searches),
            *comparison.against_tokens(searches),
            *payoff.payoff(_without_copies(searches), "What paid off in all"),
            *(Section(search.name, _session(search, code)) for search in searches),
        ],
    )


def _session(search: Search, code: CodeShown) -> list[Block]:
    return [
        *outcome.opening(search),
        *speed(search),
        *progress.trajectory(search),
        *payoff.payoff([search]),
        *accuracy(search),
        *payoff.cost(search),
        *progress.rounds(search),
        *outcome.conditions(search),
        *listings(search, code),
    ]


def _without_copies(searches: Sequence[Search]) -> list[Search]:
    """Copies of a session share their first rounds, so only the one that went furthest counts."""
    by_progress = sorted(searches, key=lambda search: search.session.revision)
    return list({search.session.origin.id: search for search in by_progress}.values())


def listings(search: Search, shown: CodeShown) -> list[Block]:
    if shown is CodeShown.NONE:
        return []
    session, best = search.session, search.session.best
    if shown is CodeShown.ALL:
        title, steps = "Every kernel", list(session.candidates.values())
    else:
        title = "Diffs on the way to it"
        steps = [step for step in session.lineage(best.id) if step.parent] if best else []
    files = shown_part(session.origin.problem).files
    return section(
        "Code",
        [
            *(_whole(name, "the problem", Code(text, "python")) for name, text in files.items()),
            *([_kernel(search, best)] if best else []),
            *section(title, [_step(search, step) for step in steps]),
        ],
    )


def _kernel(search: Search, kernel: Candidate) -> Fold:
    role = "correct on the emulator" if search.emulated else "the best, as it was measured"
    return _whole(f"Kernel #{kernel.id}", role, Code(search.code(kernel), "cuda"))


def _whole(title: str, role: str, code: Code) -> Fold:
    return Fold(title, f"{role} · {format_count(len(code.text.splitlines()), 'line')}", [code])


def _step(search: Search, kernel: Candidate) -> Fold:
    parent, code = search.parent(kernel), search.code(kernel)
    title = one_line(candidate_title(search.session, kernel), 160)
    if parent is None:
        return _whole(f"#{kernel.id}: {title}", "no parent", Code(code, "cuda"))
    names = (f"{parent.id}.cu", f"{kernel.id}.cu")
    before, after = (text.rstrip().split("\n") for text in (search.code(parent), code))
    diff = list(difflib.unified_diff(before, after, *names, lineterm=""))
    added, removed = (sum(line.startswith(sign) for line in diff[2:]) for sign in "+-")
    listing = Code("\n".join(diff), "diff") if diff else Code("The same file.", "text")
    return Fold(f"#{parent.id} → #{kernel.id}: {title}", f"+{added} −{removed} lines", [listing])
