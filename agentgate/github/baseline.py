"""Finds the artifact that holds a trustworthy baseline for a base commit.

Any pull request, a fork's included, can store an artifact under any name. One counts only if a push,
schedule or manual run of the expected workflow made it, in this repository, on the base or default branch,
at the base commit or an ancestor of it.

GitHub documents no order for its lists, so nothing here relies on one. The search says that there is no
baseline only after it has read the whole list of artifacts of that name.
"""

import math
from collections.abc import Iterable, Iterator
from itertools import islice
from urllib.parse import quote

from agentgate.github.api import PAGE_SIZE, GitHubApi, RequestPurpose
from agentgate.github.download import MAX_ARTIFACT_BYTES, read_member
from agentgate.github.errors import RequestRefused, SearchExhausted
from agentgate.github.payloads import (
    Artifact,
    ArtifactList,
    CommitComparison,
    GitCommit,
    WorkflowRun,
    WorkflowRunList,
)
from agentgate.logs import get_logger
from agentgate.record import keyword_record, record

logger = get_logger(__name__)

TRUSTED_EVENTS = frozenset({"push", "schedule", "workflow_dispatch"})
_MAX_PROBED_COMMITS = 30
_MAX_RUNS_PER_COMMIT = 3
_MAX_LIST_PAGES = 60
_MAX_HISTORY_PAGES = 3
_MAX_LOOKUPS = 40
_FIND_ARTIFACT = RequestPurpose("look for the baseline artifact", "actions: read")
_READ_HISTORY = RequestPurpose("read the history of the base commit", "contents: read")


@keyword_record
class BaselineQuery:
    """What to look for, and where it must have come from."""

    name: str
    """The artifact's name."""
    member: str
    """The file to read from it."""
    base_commit: str
    base_branch: str
    default_branch: str
    repository_id: int
    workflow_path: str
    max_bytes: int = MAX_ARTIFACT_BYTES


@record
class BaselineArtifact:
    """A baseline's content, and the commit and workflow run that made it."""

    data: bytes
    commit: str
    run_id: int
    commits_behind: int
    """How far `commit` is behind the base commit."""


@record
class BaselineNotFound:
    """There is no baseline. The fields hold likely reasons."""

    expired: bool = False
    other_workflow: str | None = None
    """Another workflow whose baseline would have counted. Ours may have been renamed."""


@record
class _CandidateArtifact:
    """An artifact from the right repository and branch, whose run and ancestry are not yet verified."""

    artifact: Artifact
    commit: str
    run_id: int


def parse_workflow_path(workflow_ref: str) -> str:
    """Return `.github/workflows/x.yml`, given that path or `owner/repo/<path>@<ref>`."""
    path = workflow_ref.partition("@")[0]
    if path.startswith(".github/workflows/"):
        return path
    return path.split("/", 2)[-1]


def find_baseline_artifact(api: GitHubApi, query: BaselineQuery) -> BaselineArtifact | BaselineNotFound:
    """Return the baseline of the base commit, or else that of its nearest ancestor that has one.

    Raises `GitHubError` when it cannot tell whether there is one.
    """
    return _BaselineSearch(api, query).run()


