"""Loads a case's mocks, and refuses those that its agent is known not to apply."""

from collections.abc import Iterable, Sequence

from agentgate.config.mocks import WrittenMocks
from agentgate.config.settings import Config
from agentgate.errors import Place, UsageError
from agentgate.files.folder import Folder
from agentgate.files.validation import suggest_name
from agentgate.records.case import Case
from agentgate.records.mock import MockEntry, Mocks


def load_mocks(written: WrittenMocks | None) -> Mocks | None:
    """Return the mocks, or None if there are none."""
    if not written:
        return None
    return {
        name: tuple(MockEntry(it.args or {}, it.returns, it.raises or "", it.type or "") for it in entries)
        for name, entries in written.items()
    }


def reject_unsupported_mocks(cases: Iterable[Case], config: Config) -> None:
    """Raise `UsageError` for a case with mocks whose agent's tools are out of agentgate's reach.

    The base commit's config may lack a case's suite, and then any of its agents may be asked.
    """
    suites = [suite.name for suite in config.suites]
    asked = {
        suite: case
        for case in cases
        if case.mocks
        for suite in suites
        if case.suite not in suites or suite == case.suite
    }
    for suite, case in asked.items():
        agent = config.agent_for_suite(suite)
        if not agent.takes_mocks:
            raise UsageError(
                f"`mocks` cannot be applied to this `{agent.type}` agent",
                place=case.place,
                hint="They need a `prompt`, `python`, `node` or `command` agent, or `http` with `start`.",
            )
        if agent.starts_process and not config.observe.enabled:
            message = "`mocks` cannot be applied to an agent that is not observed"
            raise UsageError(message, place=case.place, hint="Remove `observe: {enabled: false}`.")


def reject_mocks_of_unknown_tools(cases: Sequence[Case], config: Config, folder: Folder, top: Place) -> None:
    """Raise `UsageError` if one suite's agent is a bare model, and is not offered a tool that is mocked."""
    mocked = [(name, case) for case in cases for name in case.mocks or ()]
    if not mocked or (agent := config.agent_for_suite(cases[0].suite)).runs_tools:
        return
    offered = [tool.name for tool in agent.read_tools(folder, top)]
    for name, case in mocked:
        if name not in offered:
            hint = suggest_name(name, offered, "tools") if offered else "Add it to `agent.tools`."
            raise UsageError(f"`{name}` is mocked, and is no tool of the agent", place=case.place, hint=hint)
