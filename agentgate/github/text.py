"""Makes text fit GitHub's limits on the names of artifacts and on the size of fields."""

import re

from agentgate.canonical import sha256

_MAX_NAME_LENGTH = 100
_ELLIPSIS = "…"
_ELLIPSIS_BYTES = len(_ELLIPSIS.encode())


def to_safe_name(name: str) -> str:
    """Return a form of `name` that fits an artifact or a hidden marker. Different names stay different."""
    cleaned = re.sub(r"[^a-z0-9._-]", "-", name.lower())
    cleaned = re.sub(r"-{2,}", "-", cleaned)[:_MAX_NAME_LENGTH]
    if name and cleaned == name:
        return name
    # No unchanged name holds "+", so a changed one cannot collide with it.
    return f"{cleaned}+{sha256(name.encode(errors='surrogatepass'))[:12]}"


def truncate_utf8(text: str, max_bytes: int) -> str:
    """Return at most `max_bytes` of valid UTF-8, with an ellipsis at the end if text was cut."""
    data = text.encode(errors="replace")
    if len(data) <= max_bytes:
        return data.decode()
    if max_bytes < _ELLIPSIS_BYTES:
        return ""
    return data[: max_bytes - _ELLIPSIS_BYTES].decode(errors="ignore") + _ELLIPSIS
