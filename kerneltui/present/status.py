"""The words for a verdict, and for the reasons to doubt one."""

from kerneltui.present.figures import speed_text
from kerneltui.records.measurement import (
    Measurement,
    Verdict,
)

OLDER_JUDGE = "older judge"
OLDER_JUDGE_NOTICE = "This is the word of an older judge, which passed some wrong kernels."
IGNORE_NAN_NOTICE = (
    "It was judged with --ignore-nan, so it may give a number where torch gives NaN."
)


def judge_label(is_outdated: bool) -> str:
    """What follows a verdict or a figure."""
    return f" ({OLDER_JUDGE})" if is_outdated else ""


def baseline_notice(name: str, measurement: Measurement | None) -> str:
    if measurement is None:
        return f"Your baseline {name} has not been measured yet."
    if measurement.verdict is not Verdict.OK:
        cause = measurement.reason.strip().partition("\n")[0][:300]
        return f"Your baseline {name} is no mark to beat. {measurement.verdict}: {cause}"
    return f"Your baseline {name} is the mark to beat: {speed_text(measurement)}."
