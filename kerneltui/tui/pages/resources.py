"""The Resources tab: registers, spills and occupancy of each launch, and its profile."""

from rich.text import Text

from kerneltui.present.diagnosis import diagnose
from kerneltui.present.figures import format_percent, format_time, launch_role, size_heading
from kerneltui.present.status import emulated_label
from kerneltui.records.measurement import LaunchReport
from kerneltui.tui import safe
from kerneltui.tui.keymap import key_for
from kerneltui.tui.pages.page import Page, facts, prose, remark, section
from kerneltui.tui.pages.summary import timeline
from kerneltui.tui.view import Item, SessionView

_BAR_WIDTH = 16


def resources_page(view: SessionView, item: Item, width: int) -> Page:
    if item.kind != "candidate":
        return remark("Select a candidate to see its registers, spills and occupancy.")
    session = view.session
    measurement = session.measurement(item.id)
    if measurement is None or not measurement.launches:
        return remark("These figures come once it has compiled.")
    lines = timeline(view, measurement, width)
    is_timed = measurement.timing and not measurement.emulated
    source, profile = view.text(session.candidates[item.id].source), session.profiles.get(item.id)
    diagnoses = iter(diagnose(measurement.launches, session.target_card, profile, source))
    for launch in measurement.launches:
        findings = next(diagnoses).findings if is_timed and not launch.once else []
        said = [line for finding in findings for line in safe.lines(finding)]
        lines += section(launch.kernel, [*_launch(launch, measurement.emulated), *said])
    tuned = session.candidates[item.id].tuned
    lines += section("Tuned values", facts(*((name, str(tuned[name])) for name in tuned)))
    for job in session.jobs.values():
        if job.candidate == item.id and job.kind == "tune":
            lines += section("Tuning", safe.lines(job.outcome if job.done else "Under way."))
    note = (
        f"at {size_heading(measurement.sizes[-1].size, view.dynamic)}" if measurement.sizes else ""
    )
    return prose([*lines[1:], *_profile(view, item.id, measurement.emulated)], note)


def _launch(launch: LaunchReport, emulated: bool) -> list[Text]:
    spills = Text(f"{launch.spill_bytes:,} bytes", "red") if launch.spill_bytes else Text("none")
    time = format_time(launch.time_us) + (" in all" if launch.repeats > 1 else "")
    return facts(
        ("runs", launch_role(launch)),
        ("registers", f"{launch.registers} a thread"),
        ("spills", spills),
        ("stack", f"{launch.stack_bytes:,} bytes" if launch.stack_bytes else ""),
        ("shared", f"{launch.shared_bytes:,} bytes a block"),
        ("occupancy", "" if launch.occupancy is None else _bar(launch.occupancy)),
        ("grid", " × ".join(map(str, launch.grid))),
        ("block", " × ".join(map(str, launch.block))),
        ("time", time + emulated_label(emulated) if launch.time_us else ""),
    )


def _bar(share: float) -> Text:
    full = round(share * _BAR_WIDTH)
    rest = "─" * (_BAR_WIDTH - full)
    return Text.assemble(("━" * full, "green"), (rest, "dim"), f" {format_percent(share)}")


def _profile(view: SessionView, candidate: int, emulated: bool) -> list[Text]:
    jobs = (job for job in view.session.jobs.values() if job.candidate == candidate)
    if any(job.kind == "profile" and not job.done for job in jobs):
        return section("Profile", [Text("Under way.", "cyan")])
    profile = view.session.profiles.get(candidate)
    if profile is None:
        offer = f"{key_for('kernels.profile')} takes one with Nsight Compute."
        hint = "Nsight Compute needs a GPU." if emulated else offer
        return section("Profile", [Text(hint, "dim")])
    if profile.unavailable:
        return section("Profile", safe.lines(profile.unavailable, "yellow"))
    return [
        line
        for kernel, counters in profile.counters
        for line in section(f"Profile of {kernel}", facts(*counters.items()))
    ]
