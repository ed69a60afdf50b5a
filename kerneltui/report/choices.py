"""What a report can be asked for. It imports nothing heavy, so the command line can list them."""

from enum import StrEnum


class Format(StrEnum):
    MARKDOWN = "markdown"
    HTML = "html"


class CodeShown(StrEnum):
    BEST = "best"  # the best kernel, and the diffs that led to it
    ALL = "all"
    NONE = "none"
