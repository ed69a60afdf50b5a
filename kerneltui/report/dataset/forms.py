"""The forms of a dataset. It imports nothing heavy, so the command line can list them."""

from enum import StrEnum


class Form(StrEnum):
    RAW = "raw"
    CHAT = "chat"
    PAIRS = "pairs"
