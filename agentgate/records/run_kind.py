"""Where the replies of a run came from. Only runs of the same kind can be compared."""

from typing import Literal

RunKind = Literal["live", "recorded", "mock", "replayed", "replayed-tools"]
"""
- `live`: the agent was called.
- `recorded`: the replies were produced elsewhere, and read from a file.
- `mock`: the replies came with the cases.
- `replayed`: the agent ran, and its model and tool calls were answered from recordings.
- `replayed-tools`: the agent ran with a live model, and only its tool calls were answered from recordings.
"""


def is_deterministic(kind: RunKind) -> bool:
    """Whether no live model takes part in such a run, so that its replies cannot vary."""
    return kind not in ("live", "replayed-tools")
