"""The Summary tab: a kernel's result, the steps that paid, its limit, and where its time goes."""

from collections.abc import Sequence

from rich.text import Text

from kerneltui.present.diagnosis import diagnose, floor_text
from kerneltui.present.figures import format_factor, format_percent, format_time, size_heading
from kerneltui.present.names import baseline_name
from kerneltui.present.status import doubts_about
from kerneltui.present.summary import Step, headline, steps_to
from kerneltui.records.comparison import FLOOR
from kerneltui.records.measurement import Measurement, Setup
from kerneltui.tui import safe, wording
from kerneltui.tui.keymap import key_for
from kerneltui.tui.pages.page import Page, prose, remark, section
from kerneltui.tui.pages.verdict import verdict_page
from kerneltui.tui.view import Item, SessionView

_MOST_STEPS = 12
_MOST_LAUNCHES = 40
_EIGHTHS = " ▏▎▍▌▋▊▉"
Span = tuple[str, float, float, str]  # a name, its start, its time, and what follows that


def summary_page(view: SessionView, item: Item, width: int) -> Page:
    """Of a candidate. For any other row, of the best."""
    session = view.session
    number = item.id if item.kind == "candidate" else session.best.id if session.best else None
    if number is None:
        return remark("No kernel has been timed yet.")
    result, setup = session.result(number), session.setup
    if not (result and setup and session.timing(number)):
        return verdict_page(view, Item("candidate", number))
    first, *rest = map(safe.one_line, headline(result, setup))
    if item.kind != "candidate":
        first = f"#{number}: {first}"
    doubts = [] if result.is_outdated else doubts_about(result)  # the status line says so
    hint = f"{key_for('look.tab')} its code · {key_for('kernels.export')} export"
    return prose(
        [
            *_flowed([first, *rest], width),
            *(line for text in doubts for line in safe.lines(text, "yellow")),
            *section("The steps that paid", _steps(steps_to(session, number), width)),
            *section("What limits it now", _limits(view, number, result, setup)),
            *section("Against torch", _race(result, setup, width)),
            *timeline(view, result, width),
        ],
        hint if item.kind == "candidate" else "of the best",
    )


def _flowed(parts: Sequence[str], width: int) -> list[Text]:
    """Lines break only between the parts."""
    lines = [parts[0]]
    for part in parts[1:]:
        if len(lines[-1]) + len(part) + 3 <= width:
            lines[-1] += f" · {part}"
        else:
            lines.append(part)
    return [Text(line, "bold green") for line in lines]


def _steps(steps: Sequence[Step], width: int) -> list[Text]:
    """The first kernel, the steps that gained most, and the last, in their order."""
    if len(steps) < 2:
        return []
    paid = sorted((step for step in steps if step.paid), key=lambda step: -(step.gain or 0))
    wanted = {step.candidate.id for step in (steps[0], *paid[:_MOST_STEPS], steps[-1])}
    lines = []
    for step in (step for step in steps if step.candidate.id in wanted):
        gain = format_factor(step.gain) if step.gain else "start"
        left = Text.assemble(
            (f"{gain:>5} ", "green" if step.paid else "dim"),
            (f"#{step.candidate.id}".ljust(len(str(steps[-1].candidate.id)) + 2), "bold"),
            safe.label(step.title),
        )
        lines.append(wording.spread(left, Text(format_time(step.time_us), "dim"), width))
        lines[-1].apply_meta({"candidate": step.candidate.id})
    if rest := len(steps) - len(lines):
        lines.append(Text(f"and {rest} that gained little or nothing", "dim"))
    return lines


def _limits(view: SessionView, number: int, result: Measurement, setup: Setup) -> list[Text]:
    if result.emulated:
        return []
    session, lines = view.session, []
    if (share := result.floor_share) and share < 1:
        left = f"At the floor it would be {format_factor(1 / share)} as fast."
        lines.append(safe.label(f"{floor_text(setup)} {left}"))
    lines += _findings(view, number, setup)
    profile = session.profiles.get(number)
    if profile and profile.unavailable:
        lines += safe.lines(profile.unavailable, "dim")
    if profile:
        return lines
    # A search profiles its seeds, so the last round's winner has only its ancestors' profiles.
    for ancestor in reversed(session.lineage(number)):
        earlier = session.profiles.get(ancestor.id)
        if earlier and earlier.counters and session.timing(ancestor.id):
            lines.append(Text(f"It has no profile. That of its ancestor #{ancestor.id}:", "dim"))
            lines += (Text("  ") + line for line in _findings(view, ancestor.id, setup))
            break
    if not view.readonly:
        lines.append(Text(f"{key_for('kernels.profile')} profiles this kernel.", "dim"))
    return lines


