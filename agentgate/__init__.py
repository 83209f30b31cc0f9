"""A merge gate for AI agents that tells regression from noise.

    base = agentgate.baseline("agentgate.yaml")
    result = agentgate.run("agentgate.yaml", baseline=base)
    assert result.verdict == "pass", result.markdown()

These names are the public API, which docs/python-api.md describes. The subpackages are internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from agentgate.version import __version__

if TYPE_CHECKING:
    from agentgate.api.compare import compare
    from agentgate.api.context import RunContext
    from agentgate.api.public import abaseline, amerge, arun, baseline, merge, run
    from agentgate.api.result import CaseReport, RunResult
    from agentgate.errors import AgentgateError, MissingSecret, UsageError
    from agentgate.records.verdict import Verdict

# Each name is imported on first use, because the command line starts here too and must start quickly.
_MODULE_OF = {
    "AgentgateError": "agentgate.errors",
    "CaseReport": "agentgate.api.result",
    "MissingSecret": "agentgate.errors",
    "RunContext": "agentgate.api.context",
    "RunResult": "agentgate.api.result",
    "UsageError": "agentgate.errors",
    "Verdict": "agentgate.records.verdict",
    "abaseline": "agentgate.api.public",
    "amerge": "agentgate.api.public",
    "arun": "agentgate.api.public",
    "baseline": "agentgate.api.public",
    "compare": "agentgate.api.compare",
    "merge": "agentgate.api.public",
    "run": "agentgate.api.public",
}

__all__ = [
    "AgentgateError",
    "CaseReport",
    "MissingSecret",
    "RunContext",
    "RunResult",
    "UsageError",
    "Verdict",
    "__version__",
    "abaseline",
    "amerge",
    "arun",
    "baseline",
    "compare",
    "merge",
    "run",
]

# Hidden from type checkers, which would otherwise accept any misspelt name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'agentgate' has no attribute {name!r}")
        return getattr(import_module(_MODULE_OF[name]), name)


def __dir__() -> list[str]:
    return list(__all__)
