"""Pull requests that GitHub gives no secrets: those from forks, and Dependabot's."""

from dataclasses import replace

from agentgate.api.legacy import outline
from agentgate.capture.recording import has_recordings
from agentgate.config.project import Project
from agentgate.gate.change_gate import compare_runs
from agentgate.records.run import Run
from agentgate.records.verdict import Decision, Verdict
from agentgate.redact import find_secrets
from agentgate.runner.request import RunRequest


def lacking_secret(request: RunRequest) -> str:
    """Why the agent would fail for want of a secret; empty if nothing says that it needs one.

    GitHub hands a withheld secret over as an empty variable. An agent that reads it would crash, and that
    must not be held against the change.
    """
    config, environment = request.project.config, request.environment
    empty = {name: name for name, value in environment.items() if not value.strip()}
    names = [*find_secrets(empty), *(name for name in config.secrets if name in empty)]
    calls_a_model = request.project.kind in ("live", "replayed-tools")
    return f"`{names[0]}` is empty" if names and calls_a_model else ""


def can_replay(project: Project) -> bool:
    return project.config.kind == "live" and has_recordings(project)


def is_conclusive(replay: Decision) -> bool:
    """A stale recording is not the change's fault, and nor is a failure that nothing was compared with."""
    if replay.verdict is Verdict.FAIL:
        return replay.baseline is not None
    return replay.verdict in (Verdict.PASS, Verdict.REVIEW)


def without_secrets(request: RunRequest, baseline: Run | None, why: str) -> Decision:
    """Nothing is run, but a weakened gate is still listed."""
    return compare_runs(replace(outline(request), withheld=why), baseline)
