"""`history import` and `history fetch`."""

import re
from dataclasses import replace
from pathlib import Path

from agentgate.api.local_store import history_record, summarize_run
from agentgate.api.run_names import locate_history
from agentgate.api.stored_runs import StoredRun, require_baseline
from agentgate.canonical import sha256
from agentgate.cli.console import Console, open_console
from agentgate.cli.history.runs import announce
from agentgate.errors import AgentgateError, Place, UsageError
from agentgate.runner.git import run_git
from agentgate.store.artifacts import BASELINE_MEMBER, RUN_MEMBER, RunArtifact, read_run_artifact
from agentgate.store.atomic_file import CompressedFile
from agentgate.store.history import History, check_tag
from agentgate.store.history_entries import NewHistoryEntry
from agentgate.store.runs import decode_run, encode_run, require_usable_baseline
from agentgate.store.state import StateFolder

_REPOSITORY = re.compile(r"[\w-]+/(?!\.\.?$)[\w.-]+", re.ASCII)
_REMOTE = re.compile(r"(?:\w+://)?(?:[^/]*@)?([^/:]+)(?::\d+)?[/:]([^/]+/[^/]+?)(?:\.git)?/?")
_GITHUB = "https://api.github.com"


def import_file(*, file: Path, tag: str | None, force: bool, config: Path | None, as_json: bool) -> None:
    with open_console(as_json=as_json) as shell:
        _take(shell, locate_history(config), read_run_artifact(file), str(file), tag, force)


def fetch(
    *,
    pull_request: int,
    repo: str | None,
    workflow: str,
    name: str,
    tag: str | None,
    force: bool,
    config: Path | None,
    as_json: bool,
) -> None:
    with open_console(as_json=as_json) as shell:
        history = locate_history(config)
        repository, api_url = _whereabouts(shell, repo, history.path.parent.parent)
        token = (shell.environment.get("GH_TOKEN") or shell.environment.get("GITHUB_TOKEN") or "").strip()
        if not token:
            hint = "GitHub serves artifacts only with a token. With its CLI: GH_TOKEN=$(gh auth token)"
            raise UsageError("`GH_TOKEN` is not set", hint=hint)
        from agentgate.github.api import GitHubApi
        from agentgate.github.runs import fetch_run_artifact

        with GitHubApi(repository, token, api_url=api_url) as api:
            found = fetch_run_artifact(
                api, pull_request, Path(workflow).name, name, (RUN_MEMBER, BASELINE_MEMBER)
            )
        delivery, origin = RunArtifact(*found.members), f"pull request {pull_request}"
        if found.is_fork:
            # As in the action: a fork's job wrote it, so it approves nothing and its notes are not ours.
            run = replace(decode_run(delivery.run, origin), waivers=(), notes=(), from_fork=True)
            delivery = replace(delivery, run=encode_run(run))
        _take(shell, history, delivery, origin, tag, force)


def _take(
    shell: Console, history: History, delivery: RunArtifact, origin: str, tag: str | None, force: bool
) -> None:
    stored = _opened(delivery.run, origin, history)
    if tag is not None:
        check_tag(tag)
        require_usable_baseline(stored.run, origin)
    against = require_baseline(_opened(delivery.baseline, origin, history)) if delivery.baseline else None
    body = CompressedFile.compress([delivery.run])
    try:
        if delivery.baseline is None:
            record = NewHistoryEntry(summarize_run(stored.run, origin), body)
        else:
            record = history_record(stored.decide_as_change(against), body, against, origin)
    except (LookupError, TypeError, ValueError, ArithmeticError, AssertionError):
        raise UsageError(
            "it has the shape of a run, and values that no run has", place=Place(origin)
        ) from None
    StateFolder(history.path.parent).prepare()
    if (entry := history.find_by_id(history.save(record))) is None:
        raise AgentgateError("the run was pruned as soon as it was imported")
    if tag is not None:
        history.tag(tag, entry, force=force)
    announce(shell, history, entry.id, f"Imported {entry.id}" + (f" as `{tag}`" if tag else ""))


def _opened(data: bytes, origin: str, history: History) -> StoredRun:
    return StoredRun(decode_run(data, origin), origin, sha256(data), history, None)


def _whereabouts(shell: Console, repo: str | None, folder: Path) -> tuple[str, str]:
    """The repository and its API. Only the user says which server gets the token, never a remote."""
    api_url = shell.environment.get("GITHUB_API_URL", "")
    repo = repo or shell.environment.get("GITHUB_REPOSITORY")
    if not repo:
        remote = _REMOTE.fullmatch(run_git(folder, shell.environment, "remote", "get-url", "origin") or "")
        if remote is None:
            raise UsageError("git's remote `origin` names no repository", hint="Give `--repo OWNER/NAME`.")
        if remote[1].lower() != "github.com" and not api_url:
            hint = "Set `GITHUB_API_URL` for Enterprise Server, or give `--repo OWNER/NAME` for github.com."
            raise UsageError(f"git's remote `origin` is on `{remote[1]}`", hint=hint)
        repo = remote[2]
    if not _REPOSITORY.fullmatch(repo):
        raise UsageError(f"`{repo}` is not a repository", hint="Write it as OWNER/NAME.")
    return repo, api_url or _GITHUB
