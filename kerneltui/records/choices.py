"""The kinds of output that can be asked for. The command line lists them without loading more."""

from enum import StrEnum


class ExportFormat(StrEnum):
    """What `export` writes."""

    TORCH = "torch"
    CPP = "cpp"
    KERNELBENCH = "kernelbench"


class ReportFormat(StrEnum):
    """What `report` writes."""

    MARKDOWN = "markdown"
    HTML = "html"


class CodeShown(StrEnum):
    """Which kernels a report lists."""

    BEST = "best"  # the best kernel, and the diffs that led to it
    ALL = "all"
    NONE = "none"


class DatasetForm(StrEnum):
    """What one row of a dataset is."""

    RAW = "raw"
    CHAT = "chat"
    PAIRS = "pairs"


class Task(StrEnum):
    """How `optimize` calls a transformers model."""

    DECODE = "decode"
    PREFILL = "prefill"
    TRAIN = "train"


class Save(StrEnum):
    """What an operator's forward kernel keeps for its backward kernel. Each adds to the last."""

    INPUTS = "inputs"
    PRODUCTS = "products"  # of matrices, and convolutions
    REDUCTIONS = "reductions"  # such as a norm's statistics
    ALL = "all"  # what eager torch keeps
