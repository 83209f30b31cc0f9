"""Finding the baseline artifact that a commit can trust.

Any pull request, a fork's included, can store an artifact under any name. One counts only if a
push, schedule or manual run of the expected workflow made it, in this repository, on the base or
default branch, at the anchor commit or an ancestor of it.

GitHub documents no order for its lists, so nothing here relies on one. "There is none" is said only
after the whole list of that name has been read.
"""

import math
from collections.abc import Iterable, Iterator
from itertools import islice
from urllib.parse import quote

from agentgate.github import payloads
from agentgate.github.api import PAGE_SIZE, GitHubApi, RequestPurpose
from agentgate.github.download import MAX_ARTIFACT_BYTES, read_member
from agentgate.github.errors import RequestRefused, SearchExhausted
from agentgate.record import keyword_record, record

TRUSTED_EVENTS = frozenset({"push", "schedule", "workflow_dispatch"})
_MAX_PROBED_COMMITS = 30
_MAX_RUNS_PER_COMMIT = 3
_MAX_LIST_PAGES = 60
_MAX_HISTORY_PAGES = 3
_MAX_LOOKUPS = 40
_ARTIFACTS = RequestPurpose("look for the baseline artifact", "actions: read")
_HISTORY = RequestPurpose("read the history of the base commit", "contents: read")


@keyword_record
class BaselineQuery:
    name: str
    member: str
    anchor: str
    base_branch: str
    default_branch: str
    repository_id: int
    workflow_path: str
    max_bytes: int = MAX_ARTIFACT_BYTES


@record
class BaselineArtifact:
    data: bytes
    commit: str
    run_id: int
    commits_behind: int


@record
class BaselineNotFound:
    """`other_workflow` is one whose baseline would have counted: ours may have been renamed."""

    expired: bool = False
    other_workflow: str | None = None


@record
class _Candidate:
    artifact: payloads.Artifact
    commit: str
    run_id: int


def parse_workflow_path(workflow_ref: str) -> str:
    """`.github/workflows/x.yml`, from that path or from `owner/repo/<path>@<ref>`."""
    path = workflow_ref.partition("@")[0]
    return path if path.startswith(".github/workflows/") else path.split("/", 2)[-1]


def find_baseline_artifact(api: GitHubApi, query: BaselineQuery) -> BaselineArtifact | BaselineNotFound:
    """The baseline of the anchor, else of its nearest ancestor. Raises when it cannot tell."""
    return _Search(api, query).run()


