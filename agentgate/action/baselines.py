"""Finds the stored baseline for a job: in an artifact of an earlier run, or in the input `baseline-file`."""

from collections.abc import Mapping
from pathlib import Path

from agentgate.action.artifacts import BASELINE_ARTIFACT
from agentgate.action.job import JobContext
from agentgate.action.target import JobMode, JobTarget
from agentgate.errors import UsageError
from agentgate.github.baseline import (
    BaselineArtifact,
    BaselineNotFound,
    BaselineQuery,
    find_baseline_artifact,
)
from agentgate.github.errors import BadArtifact
from agentgate.logs import get_logger
from agentgate.phrase import Phrase, pluralize, say
from agentgate.record import record
from agentgate.records.run import Run
from agentgate.runner.git import run_git
from agentgate.store.artifacts import RUN_MEMBER, load_member
from agentgate.store.runs import read_run, require_usable_baseline

logger = get_logger(__name__)


@record
class BaselineLookup:
    """The result of looking for a stored baseline."""

    run: Run | None
    commit: str = ""
    """The commit that the baseline was measured on."""
    note: Phrase | None = None
    """What the report should say about it, such as that it is missing or out of date."""
    ever_stored: bool = True
    """False only if nothing suggests that a baseline has ever been stored."""


def find_stored_baseline(
    context: JobContext, target: JobTarget, commit: str, environment: Mapping[str, str]
) -> BaselineLookup:
    """Find the baseline of `commit`, or of its nearest ancestor that has one.

    Raises `BadArtifact` or `UsageError` for a baseline that is there but cannot be used.
    """
    if context.inputs.baseline_file:
        return _read_baseline_file(Path(context.inputs.baseline_file), environment)
    found = find_baseline_artifact(context.github, _build_query(context, target, commit))
    if isinstance(found, BaselineNotFound):
        logger.debug("No baseline is stored for %s", commit)
        ever_stored = bool(found.expired or found.other_workflow)
        return BaselineLookup(None, note=_explain_missing(found, target), ever_stored=ever_stored)
    logger.debug("Using the baseline of %s for %s", found.commit, commit)
    note = None
    if found.commits_behind and target.mode is not JobMode.OTHER_BRANCH:
        note = say(
            f"The baseline is {pluralize(found.commits_behind, 'commit')} behind the base of this change"
        )
    return BaselineLookup(_decode_baseline(found, target), found.commit, note)


def _build_query(context: JobContext, target: JobTarget, commit: str) -> BaselineQuery:
    workflow_path = context.job.workflow_ref
    if context.inputs.baseline_workflow:
        workflow_path = f".github/workflows/{Path(context.inputs.baseline_workflow).name}"
    return BaselineQuery(
        name=context.job.artifact_name(BASELINE_ARTIFACT),
        member=RUN_MEMBER,
        base_commit=commit,
        base_branch=target.base_branch,
        default_branch=target.default_branch,
        repository_id=context.job.repository_id,
        workflow_path=workflow_path,
    )


def _read_baseline_file(path: Path, environment: Mapping[str, str]) -> BaselineLookup:
    # If the path is a link, neither the link nor its target may be in git.
    if any(run_git(file.parent, environment, "ls-files", "--", file.name) for file in (path, path.resolve())):
        raise UsageError(
            f"the baseline `{path}` is in git, where a pull request could rewrite it",
            hint="Keep it outside the repository, and copy it in with an earlier step.",
        )
    if not path.exists():
        return BaselineLookup(None, note=say("There is no baseline at {}", str(path)), ever_stored=False)
    logger.debug("Using the baseline in %s", path)
    run = require_usable_baseline(read_run(path), str(path))
    return BaselineLookup(run, run.source.commit)


def _decode_baseline(artifact: BaselineArtifact, target: JobTarget) -> Run:
    try:
        return require_usable_baseline(
            load_member(artifact.data, RUN_MEMBER, is_trusted=True).run, RUN_MEMBER
        )
    except UsageError as error:
        message = f"The baseline of {artifact.commit[:7]} is unusable: {error.message}."
        hint = (
            "Upgrade agentgate if a newer version stored it."
            f" Otherwise run the workflow on `{target.base_branch}` to store a new one."
        )
        raise BadArtifact(message, hint=hint) from None


def _explain_missing(not_found: BaselineNotFound, target: JobTarget) -> Phrase:
    if not_found.other_workflow:
        template = "The only stored baseline is from {}; set the input {} if that workflow is trusted"
        return say(template, not_found.other_workflow, "baseline-workflow")
    situation = "The stored baseline has expired" if not_found.expired else "No baseline is stored yet"
    return say(f"{situation}; the next run on {{}} stores one", target.base_branch)
