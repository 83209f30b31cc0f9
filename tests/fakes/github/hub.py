"""`FakeGitHub`, through which a test sets up commits, pull requests, workflow runs and failures."""

import io
import secrets
import subprocess
import time
import zipfile
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Self

import yaml

from tests.fakes.github import events, remote, rest, results, runner
from tests.fakes.github.runner import Job
from tests.fakes.github.server import InjectedFailure, Reply, RequestDispatcher, Server
from tests.fakes.github.state import (
    BOT,
    PERMISSIONS,
    WORKFLOW,
    Artifact,
    Comment,
    Commit,
    Pull,
    Review,
    Run,
    State,
    Status,
    Token,
    compute_digest,
)
from tests.oracles import ROOT


class FakeGitHub:
    """Serves one repository on three loopback ports. The runner's files go under `folder`."""

    def __init__(self, folder: Path, *, repository: str = "example/agent", default_branch: str = "main"):
        self.state = state = State(repository=repository, default_branch=default_branch)
        self._folder = folder
        self._dispatcher = RequestDispatcher()
        self.requests = self._dispatcher.requests
        handlers = {"api": rest.handle, "results": results.handle_twirp, "blob": results.handle_blob}
        self._servers = [Server(name, self._dispatcher, partial(h, state)) for name, h in handlers.items()]
        state.api_url, state.results_url, state.blob_url = (server.url for server in self._servers)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for server in self._servers:
            server.stop()

    def token(self, permissions: Mapping[str, str] = PERMISSIONS, *, login: str = BOT) -> str:
        """An installation token if `login` ends in `[bot]`, else a personal one."""
        token = ("ghs_" if login.endswith("[bot]") else "ghp_") + secrets.token_hex(18)
        self.state.tokens[token] = Token(login, dict(permissions))
        return token

    def commit(self, *parents: str, sha: str | None = None, files: Iterable[str] | None = None) -> str:
        """Register a commit. It has its first parent's files unless `files` lists its own paths."""
        sha = sha or secrets.token_hex(20)
        if files is None:
            files = self.state.commits[parents[0]].files if parents else ()
        self.state.commits[sha] = Commit(sha, list(parents), set(files), next(self.state.ids))
        return sha

    def import_git(self, repository: Path) -> str:
        """Register every commit of a real repository, and return the one that is checked out."""

        def git(*arguments: str) -> str:
            return subprocess.check_output(["git", *arguments], cwd=repository, encoding="utf-8")

        for line in git("rev-list", "--all", "HEAD", "--parents", "--date-order", "--reverse").splitlines():
            sha, *parents = line.split()
            if sha not in self.state.commits:
                self.commit(*parents, sha=sha, files=git("ls-tree", "-rz", "--name-only", sha).split("\0"))
        return git("rev-parse", "HEAD").strip()

    def serve_git(self, repository: Path) -> str:
        """Become the host of a real repository, which only a token may fetch, and return its address."""
        server = Server("git", self._dispatcher, partial(remote.handle, self.state, repository))
        self._servers.append(server)
        # git resolves any such name to loopback, and any other host would count as Enterprise Server.
        self.state.server_url = f"http://github.localhost:{server.server_port}"
        return f"{self.state.server_url}/{self.state.repository}"

    def pull(
        self, merge_sha: str, *, number: int = 1, branch: str = "feature", base: str = "", fork: bool = False
    ) -> Pull:
        """Open a pull request, or move its head. `merge_sha` has the parents (base, head)."""
        base_commit, head = self.state.commits[merge_sha].parents
        # As on GitHub, `base.sha` can lag behind the commit that the test merge was made on.
        base_sha = self.state.pulls[number].base_sha if number in self.state.pulls else base_commit
        pull = Pull(number, head, merge_sha, base_sha, branch, base or self.state.default_branch, fork)
        self.state.pulls[number] = pull
        return pull

    def add_comment(self, number: int, body: str, author: str | None = "contributor") -> Comment:
        self.state.comments.append(Comment(next(self.state.ids), number, body, author))
        return self.state.comments[-1]

    def add_review(self, pull: Pull, author: str, state: str = "APPROVED") -> Review:
        self.state.reviews.append(Review(next(self.state.ids), pull.number, author, state, pull.head_sha))
        return self.state.reviews[-1]

    def enqueue(self, pull: Pull, sha: str) -> str:
        """Make `sha` the merge queue's commit for this pull request."""
        parent = self.state.commits[sha].parents[0]
        self.state.refs[f"refs/heads/gh-readonly-queue/{pull.base_branch}/pr-{pull.number}-{parent}"] = sha
        return sha

    def add_run(
        self, sha: str, *, event: str = "push", branch: str = "", path: str = WORKFLOW, fork: bool = False
    ) -> Run:
        run = Run(next(self.state.ids), event, sha, branch or self.state.default_branch, path, fork)
        self.state.runs[run.id] = run
        return run

    def add_artifact(
        self, run: Run, name: str, content: Mapping[str, bytes] | bytes, *, expired: bool = False
    ) -> Artifact:
        """Store an artifact without an upload, from its members or from the raw bytes of its zip."""
        if not isinstance(content, bytes):
            buffer = io.BytesIO()
            with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
                for member, data in content.items():
                    archive.writestr(member, data)
            content = buffer.getvalue()
        id = next(self.state.ids)
        self.state.artifacts[id] = Artifact(id, name, run, content, compute_digest(content), id, expired)
        return self.state.artifacts[id]

    def start(
        self,
        event: str,
        target: str | Pull | Run,
        *,
        workspace: Path | None = None,
        ref: str = "",
        inputs: Mapping[str, str] | None = None,
        permissions: Mapping[str, str] = PERMISSIONS,
        workflow: str = WORKFLOW,
        run: Run | None = None,
        attempt: int = 1,
    ) -> Job:
        """Start a job for a pull request (`pull_request`, `pull_request_target`) or for a commit.

        `ref` is the full ref pushed or dispatched, or the one that a merge queue merges into. Pass an
        earlier job's `run` for another matrix leg, with a higher `attempt` for a re-run.
        """
        sha, ref, payload = self._event(event, target, ref, workflow)
        pull = target if isinstance(target, Pull) and event != "issue_comment" else None
        fork = bool(pull and pull.fork)
        head, branch = (pull.head_sha, pull.head_branch) if pull else (sha, ref.split("/", 2)[2])
        run = run or self.add_run(head, event=event, branch=branch, path=workflow, fork=fork)
        run.actor = pull.author if pull else ""
        read_only = (fork or run.actor == "dependabot[bot]") and event in (
            "pull_request",
            "pull_request_review",
        )
        token = self.token(dict.fromkeys(permissions, "read") if read_only else permissions)
        temp = self._folder / f"runner-{next(self.state.ids)}"
        env = runner.build_job_environment(self.state, run, ref, sha) | runner.create_step_files(
            temp, payload
        )
        env["GITHUB_WORKSPACE"] = str(workspace or self._folder)
        env["GITHUB_RUN_ATTEMPT"] = str(attempt)
        env["ACTIONS_RUNTIME_TOKEN"] = results.issue_runtime_token(self.state, run, attempt)
        if pull:
            env |= {"GITHUB_BASE_REF": pull.base_branch, "GITHUB_HEAD_REF": pull.head_branch}
        for name, value in (_default_inputs(token) | dict(inputs or {})).items():
            env[f"INPUT_{name.upper().replace(' ', '_')}"] = value
        return Job(run, env, token)

    def _event(self, event: str, target: str | Pull | Run, ref: str, workflow: str) -> tuple[str, str, dict]:
        ref = ref or f"refs/heads/{self.state.default_branch}"
        match event, target:
            case "pull_request", Pull() as pull:
                return pull.merge_sha, f"refs/pull/{pull.number}/merge", events.pull_request(self.state, pull)
            case "pull_request_target", Pull() as pull:
                return pull.base_sha, ref, events.pull_request(self.state, pull)
            case "merge_group", str(sha):
                base = ref.removeprefix("refs/heads/")
                queue = f"refs/heads/gh-readonly-queue/{base}/pr-1-{self.state.commits[sha].parents[0]}"
                queue = next((name for name, at in self.state.refs.items() if at == sha), queue)
                return sha, queue, events.merge_group(self.state, queue, sha, base)
            case "pull_request_review", Pull() as pull:
                payload = events.pull_request_review(self.state, pull)
                return pull.merge_sha, f"refs/pull/{pull.number}/merge", payload
            case "issue_comment", Pull() as pull:
                return pull.base_sha, ref, events.issue_comment(self.state, pull)
            case "workflow_run", Run() as run:
                return next(iter(self.state.commits)), ref, events.workflow_run(self.state, run)
            case "push", str(sha):
                return sha, ref, events.push(self.state, ref, sha)
            case "workflow_dispatch", str(sha):
                return sha, ref, events.workflow_dispatch(self.state, ref, workflow)
            case "schedule", str(sha):
                return sha, ref, {"schedule": "0 3 * * *"}
        raise ValueError(f"The fake cannot start {event} for {target!r}")

    def fail(
        self,
        pattern: str,
        status: int = 502,
        *,
        times: float = 1,
        after: bool = False,
        body: object = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        """Answer `status` where "METHOD /path" matches; with `after`, once the request has taken effect."""
        reply = Reply(status, {"message": "Server Error"} if body is None else body, dict(headers or {}))
        self._dispatcher.faults.append(InjectedFailure(pattern, reply, times, after))

    def rate_limit(
        self, pattern: str, *, status: int = 403, seconds: int = 30, primary: bool = False, times: float = 1
    ) -> None:
        message, headers = "You have exceeded a secondary rate limit.", {"Retry-After": str(seconds)}
        if primary:
            message = "API rate limit exceeded for installation."
            headers = {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": str(int(time.time()) + seconds)}
        self.fail(pattern, status, times=times, body={"message": message}, headers=headers)

    def comments(self, number: int = 1) -> list[Comment]:
        return [comment for comment in self.state.comments if comment.number == number]

    def statuses(self, sha: str) -> dict[str, Status]:
        """The latest status of each context, by its name in lower case."""
        return {status.context.lower(): status for status in self.state.statuses if status.sha == sha}

    def artifacts(self, run: Run) -> dict[str, dict[str, bytes]]:
        """The members of each artifact that `run` finished uploading."""
        stored = {}
        for artifact in self.state.artifacts.values():
            if artifact.run is run and artifact.finalized:
                with zipfile.ZipFile(io.BytesIO(artifact.archive)) as archive:
                    stored[artifact.name] = {member: archive.read(member) for member in archive.namelist()}
        return stored


def _default_inputs(token: str) -> dict[str, str]:
    """The runner passes every input that action.yml declares, set or not."""
    action = ROOT / "action.yml"
    declared = yaml.safe_load(action.read_bytes())["inputs"] if action.exists() else {}
    inputs = {"github-token": token}
    for name, spec in declared.items():
        default = spec.get("default", "")
        text = str(default).lower() if isinstance(default, bool) else str(default)
        inputs[name] = text.replace("${{ github.token }}", token)
    return inputs
