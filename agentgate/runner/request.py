"""The input of one evaluation: a loaded project, the environment that it runs in, and callbacks."""

from collections.abc import Callable, Mapping
from dataclasses import field

from agentgate.capture.session import RecordingSink, TraceSink
from agentgate.checks.context import CheckContext
from agentgate.config.project import Project
from agentgate.record import keyword_record, record
from agentgate.records.run import BasePolicy, CaseSelection, SourceRevision
from agentgate.redact import Redactor
from agentgate.store.journal import Journal


@record
class BaseSource:
    """How to reach the version before the change: a commit to check out, or a running copy."""

    commit: str = ""
    url: str = ""
    setup: str = ""
    """Run at the top of the base's checkout, in a virtualenv of its own."""
    git_settings: Mapping[str, str] = field(default_factory=dict, repr=False)
    unusable_because: str = ""
    """Set when the caller already knows that the base cannot be run apart from the head."""


@keyword_record
class RunRequest:
    """What to run, and where. What to do with the trials is the `EvaluationPlan`."""

    project: Project
    environment: Mapping[str, str] = field(repr=False)
    """The only variables that the agent's processes get."""
    redactor: Redactor
    source: SourceRevision
    selection: CaseSelection = field(default_factory=CaseSelection)
    concurrency: int | None = None
    fixed_runs: int | None = None
    base: BaseSource | None = None
    adds_gate: bool = False
    """The base commit has no config, so this is the change that adds the gate."""
    base_policy: BasePolicy | None = None
    journal: Journal | None = None
    in_container: bool = False
    on_reply: Callable[[CheckContext], None] | None = None
    """Receives every answered trial, whole and not redacted."""
    recording_sink: RecordingSink | None = None
    trace_sink: TraceSink | None = None
    """Receives the observed calls of every turn, not redacted."""
    on_progress: Callable[[int, int], None] = lambda finished, requested: None
