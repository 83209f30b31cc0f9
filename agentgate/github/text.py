"""Text made to fit GitHub's limits on names and sizes."""

import re

from agentgate.canonical import sha256

_MAX_NAME = 100


def to_safe_name(name: str) -> str:
    """`name` made fit for an artifact or a hidden marker. Different names stay different."""
    cleaned = re.sub(r"-{2,}", "-", re.sub(r"[^a-z0-9._-]", "-", name.lower()))[:_MAX_NAME]
    if name and cleaned == name:
        return name
    # No unchanged name holds "+", so a changed one cannot collide with it.
    return f"{cleaned}+{sha256(name.encode(errors='surrogatepass'))[:12]}"


def truncate_utf8(text: str, max_bytes: int) -> str:
    """At most `max_bytes` of valid UTF-8, with an ellipsis where text was cut."""
    data = text.encode(errors="replace")
    if len(data) <= max_bytes:
        return data.decode()
    return data[: max_bytes - 3].decode(errors="ignore") + "…" if max_bytes >= 3 else ""
