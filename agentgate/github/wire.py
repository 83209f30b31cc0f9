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


class File(Reply):
    content: str


class Repository(Reply):
    default_branch: str


class PullRequest(Reply):
    head: Commit


class User(Reply):
    login: str


class Created(Reply):
    id: int
    html_url: str | None = None


class Comment(Created):
    body: str | None = None
    user: User | None = None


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


class Runs(Reply):
    total_count: int
    workflow_runs: list[Run]