class _BaselineSearch:
    """The state of one search: the candidates so far, the history read so far, and the requests spent."""

    def __init__(self, api: GitHubApi, query: BaselineQuery) -> None:
        self._api = api
        self._query = query
        self._trusted_branches = {
            branch.removeprefix("refs/heads/") for branch in (query.base_branch, query.default_branch)
        }
        self._workflow_path = parse_workflow_path(query.workflow_path)
        self._listed_ids: set[int] = set()
        self._candidates: dict[int, _CandidateArtifact] = {}
        self._runs: dict[int, WorkflowRun] = {}
        self._history = [query.base_commit]
        self._history_pages = 0
        self._has_more_history = True
        self._lookups = 0
        self._saw_expired = False
        self._other_workflow: str | None = None

    def run(self) -> BaselineArtifact | BaselineNotFound:
        total, has_more = self._read_artifact_page(1)
        page_count = math.ceil(total / PAGE_SIZE)
        # Asking commit by commit is worth it only for as long as it is cheaper than reading the list.
        if has_more and (found := self._probe_ancestors(min(page_count - 1, _MAX_PROBED_COMMITS))):
            return found
        page = 1
        while has_more:
            page += 1
            if max(page, page_count) > _MAX_LIST_PAGES:
                raise self._build_exhausted_error(f"there are {total:,} artifacts of that name")
            total, has_more = self._read_artifact_page(page)
        if found := self._search_recent_ancestors() or self._search_distant_ancestors():
            return found
        if len(self._listed_ids) < total:
            raise self._build_exhausted_error("the list of artifacts changed while it was being read")
        return BaselineNotFound(self._saw_expired, self._other_workflow)

    def _read_artifact_page(self, page: int) -> tuple[int, bool]:
        """Add one page's candidates. Return the length of the whole list, and whether a page follows."""
        listed, has_more = self._api.get_page(
            "/actions/artifacts", ArtifactList, _FIND_ARTIFACT, page, name=self._query.name
        )
        self._listed_ids.update(artifact.id for artifact in listed.artifacts)
        self._add_candidates(listed.artifacts)
        return listed.total_count, has_more

    def _add_candidates(self, artifacts: Iterable[Artifact]) -> None:
        for artifact in artifacts:
            run = artifact.workflow_run
            if artifact.name != self._query.name or not (run and run.id and run.head_sha):
                continue
            is_from_this_repository = run.repository_id == run.head_repository_id == self._query.repository_id
            if not is_from_this_repository or run.head_branch not in self._trusted_branches:
                continue
            if artifact.expired:
                self._saw_expired = True
            else:
                self._candidates[artifact.id] = _CandidateArtifact(artifact, run.head_sha, run.id)

    def _iterate_ancestors(self) -> Iterator[str]:
        """Yield the base commit and its recent ancestors, latest first, fetching pages as they are needed."""
        position = 0
        while position < len(self._history) or self._extend_history():
            yield self._history[position]
            position += 1

    def _extend_history(self) -> bool:
        """Read the next page of the base commit's history. Return whether it added any commit."""
        known = set(self._history)
        if self._has_more_history and self._history_pages < _MAX_HISTORY_PAGES:
            self._history_pages += 1
            commits, self._has_more_history = self._api.get_page(
                "/commits", list[GitCommit], _READ_HISTORY, self._history_pages, sha=self._query.base_commit
            )
            self._history += [commit.sha for commit in commits if commit.sha not in known]
        return len(self._history) > len(known)

    def _probe_ancestors(self, max_commits: int) -> BaselineArtifact | None:
        """Look at the runs of the nearest commits one by one, without reading the list of all artifacts."""
        for commit in islice(self._iterate_ancestors(), max_commits):
            saw_every_run = self._add_candidates_from_runs(commit)
            if found := self._read_baseline_at(commit):
                return found
            if not saw_every_run:
                break  # This commit may still have a baseline, so an older one must not be taken.
        return None

    def _add_candidates_from_runs(self, commit: str) -> bool:
        """Add the artifacts of a commit's newest trusted runs. Return whether those were all its runs."""
        workflow_file = quote(self._workflow_path.rpartition("/")[2], safe="")
        runs_path = f"/actions/workflows/{workflow_file}/runs"
        try:
            listed, has_more = self._api.get_page(
                runs_path, WorkflowRunList, _FIND_ARTIFACT, 1, head_sha=commit
            )
        except RequestRefused as error:
            if error.status == 404:
                return False
            raise
        self._runs.update((run.id, run) for run in listed.workflow_runs)
        trusted_ids = [run.id for run in listed.workflow_runs if run.event in TRUSTED_EVENTS]
        for run_id in sorted(trusted_ids, reverse=True)[:_MAX_RUNS_PER_COMMIT]:
            path = f"/actions/runs/{run_id}/artifacts"
            uploaded = self._api.get(path, ArtifactList, _FIND_ARTIFACT, name=self._query.name)
            self._add_candidates(uploaded.artifacts)
        return not has_more and len(trusted_ids) <= _MAX_RUNS_PER_COMMIT

    def _search_recent_ancestors(self) -> BaselineArtifact | None:
        if not self._candidates:
            return None
        for commit in self._iterate_ancestors():
            found = self._read_baseline_at(commit)
            if found or not self._candidates:
                return found
        return None

    def _search_distant_ancestors(self) -> BaselineArtifact | None:
        """Search beyond the history that was read, taking the latest upload to be the nearest commit."""
        while self._has_more_history and self._candidates:
            commit = _sort_newest_first(self._candidates.values())[0].commit
            comparison = self._compare_with_base(commit)
            if comparison.status in ("behind", "identical"):
                if found := self._read_baseline_at(commit, comparison.behind_by):
                    return found
                continue
            # The comparison lists commits that the base lacks, which rules out many candidates at once.
            not_ancestors = {commit, *(listed.sha for listed in comparison.commits)}
            self._candidates = {
                artifact_id: candidate
                for artifact_id, candidate in self._candidates.items()
                if candidate.commit not in not_ancestors
            }
        return None

    def _read_baseline_at(self, commit: str, commits_behind: int | None = None) -> BaselineArtifact | None:
        """Return the newest trusted artifact made at `commit`, which must be the base or an ancestor."""
        at_commit = [candidate for candidate in self._candidates.values() if candidate.commit == commit]
        for candidate in _sort_newest_first(at_commit):
            del self._candidates[candidate.artifact.id]
            if not self._is_from_trusted_run(candidate):
                logger.debug("Skipped artifact %d, which no trusted run made", candidate.artifact.id)
                continue
            data = read_member(self._api, candidate.artifact, self._query.member, self._query.max_bytes)
            if data is None:
                self._saw_expired = True
                continue
            if commits_behind is None:
                commits_behind = self._count_commits_behind(commit)
            logger.debug("Found the baseline at %s, %d commits behind the base", commit[:7], commits_behind)
            return BaselineArtifact(data, commit, candidate.run_id, commits_behind)
        return None

    def _is_from_trusted_run(self, candidate: _CandidateArtifact) -> bool:
        run = self._runs.get(candidate.run_id)
        if run is None:
            self._count_lookup()
            run = self._api.get(f"/actions/runs/{candidate.run_id}", WorkflowRun, _FIND_ARTIFACT)
            self._runs[run.id] = run
        if run.event not in TRUSTED_EVENTS or run.head_sha != candidate.commit:
            return False
        path = run.path.partition("@")[0]
        if path != self._workflow_path:
            self._other_workflow = self._other_workflow or path
            return False
        return True

    def _count_commits_behind(self, commit: str) -> int:
        if commit == self._query.base_commit:
            return 0
        return self._compare_with_base(commit).behind_by

    def _compare_with_base(self, commit: str) -> CommitComparison:
        self._count_lookup()
        path = f"/compare/{self._query.base_commit}...{commit}"
        try:
            return self._api.get(path, CommitComparison, _READ_HISTORY)
        except RequestRefused as error:
            # The base commit's history was just read, so a 404 means that the two have none in common.
            if error.status == 404 and commit not in self._history:
                return CommitComparison(status="diverged", behind_by=0, commits=[])
            raise

    def _count_lookup(self) -> None:
        """Count a request about one candidate, and give up when there have been too many."""
        self._lookups += 1
        if self._lookups > _MAX_LOOKUPS:
            reason = "too many artifacts of that name could not be trusted"
            if self._other_workflow:
                reason += f" (some are from {self._other_workflow})"
            raise self._build_exhausted_error(reason)

    def _build_exhausted_error(self, reason: str) -> SearchExhausted:
        return SearchExhausted(
            f"Stopped looking for {self._query.name} at {self._query.base_commit[:7]}: {reason}.",
            hint="Run the workflow on the base branch to store a new baseline, then update the pull request.",
        )


def _sort_newest_first(candidates: Iterable[_CandidateArtifact]) -> list[_CandidateArtifact]:
    return sorted(candidates, key=lambda candidate: candidate.artifact.upload_order, reverse=True)