class _Search:
    def __init__(self, api: GitHubApi, query: BaselineQuery) -> None:
        self._api = api
        self._query = query
        self._branches = {b.removeprefix("refs/heads/") for b in (query.base_branch, query.default_branch)}
        self._listed: set[int] = set()
        self._candidates: dict[int, _Candidate] = {}
        self._runs: dict[int, payloads.WorkflowRun] = {}
        self._history = [query.anchor]
        self._history_pages = 0
        self._more_history = True
        self._lookups = 0
        self._expired = False
        self._other_workflow: str | None = None

    def run(self) -> BaselineArtifact | BaselineNotFound:
        total, more = self._list(1)
        pages = math.ceil(total / PAGE_SIZE)
        # Asking commit by commit is worth it only for as long as it is cheaper than reading the list.
        if more and (found := self._probe(min(pages - 1, _MAX_PROBED_COMMITS))):
            return found
        page = 1
        while more:
            page += 1
            if max(page, pages) > _MAX_LIST_PAGES:
                raise self._gave_up(f"there are {total:,} artifacts of that name")
            total, more = self._list(page)
        if found := self._among_recent_ancestors() or self._among_distant_ancestors():
            return found
        if len(self._listed) < total:
            raise self._gave_up("the list of artifacts changed while it was being read")
        return BaselineNotFound(self._expired, self._other_workflow)

    def _list(self, page: int) -> tuple[int, bool]:
        name = self._query.name
        reply, more = self._api.get_page(
            "/actions/artifacts", payloads.ArtifactList, _ARTIFACTS, page, name=name
        )
        self._listed.update(artifact.id for artifact in reply.artifacts)
        self._consider(reply.artifacts)
        return reply.total_count, more

    def _consider(self, artifacts: Iterable[payloads.Artifact]) -> None:
        for artifact in artifacts:
            run = artifact.workflow_run
            if artifact.name != self._query.name or not (run and run.id and run.head_sha):
                continue
            ours = run.repository_id == run.head_repository_id == self._query.repository_id
            if not ours or run.head_branch not in self._branches:
                continue
            if artifact.expired:
                self._expired = True
            else:
                self._candidates[artifact.id] = _Candidate(artifact, run.head_sha, run.id)

    def _ancestors(self) -> Iterator[str]:
        """The anchor, then its recent ancestors, latest first. Pages are fetched as they are needed."""
        position = 0
        while position < len(self._history) or self._extend_history():
            yield self._history[position]
            position += 1

    def _extend_history(self) -> bool:
        known = set(self._history)
        if self._more_history and self._history_pages < _MAX_HISTORY_PAGES:
            self._history_pages += 1
            commits, self._more_history = self._api.get_page(
                "/commits", list[payloads.GitCommit], _HISTORY, self._history_pages, sha=self._query.anchor
            )
            self._history += [commit.sha for commit in commits if commit.sha not in known]
        return len(self._history) > len(known)

    def _probe(self, commits: int) -> BaselineArtifact | None:
        for commit in islice(self._ancestors(), commits):
            saw_every_run = self._consider_runs_at(commit)
            if found := self._at(commit):
                return found
            if not saw_every_run:
                break
        return None

    def _consider_runs_at(self, commit: str) -> bool:
        file = quote(parse_workflow_path(self._query.workflow_path).rpartition("/")[2], safe="")
        try:
            reply, more = self._api.get_page(
                f"/actions/workflows/{file}/runs", payloads.WorkflowRunList, _ARTIFACTS, 1, head_sha=commit
            )
        except RequestRefused as error:
            if error.status == 404:
                return False
            raise
        self._runs.update((run.id, run) for run in reply.workflow_runs)
        ids = sorted((run.id for run in reply.workflow_runs if run.event in TRUSTED_EVENTS), reverse=True)
        for run_id in ids[:_MAX_RUNS_PER_COMMIT]:
            path = f"/actions/runs/{run_id}/artifacts"
            self._consider(
                self._api.get(path, payloads.ArtifactList, _ARTIFACTS, name=self._query.name).artifacts
            )
        return not more and len(ids) <= _MAX_RUNS_PER_COMMIT

    def _among_recent_ancestors(self) -> BaselineArtifact | None:
        if not self._candidates:
            return None
        for commit in self._ancestors():
            if (found := self._at(commit)) or not self._candidates:
                return found
        return None

    def _among_distant_ancestors(self) -> BaselineArtifact | None:
        """Past the history that was read, the latest upload stands in for the nearest commit."""
        while self._more_history and self._candidates:
            commit = max(self._candidates.values(), key=_age).commit
            comparison = self._compare(commit)
            if comparison.status in ("behind", "identical"):
                if found := self._at(commit, comparison.behind_by):
                    return found
                continue
            # The reply lists commits that the anchor lacks, which rules out many candidates at once.
            foreign = {commit, *(listed.sha for listed in comparison.commits)}
            self._candidates = {i: c for i, c in self._candidates.items() if c.commit not in foreign}
        return None

    def _at(self, commit: str, behind: int | None = None) -> BaselineArtifact | None:
        """The newest trusted artifact made at `commit`, which is known to be the anchor or an ancestor."""
        here = [candidate for candidate in self._candidates.values() if candidate.commit == commit]
        for candidate in sorted(here, key=_age, reverse=True):
            del self._candidates[candidate.artifact.id]
            if not self._made_by_trusted_run(candidate):
                continue
            data = read_member(self._api, candidate.artifact, self._query.member, self._query.max_bytes)
            if data is None:
                self._expired = True
                continue
            if behind is None:
                behind = 0 if commit == self._query.anchor else self._compare(commit).behind_by
            return BaselineArtifact(data, commit, candidate.run_id, behind)
        return None

    def _made_by_trusted_run(self, candidate: _Candidate) -> bool:
        run = self._runs.get(candidate.run_id)
        if run is None:
            self._spend_lookup()
            run = self._api.get(f"/actions/runs/{candidate.run_id}", payloads.WorkflowRun, _ARTIFACTS)
            self._runs[run.id] = run
        if run.event not in TRUSTED_EVENTS or run.head_sha != candidate.commit:
            return False
        path = run.path.partition("@")[0]
        if path != parse_workflow_path(self._query.workflow_path):
            self._other_workflow = self._other_workflow or path
            return False
        return True

    def _compare(self, commit: str) -> payloads.CommitComparison:
        self._spend_lookup()
        try:
            return self._api.get(
                f"/compare/{self._query.anchor}...{commit}", payloads.CommitComparison, _HISTORY
            )
        except RequestRefused as error:
            # The anchor's history was just read, so 404 means that the two share none.
            if error.status == 404 and commit not in self._history:
                return payloads.CommitComparison(status="diverged", behind_by=0, commits=[])
            raise

    def _spend_lookup(self) -> None:
        self._lookups += 1
        if self._lookups > _MAX_LOOKUPS:
            other = f" (some are from {self._other_workflow})" if self._other_workflow else ""
            raise self._gave_up(f"too many artifacts of that name could not be trusted{other}")

    def _gave_up(self, why: str) -> SearchExhausted:
        return SearchExhausted(
            f"Stopped looking for {self._query.name} at {self._query.anchor[:7]}: {why}.",
            hint="Run the workflow on the base branch to store a new baseline, then update the pull request.",
        )


def _age(candidate: _Candidate) -> tuple[float, int]:
    created = candidate.artifact.created_at
    return (created.timestamp() if created else 0.0, candidate.artifact.id)
