"""Adds a run that was made elsewhere to the local history, from a file or from a pull request's artifact."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from agentgate.api.local_store import history_record, summarize_run
from agentgate.api.stored_runs import StoredRun, require_baseline
from agentgate.errors import AgentgateError, Place, UsageError
from agentgate.logs import get_logger
from agentgate.runner.git import run_git
from agentgate.store.artifacts import BASELINE_MEMBER, RUN_MEMBER, RunArtifact, load_member
from agentgate.store.history import History, check_tag
from agentgate.store.history_entries import NewHistoryEntry
from agentgate.store.runs import encode_run, require_usable_baseline
from agentgate.store.state import StateFolder

logger = get_logger(__name__)

_REPOSITORY_NAME = re.compile(r"[\w-]+/(?!\.\.?$)[\w.-]+", re.ASCII)
_REMOTE_URL = re.compile(
    r"(?:\w+://)?(?:[^/]*@)?(?P<host>[^/:]+)(?::\d+)?[/:](?P<repository>[^/]+/[^/]+?)(?:\.git)?/?"
)
_DEFAULT_API_URL = "https://api.github.com"


def import_run(history: History, artifact: RunArtifact, origin: str, *, tag: str | None, force: bool) -> str:
    """Store the artifact's run, evaluated against its baseline if it has one, and return the run's id.

    `origin` says where it came from, in messages and in the history.
    """
    stored = _decode(artifact.run, origin, history)
    if tag is not None:
        check_tag(tag)
        require_usable_baseline(stored.run, origin)
    baseline = None
    if artifact.baseline:
        baseline = require_baseline(_decode(artifact.baseline, origin, history))
    body = stored.pack()
    try:
        if artifact.baseline is None:
            new_entry = NewHistoryEntry(summarize_run(stored.run, origin), body)
        else:
            new_entry = history_record(stored.decide_as_change(baseline), body, baseline, origin)
    except (LookupError, TypeError, ValueError, ArithmeticError, AssertionError):
        # Anyone may have written the file, so an error here shows bad input and not a bug.
        message = "it has the shape of a run, and values that no run has"
        raise UsageError(message, place=Place(origin)) from None
    StateFolder(history.path.parent).prepare()
    entry = history.find_by_id(history.save(new_entry))
    if entry is None:
        raise AgentgateError("the run was pruned as soon as it was imported")
    if tag is not None:
        history.tag(tag, entry, force=force)
    return entry.id


def import_pull_request_run(
    history: History,
    pull_request: int,
    *,
    repository: str | None,
    workflow: str,
    gate_name: str,
    environment: Mapping[str, str],
    tag: str | None,
    force: bool,
) -> str:
    """Download the run that the action uploaded for a pull request, store it, and return its id."""
    repository = _choose_repository(repository, history.path.parent.parent, environment)
    # Only the user says which server gets the token. It is never taken from a git remote.
    api_url = environment.get("GITHUB_API_URL") or _DEFAULT_API_URL
    token = (environment.get("GH_TOKEN") or environment.get("GITHUB_TOKEN") or "").strip()
    if not token:
        hint = "GitHub serves artifacts only with a token. With its CLI: GH_TOKEN=$(gh auth token)"
        raise UsageError("`GH_TOKEN` is not set", hint=hint)
    from agentgate.github.api import GitHubApi
    from agentgate.github.runs import fetch_run_artifact

    logger.debug("Fetching the run of pull request %d from %s", pull_request, repository)
    with GitHubApi(repository, token, api_url=api_url, environment=environment) as api:
        members = (RUN_MEMBER, BASELINE_MEMBER)
        fetched = fetch_run_artifact(api, pull_request, Path(workflow).name, gate_name, members)
    artifact = RunArtifact(*fetched.members)
    origin = f"pull request {pull_request}"
    if fetched.is_fork:
        # A fork's job wrote the run, so its approvals and notes are not trusted. The action does the same.
        run = replace(_decode(artifact.run, origin, history).run, waivers=(), notes=(), from_fork=True)
        artifact = replace(artifact, run=encode_run(run))
    return import_run(history, artifact, origin, tag=tag, force=force)


def _decode(data: bytes | Path, origin: str, history: History) -> StoredRun:
    file = load_member(data, origin, is_trusted=False)
    return StoredRun(file.run, origin, file.digest, history, None)


def _choose_repository(named: str | None, folder: Path, environment: Mapping[str, str]) -> str:
    repository = named or environment.get("GITHUB_REPOSITORY") or _read_origin_repository(folder, environment)
    if not _REPOSITORY_NAME.fullmatch(repository):
        raise UsageError(f"`{repository}` is not a repository", hint="Write it as OWNER/NAME.")
    return repository


def _read_origin_repository(folder: Path, environment: Mapping[str, str]) -> str:
    remote = _REMOTE_URL.fullmatch(run_git(folder, environment, "remote", "get-url", "origin") or "")
    if remote is None:
        raise UsageError("git's remote `origin` names no repository", hint="Give `--repo OWNER/NAME`.")
    if remote["host"].lower() != "github.com" and not environment.get("GITHUB_API_URL"):
        hint = "Set `GITHUB_API_URL` for Enterprise Server, or give `--repo OWNER/NAME` for github.com."
        raise UsageError(f"git's remote `origin` is on `{remote['host']}`", hint=hint)
    return remote["repository"]