def _findings(view: SessionView, number: int, setup: Setup) -> list[Text]:
    """Of its longest launch."""
    session = view.session
    measurement, source = session.measurement(number), view.text(session.candidates[number].source)
    launches = measurement.launches if measurement else ()
    diagnoses = diagnose(launches, setup.card, session.profiles.get(number), source)
    longest = max(diagnoses, key=lambda each: each.launch.time_us or 0, default=None)
    if not (longest and longest.findings):
        return []
    lines = [safe.label(finding) for finding in longest.findings]
    if len(diagnoses) > 1:
        lines.insert(0, safe.label(f"In {longest.launch.kernel}, the longest launch:", "dim"))
    return lines


def _race(result: Measurement, setup: Setup, width: int) -> list[Text]:
    if result.emulated or not result.baselines_us:
        return []
    times = {baseline_name(name): time for name, time in result.baselines_us.items()}
    times["this kernel"] = result.time_us or 0
    if setup.floor_us:
        times[baseline_name(FLOOR)] = setup.floor_us
    spans = [(name, 0.0, times[name], "") for name in sorted(times, key=lambda n: -times[n])]
    return _bars(spans, width, lit="this kernel")


def timeline(view: SessionView, result: Measurement, width: int) -> list[Text]:
    """Its launches in their order, and then eager torch's kernels if they are known."""
    launches = [launch for launch in result.launches if launch.time_us and not launch.once]
    lines = _in_turn([(each.kernel, each.repeats, each.time_us or 0) for each in launches], width)
    if len(launches) > 1:
        lines.append(Text("Each is timed by itself, so gaps and overlaps do not show.", "dim"))
    for launch in result.launches:
        if launch.once and launch.time_us:
            time = format_time(launch.time_us)
            lines.append(
                safe.label(f"{launch.kernel} takes {time}, for new parameters only.", "dim")
            )
    where = f", at {size_heading(result.sizes[-1].size, view.dynamic)}" if result.sizes else ""
    where += ", emulated" if result.emulated else ""
    setup = view.session.setup
    theirs = setup.eager_kernels if setup and setup.key == result.setup else None
    torchs = _in_turn([(k.name, k.launches, k.time_us) for k in theirs or ()], width)
    return [
        *section(f"Where the time goes{where}", lines),
        *section("Where eager torch's time goes", torchs),
    ]


def _in_turn(launches: Sequence[tuple[str, int, float]], width: int) -> list[Text]:
    """Each is a name, how often it runs, and its time in all."""
    if rest := launches[_MOST_LAUNCHES:]:
        more = (f"{len(rest)} more", 1, sum(time for *_, time in rest))
        launches = [*launches[:_MOST_LAUNCHES], more]
    spans: list[Span] = []
    start, total = 0.0, sum(time for *_, time in launches)
    for name, repeats, time in launches if total else ():
        times = f"{repeats:,}× " if repeats > 1 else ""
        spans.append((times + name, start, time, f" {format_percent(time / total):>4}"))
        start += time
    return _bars(spans, width, lit=max(spans, key=lambda span: span[2])[0]) if spans else []


def _bars(spans: Sequence[Span], width: int, lit: str) -> list[Text]:
    names = min(max(len(span[0]) for span in spans), max(width // 3, 15))
    room = max(width - names - len(" 1000.0 µs") - len(spans[0][3]), 4)
    scale = room / max(start + time for _, start, time, _ in spans)
    lines = []
    for name, start, time, after in spans:
        label = safe.label(name)
        label.truncate(names, overflow="ellipsis", pad=True)
        gap = min(round(start * scale), room - 1)
        whole, part = divmod(max(round(min(time * scale, room - gap) * 8), 1), 8)
        bar = (" " * gap + "█" * whole + _EIGHTHS[part].strip()).ljust(room)
        figures = f" {format_time(time):>8}{after}"
        lines.append(Text.assemble(label, " ", (bar, "green" if name == lit else "blue"), figures))
    return lines
