"""The base of every record, and content hashing."""

import hashlib
import math
from typing import Any

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """Immutable data. A change is a copy: `record.model_copy(update=...)`."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", ser_json_inf_nan="constants", defer_build=True
    )


def digest(*parts: str | bytes) -> str:
    """A name for some content, the same on every machine."""
    hasher = hashlib.sha256()
    for part in parts:
        data = part.encode(errors="replace") if isinstance(part, str) else part
        hasher.update(len(data).to_bytes(8, "little") + data)
    return hasher.hexdigest()[:32]


def finite(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(value, dict):
        return {name: finite(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
