"""What a front end asks of the pipeline."""

from collections.abc import Callable, Mapping
from dataclasses import field

from agentgate.capture.session import RecordingSink, TraceSink
from agentgate.checks.base import CheckContext
from agentgate.config.project import Project
from agentgate.record import keyword_record, record
from agentgate.records.run import BasePolicy, CaseSelection, Run, Shard, SourceRevision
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
    """Why the front end already knows that the base cannot be isolated."""


@keyword_record
class RunRequest:
    project: Project
    environment: Mapping[str, str] = field(repr=False)
    """All that the agent's processes get."""
    redactor: Redactor
    source: SourceRevision
    selection: CaseSelection = field(default_factory=CaseSelection)
    concurrency: int | None = None
    fixed_runs: int | None = None
    base: BaseSource | None = None
    adds_gate: bool = False
    base_policy: BasePolicy | None = None
    shard: Shard | None = None
    earlier: Run | None = None
    """A stored run to go on from."""
    journal: Journal | None = None
    in_container: bool = False
    on_reply: Callable[[CheckContext], None] | None = None
    """Sees every answered trial, whole and unmasked."""
    recorder: RecordingSink | None = None
    listener: TraceSink | None = None
    """Sees the calls of every turn that went through the proxy, unmasked."""
    on_progress: Callable[[int, int], None] = lambda done, asked: None
