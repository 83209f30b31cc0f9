"""The data that the fake GitHub holds. Tests read and change it freely."""

import hashlib
import itertools
from dataclasses import dataclass, field
from typing import Any

BOT = "github-actions[bot]"
WORKFLOW = ".github/workflows/agentgate.yml"
PERMISSIONS = {"contents": "read", "actions": "read", "pull-requests": "write", "statuses": "write"}
FORK_ID = 9002


@dataclass
class Token:
    login: str
    permissions: dict[str, str]


@dataclass
class Commit:
    sha: str
    parents: list[str]
    files: set[str]
    order: int


@dataclass
class Pull:
    number: int
    head_sha: str
    merge_sha: str
    base_sha: str
    head_branch: str
    base_branch: str
    fork: bool
    by: str = ""
    merged_as: str = ""
    opened: int = 0

    @property
    def author(self) -> str:
        return self.by or ("outsider" if self.fork else "contributor")


@dataclass
class Review:
    id: int
    number: int
    author: str
    state: str
    commit: str


@dataclass
class Issue:
    id: int
    title: str
    body: str
    author: str
    state: str = "open"


@dataclass
class Comment:
    id: int
    number: int
    body: str
    author: str | None
    edits: int = 0
    through_app: bool = False


@dataclass
class Status:
    id: int
    sha: str
    state: str
    context: str
    description: str | None
    target_url: str | None


@dataclass
class Run:
    id: int
    event: str
    head_sha: str
    head_branch: str
    path: str = WORKFLOW
    fork: bool = False
    actor: str = ""


@dataclass
class Artifact:
    id: int
    name: str
    run: Run
    archive: bytes
    digest: str | None
    created: int
    expired: bool = False
    job: str = ""
    attempt: int = 1
    finalized: bool = True
    blocks: dict[str, bytes] = field(default_factory=dict)


@dataclass
class State:
    repository: str = "example/agent"
    repository_id: int = 9001
    default_branch: str = "main"
    api_url: str = ""
    results_url: str = ""
    blob_url: str = ""
    server_url: str = "https://github.com"
    quota_full: bool = False
    camel_case: bool = False
    tokens: dict[str, Token] = field(default_factory=dict)
    runtime_tokens: dict[str, tuple[Run, int]] = field(default_factory=dict)
    signatures: dict[str, int] = field(default_factory=dict)
    commits: dict[str, Commit] = field(default_factory=dict)
    pulls: dict[int, Pull] = field(default_factory=dict)
    runs: dict[int, Run] = field(default_factory=dict)
    artifacts: dict[int, Artifact] = field(default_factory=dict)
    comments: list[Comment] = field(default_factory=list)
    reviews: list[Review] = field(default_factory=list)
    issues: list[Issue] = field(default_factory=list)
    refs: dict[str, str] = field(default_factory=dict)
    access: dict[str, str] = field(default_factory=lambda: {"maintainer": "write", "contributor": "write"})
    """Everyone else may read."""
    statuses: list[Status] = field(default_factory=list)
    check_runs: list[dict[str, Any]] = field(default_factory=list)
    ids: itertools.count = field(default_factory=lambda: itertools.count(1000))

    def ancestry(self, sha: str) -> list[Commit]:
        """The commit and its ancestors, latest first."""
        found: dict[str, Commit] = {}
        waiting = [sha]
        while waiting:
            commit = self.commits.get(waiting.pop())
            if commit and commit.sha not in found:
                found[commit.sha] = commit
                waiting += commit.parents
        return sorted(found.values(), key=lambda commit: -commit.order)


def compute_digest(archive: bytes) -> str:
    return f"sha256:{hashlib.sha256(archive).hexdigest()}"
