"""The words for a verdict, and for the reasons to doubt one."""

from kerneltui.present.figures import speed_text
from kerneltui.records.measurement import Measurement, Verdict
from kerneltui.records.text import first_line

OLDER_JUDGE = "older judge"
OLDER_JUDGE_NOTICE = "This is the word of an older judge, which passed some wrong kernels."
EMULATED_NOTICE = "Emulated on the CPU: these times say nothing about a GPU."
UNDER_FLOOR_NOTICE = "Under the floor: faster than this GPU should allow. Doubt this time."
IGNORE_NAN_NOTICE = (
    "It was judged with --ignore-nan, so it may give a number where torch gives NaN."
)


def judge_label(is_outdated: bool) -> str:
    """What follows a verdict or a figure."""
    return f" ({OLDER_JUDGE})" if is_outdated else ""


def emulated_label(is_emulated: bool) -> str:
    return " (emulated)" if is_emulated else ""


def doubts_about(measurement: Measurement) -> list[str]:
    """Each reason to trust it less."""
    holds = {
        OLDER_JUDGE_NOTICE: measurement.is_outdated,
        UNDER_FLOOR_NOTICE: measurement.under_floor,
        EMULATED_NOTICE: measurement.emulated and measurement.timing,
    }
    return [*measurement.warnings, *(notice for notice, is_so in holds.items() if is_so)]


def baseline_role(measurement: Measurement) -> str:
    return "the time to beat" if measurement.verdict is Verdict.OK else "not the time to beat"


def baseline_notice(name: str, measurement: Measurement | None) -> str:
    if measurement is None:
        return f"Your baseline {name} has not been measured yet."
    opening = f"Your baseline {name} is {baseline_role(measurement)}"
    if measurement.verdict is not Verdict.OK:
        return f"{opening}. {measurement.verdict}: {first_line(measurement.reason)}"
    return f"{opening}: {speed_text(measurement)}."


def result_text(measurement: Measurement) -> str:
    if measurement.timing is None:
        return f"{verdict_text(measurement)}: {first_line(measurement.reason, 160)}"
    speed = speed_text(measurement) + emulated_label(measurement.emulated)
    doubt = ", under the floor: doubt this time" if measurement.under_floor else ""
    return f"{verdict_text(measurement)}: {speed}{doubt}"


def verdict_text(measurement: Measurement) -> str:
    return measurement.verdict + judge_label(measurement.is_outdated)
