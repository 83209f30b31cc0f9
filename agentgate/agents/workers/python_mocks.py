"""Lets a Python worker's framework adapter answer tools from a case's mocks.

Nothing is matched here. agentgate answers each call, just as it answers a wrapped tool's.
"""

from __future__ import annotations

import importlib.util
import sys
from functools import cache
from pathlib import Path
from typing import Any

_WRAPPERS = Path(__file__).parents[2] / "capture" / "scripts" / "agentgate_tools.py"


@cache
def _load_wrappers() -> Any:
    """Return a private copy of the wrappers, which know how to reach agentgate."""
    spec = importlib.util.spec_from_file_location("agentgate_mock_client", _WRAPPERS)
    assert spec is not None
    assert spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class ToolMocks:
    """The mocks of one call of the agent. A tool in `names` must never really run."""

    def __init__(self, names: list[str]) -> None:
        self.names = set(names)
        self._applied: set[str] = set()

    def mark_applied(self, name: str) -> None:
        """Note that the adapter has replaced this tool."""
        self._applied.add(name)

    def confirm(self) -> None:
        """Raise if a mock is known to have no effect. Call it after `mark_applied`, before the agent runs."""
        has_wrappers = any(name.endswith("agentgate_tools") for name in list(sys.modules))
        self._ask({"op": "mocks", "replaced": sorted(self._applied), "wrappers": has_wrappers})

    def answer(self, name: str, args: dict[str, Any]) -> Any:
        """Return the mock's result, or raise its error."""
        recorded = self._ask({"op": "begin", "name": name, "args": args})["recorded"]
        if "error" in recorded:
            raise _load_wrappers()._rebuild_error(recorded["error"])
        return recorded.get("result")

    def _ask(self, message: dict[str, Any]) -> Any:
        reply = _load_wrappers()._ask(message)
        if "refused" in reply:
            raise RuntimeError(reply["refused"])
        return reply
