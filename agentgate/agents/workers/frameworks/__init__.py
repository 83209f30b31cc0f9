"""Adapters that let the Python worker call a framework's own agent, and read a framework's own result.

Like the worker, they run in the user's interpreter and import nothing from agentgate. The worker loads this
package under another name, so its imports are relative. An adapter is imported only once an object of its
framework is found.
"""

from __future__ import annotations

import sys
from importlib import import_module
from typing import Any

# For each adapter: a module that shows its framework to be loaded, and the classes of its agents and results.
_FRAMEWORKS = {
    "on_langchain": ("langchain_core", {"Runnable"}, set()),
    "on_openai_agents": ("agents.run_context", {"Agent"}, {"RunResultBase"}),
    "on_pydantic_ai": ("pydantic_ai", {"AbstractAgent"}, {"AgentRunResult", "StreamedRunResult"}),
    "on_google_adk": ("google.adk", {"BaseAgent", "BaseNode", "App"}, {"Event"}),
    "on_strands": ("strands", {"Agent", "MultiAgentBase"}, {"AgentResult"}),
    "on_crewai": ("crewai", {"Crew", "Agent", "CrewBaseMeta"}, {"CrewOutput", "LiteAgentOutput"}),
}


def adapt_agent(value: Any) -> Any:
    """Return the `Adapter` for a framework's agent, or None if the value is no agent that is known."""
    for adapter, (module, agent_classes, _) in _FRAMEWORKS.items():
        if _is_instance(value, module, agent_classes):
            return import_module(f".{adapter}", __name__).adapt(value)
    return None


def read_result(value: Any) -> dict[str, Any] | None:
    """Return the envelope for a framework's result, or None if the value is no result that is known."""
    for adapter, (module, agent_classes, result_classes) in _FRAMEWORKS.items():
        if _is_instance(value, module, result_classes):
            envelope: dict[str, Any] = import_module(f".{adapter}", __name__).read_result(value)
            return envelope
        if _is_instance(value, module, agent_classes):
            raise TypeError(
                f"the function returned a {type(value).__name__}, which is an agent and not its answer."
                " Run it in the function, or name the agent itself in the config."
            )
    return None


def _is_instance(value: Any, module: str, class_names: set[str]) -> bool:
    """Compare names, because importing a framework's classes takes seconds."""
    package = module.partition(".")[0]
    return module in sys.modules and any(
        base.__name__ in class_names and base.__module__.partition(".")[0] == package
        for base in type(value).__mro__
    )
