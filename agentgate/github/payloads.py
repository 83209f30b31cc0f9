"""The parts of GitHub's replies that we read. A reply of another shape is an error, never "empty"."""

from datetime import datetime

from pydantic import BaseModel, ConfigDict


class GitHubPayload(BaseModel):
    model_config = ConfigDict(frozen=True)


class GitCommit(GitHubPayload):
    sha: str


class CommitWithParents(GitCommit):
    parents: list[GitCommit]


class CommitComparison(GitHubPayload):
    status: str
    behind_by: int
    commits: list[GitCommit]


class MergeBase(GitHubPayload):
    merge_base_commit: GitCommit


class RepositoryInfo(GitHubPayload):
    default_branch: str


class PullRequestHead(GitHubPayload):
    head: GitCommit


class GitHubUser(GitHubPayload):
    login: str
    type: str = ""


class CollaboratorPermission(GitHubPayload):
    permission: str


class ResourceId(GitHubPayload):
    id: int


class PullRequestBranch(GitCommit):
    ref: str
    repo: ResourceId | None = None


class PullRequestInfo(GitHubPayload):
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
    user: GitHubUser | None = None
    state: str
    commit_id: str | None = None
    submitted_at: datetime | None = None
    author_association: str = ""


class GitReference(GitHubPayload):
    ref: str
    object: GitCommit


class CommitStatus(GitHubPayload):
    context: str
    target_url: str | None = None


class CombinedStatus(GitHubPayload):
    statuses: list[CommitStatus]


class CreatedResource(GitHubPayload):
    id: int
    html_url: str | None = None


class IssueComment(CreatedResource):
    body: str | None = None
    user: GitHubUser | None = None
    created_at: datetime | None = None
    updated_at: datetime | None = None
    author_association: str = ""
    performed_via_github_app: ResourceId | None = None


class GitHubIssue(IssueComment):
    number: int


class CheckRun(CreatedResource):
    external_id: str | None = None


class CheckRunList(GitHubPayload):
    check_runs: list[CheckRun]


class ArtifactOrigin(GitHubPayload):
    id: int | None = None
    repository_id: int | None = None
    head_repository_id: int | None = None
    head_branch: str | None = None
    head_sha: str | None = None


class Artifact(GitHubPayload):
    id: int
    name: str
    expired: bool
    created_at: datetime | None = None
    digest: str | None = None
    workflow_run: ArtifactOrigin | None = None


class ArtifactList(GitHubPayload):
    total_count: int
    artifacts: list[Artifact]


class WorkflowRun(GitHubPayload):
    id: int
    event: str
    path: str
    head_sha: str
    head_branch: str | None = None
    head_repository: ResourceId | None = None
    conclusion: str | None = None
    created_at: datetime | None = None


class WorkflowRunList(GitHubPayload):
    total_count: int
    workflow_runs: list[WorkflowRun]
