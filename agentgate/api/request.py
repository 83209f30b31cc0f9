"""What a front end asks of the pipeline."""

from collections.abc import Callable, Mapping
from dataclasses import field

from agentgate.checks.base import Exchange
from agentgate.frozen import frozen, frozen_by_keyword
from agentgate.model.case import Project
from agentgate.model.run import Run, Selection, Shard, Source, Terms
from agentgate.proxy.studio import Listener, Recorder
from agentgate.redact import Redactor
from agentgate.store.journal import Journal


@frozen
class BaseSource:
    """How to reach the version before the change: a commit to check out, or a running copy."""

    commit: str = ""
    url: str = ""
    setup: str = ""
    """Run at the top of the base's checkout, in a virtualenv of its own."""
    git_settings: Mapping[str, str] = field(default_factory=dict, repr=False)
    problem: str = ""
    """Why the front end already knows that the base cannot be isolated."""


@frozen_by_keyword
class RunRequest:
    project: Project
    environment: Mapping[str, str] = field(repr=False)
    """All that the agent's processes get."""
    mask: Redactor
    source: Source
    selection: Selection = field(default_factory=Selection)
    concurrency: int | None = None
    fixed_runs: int | None = None
    base: BaseSource | None = None
    first_config: bool = False
    terms: Terms | None = None
    shard: Shard | None = None
    earlier: Run | None = None
    """A stored run to go on from."""
    journal: Journal | None = None
    in_container: bool = False
    watch: Callable[[Exchange], None] | None = None
    """Sees every answered trial, whole and unmasked."""
    recorder: Recorder | None = None
    listener: Listener | None = None
    """Sees the calls of every turn that went through the proxy, unmasked."""
    progress: Callable[[int, int], None] = lambda done, asked: None
