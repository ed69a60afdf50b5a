"""The kinds of output that can be asked for. The command line lists them without loading more."""

from enum import StrEnum


class ExportFormat(StrEnum):
    TORCH = "torch"
    CPP = "cpp"
    KERNELBENCH = "kernelbench"


class ReportFormat(StrEnum):
    MARKDOWN = "markdown"
    HTML = "html"


class CodeShown(StrEnum):
    BEST = "best"  # the best kernel, and the diffs that led to it
    ALL = "all"
    NONE = "none"


class DatasetForm(StrEnum):
    RAW = "raw"
    CHAT = "chat"
    PAIRS = "pairs"
