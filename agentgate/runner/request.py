"""The input of one evaluation: a loaded project, the environment that it runs in, and callbacks."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import field
from pathlib import Path
from typing import TYPE_CHECKING

from agentgate.checks.context import CheckContext
from agentgate.config.project import Project
from agentgate.record import keyword_record, record
from agentgate.records.case import CaseKey
from agentgate.records.run import BasePolicy, CaseSelection, Run, SourceRevision
from agentgate.redact import Redactor
from agentgate.store.journal import Journal

if TYPE_CHECKING:
    from agentgate.capture.session import RecordingSink, TraceSink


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


@record
class ChangedFiles:
    """How the files on disk differ from an earlier commit. Paths are from the top of the repository."""

    repository: Path
    edited: Collection[str]
    added: Collection[str]
    old_checks: Collection[str]
    """The digests of the checks and the assertions that the earlier commit has."""


@keyword_record
class RunRequest:
    """What to run, and where. What to do with the trials is the `EvaluationPlan`."""

    project: Project
    environment: Mapping[str, str] = field(repr=False)
    """The only variables that the agent's processes get."""
    withheld_variables: frozenset[str] = frozenset()
    """Those of `environment` that only agentgate itself uses."""
    dotenv_variables: frozenset[str] = frozenset()
    """Those of `environment` that come from the project's `.env`."""
    redactor: Redactor
    source: SourceRevision
    selection: CaseSelection = field(default_factory=CaseSelection)
    concurrency: int | None = None
    fixed_runs: int | None = None
    base: BaseSource | None = None
    adds_gate: bool = False
    """The base commit has no config, so this is the change that adds the gate."""
    base_policy: BasePolicy | None = None
    changed_files: ChangedFiles | None = None
    """Known if the base commit's config has been read."""
    stored_baseline: Run | None = field(default=None, repr=False)
    """The baseline whose digests the checks keep, for as long as they are unchanged."""
    taped_keys: frozenset[str] = frozenset()
    """The key variables of the tapes that may be played. The agent starts even if they are not set."""
    own_files: tuple[Path, ...] = ()
    """The runs and reports that the command reads or writes, which are no inputs of the agent."""
    journal: Journal | None = None
    latencies: Mapping[CaseKey, float] = field(default_factory=dict, repr=False)
    """The cases' milliseconds in the last run. Those of a baseline take their place."""
    in_container: bool = False
    on_reply: Callable[[CheckContext], None] | None = None
    """Receives every answered trial, whole and not redacted."""
    recording_sink: "RecordingSink | None" = None
    trace_sink: "TraceSink | None" = None
    """Receives the observed calls of every turn, not redacted."""
    on_progress: Callable[[int, int], None] = lambda finished, requested: None
