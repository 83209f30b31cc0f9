"""The parts of GitHub's replies that we read. A reply of another shape is an error, never "empty"."""

from datetime import datetime

from pydantic import BaseModel, ConfigDict


class Reply(BaseModel):
    model_config = ConfigDict(frozen=True)


class Commit(Reply):
    sha: str


class CommitWithParents(Commit):
    parents: list[Commit]


class Comparison(Reply):
    status: str
    behind_by: int
    commits: list[Commit]


class MergeBase(Reply):
    merge_base_commit: Commit


class Repository(Reply):
    default_branch: str


class PullRequest(Reply):
    head: Commit


class User(Reply):
    login: str
    type: str = ""


class Access(Reply):
    permission: str


class Identified(Reply):
    id: int


class Side(Commit):
    ref: str
    repo: Identified | None = None


class Pull(Reply):
    number: int
    state: str
    user: User | None = None
    head: Side
    base: Side
    created_at: datetime | None = None
    merged_at: datetime | None = None
    merge_commit_sha: str | None = None

    @property
    def is_fork(self) -> bool:
        return self.head.repo is None or self.head.repo != self.base.repo


class Review(Reply):
    user: User | None = None
    state: str
    commit_id: str | None = None
    submitted_at: datetime | None = None
    author_association: str = ""


class Reference(Reply):
    ref: str
    object: Commit


class Status(Reply):
    context: str
    target_url: str | None = None


class Statuses(Reply):
    statuses: list[Status]


class Created(Reply):
    id: int
    html_url: str | None = None


class Comment(Created):
    body: str | None = None
    user: User | None = None
    created_at: datetime | None = None
    updated_at: datetime | None = None
    author_association: str = ""
    performed_via_github_app: Identified | None = None


class Issue(Comment):
    number: int


class CheckRun(Created):
    external_id: str | None = None


class CheckRuns(Reply):
    check_runs: list[CheckRun]


class Origin(Reply):
    id: int | None = None
    repository_id: int | None = None
    head_repository_id: int | None = None
    head_branch: str | None = None
    head_sha: str | None = None


class Artifact(Reply):
    id: int
    name: str
    expired: bool
    created_at: datetime | None = None
    digest: str | None = None
    workflow_run: Origin | None = None


class Artifacts(Reply):
    total_count: int
    artifacts: list[Artifact]


class Run(Reply):
    id: int
    event: str
    path: str
    head_sha: str
    head_branch: str | None = None
    head_repository: Identified | None = None
    conclusion: str | None = None
    created_at: datetime | None = None


class Runs(Reply):
    total_count: int
    workflow_runs: list[Run]
