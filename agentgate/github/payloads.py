"""The parts of GitHub's JSON responses that agentgate reads, as pydantic types with GitHub's field names.

A response of another shape fails validation, so it is never mistaken for an empty one.
"""

from datetime import datetime

from pydantic import BaseModel, ConfigDict


class GitHubPayload(BaseModel):
    """The base of all payloads. Fields that are not declared are ignored."""

    model_config = ConfigDict(frozen=True)


class ResourceId(GitHubPayload):
    """A repository or an app, of which only the identity matters."""

    id: int


class CreatedResource(GitHubPayload):
    """What a write returns: the comment, issue, status or check run that it made or changed."""

    id: int
    html_url: str | None = None


class GitCommit(GitHubPayload):
    """A commit, of which only the hash is read."""

    sha: str


class CommitWithParents(GitCommit):
    """A commit as the Git database API returns it."""

    parents: list[GitCommit]


class CommitComparison(GitHubPayload):
    """The result of comparing `base...head`. `commits` are those that only the head has."""

    status: str
    behind_by: int
    commits: list[GitCommit]


class MergeBase(GitHubPayload):
    """The same comparison, of which only the common ancestor is read."""

    merge_base_commit: GitCommit


class GitReference(GitHubPayload):
    """A branch's full name, and the commit that it points to."""

    ref: str
    object: GitCommit


class RepositoryInfo(GitHubPayload):
    """A repository's settings."""

    default_branch: str


class GitHubUser(GitHubPayload):
    """An account. `type` is `User` for a person and `Bot` for an app."""

    login: str
    type: str = ""


class CollaboratorPermission(GitHubPayload):
    """An account's access to the repository: admin, write, read or none."""

    permission: str


class PullRequestHead(GitHubPayload):
    """A pull request, of which only the head commit is read."""

    head: GitCommit


class PullRequestBranch(GitCommit):
    """The head or the base of a pull request. `repo` is None once a fork has been deleted."""

    ref: str
    repo: ResourceId | None = None


class PullRequestInfo(GitHubPayload):
    """A pull request."""

    number: int
    state: str
    user: GitHubUser | None = None
    head: PullRequestBranch
    base: PullRequestBranch
    created_at: datetime | None = None
    merged_at: datetime | None = None
    merge_commit_sha: str | None = None

    @property
    def is_fork(self) -> bool:
        return self.head.repo is None or self.head.repo != self.base.repo


class PullRequestReview(GitHubPayload):
    """One review of a pull request, made at the commit `commit_id`."""

    user: GitHubUser | None = None
    state: str
    commit_id: str | None = None
    submitted_at: datetime | None = None
    author_association: str = ""


class CommitStatus(GitHubPayload):
    """A commit status. `context` is its name."""

    context: str
    target_url: str | None = None


class CombinedStatus(GitHubPayload):
    """A commit's latest status of each context."""

    statuses: list[CommitStatus]


class IssueComment(CreatedResource):
    """A comment on an issue or a pull request."""

    body: str | None = None
    user: GitHubUser | None = None
    created_at: datetime | None = None
    updated_at: datetime | None = None
    author_association: str = ""
    performed_via_github_app: ResourceId | None = None


class GitHubIssue(IssueComment):
    """An issue, which has a comment's fields and a number."""

    number: int


class CheckRun(CreatedResource):
    """A check run. `external_id` is whatever its creator chose."""

    external_id: str | None = None


class CheckRunList(GitHubPayload):
    """One page of a commit's check runs."""

    check_runs: list[CheckRun]


class ArtifactOrigin(GitHubPayload):
    """The workflow run that uploaded an artifact."""

    id: int | None = None
    repository_id: int | None = None
    head_repository_id: int | None = None
    head_branch: str | None = None
    head_sha: str | None = None


class Artifact(GitHubPayload):
    """A workflow run's artifact."""

    id: int
    name: str
    expired: bool
    created_at: datetime | None = None
    digest: str | None = None
    workflow_run: ArtifactOrigin | None = None

    @property
    def upload_order(self) -> tuple[float, int]:
        """A sort key that puts the newest artifact last."""
        if self.created_at is None:
            return 0.0, self.id
        return self.created_at.timestamp(), self.id


class ArtifactList(GitHubPayload):
    """One page of artifacts. `total_count` covers all pages."""

    total_count: int
    artifacts: list[Artifact]


class WorkflowRun(GitHubPayload):
    """One run of the workflow whose file is `path`."""

    id: int
    event: str
    path: str
    head_sha: str
    head_branch: str | None = None
    head_repository: ResourceId | None = None
    conclusion: str | None = None
    created_at: datetime | None = None


class WorkflowRunList(GitHubPayload):
    """One page of workflow runs."""

    total_count: int
    workflow_runs: list[WorkflowRun]
