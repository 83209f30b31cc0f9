"""A repository on the fake GitHub, and jobs that run the action's real entrypoint on it.

Commits and test merges are real. Each job gets a fresh checkout of depth 1, as on a runner.
"""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.fakes.github.hub import FakeGitHub
from tests.fakes.github.runner import Job, parse_commands
from tests.fakes.github.state import BOT, Pull, Status
from tests.oracles import ROOT
from tests.project import Project, clean_environment, echo_cases, finish

BASELINE = "agentgate-baseline"
EVIDENCE = "agentgate-evidence"
VERDICT = "agentgate/verdict"
FOLLOW_UP = ".github/workflows/agentgate-follow-up.yml"


def agent(body="pass"):
    """Return an agent.py that runs the single line `body`, and then repeats its input."""
    return f"import os, sys, time\n\ndef answer(text):\n    {body}\n    return text\n"


def config(cases="cases.jsonl", **top):
    settings = {"version": 1, "agent": {"type": "python", "function": "agent:answer"}, "concurrency": 1}
    return json.dumps(settings | {"suites": [{"name": "main", "cases": cases}]} | top, indent=1)


def rows(cases):
    return "".join(json.dumps(case) + "\n" for case in cases)


ECHO = {"agentgate.yaml": config(), "agent.py": agent(), "cases.jsonl": rows(echo_cases(4))}
BREAK = {"agent.py": agent("if text == 'c2': return 'wrong'")}
HARMLESS = {"README.md": "Words.\n"}


@dataclass(frozen=True)
class ActionResult:
    """The exit code, log, outputs and artifacts of one finished run of the action."""

    hub: FakeGitHub
    job: Job
    code: int
    log: str

    @property
    def workspace(self):
        return Path(self.job.env["GITHUB_WORKSPACE"])

    @property
    def outputs(self):
        return self.job.outputs()

    @property
    def result(self):
        return self.code, self.outputs.get("verdict")

    @property
    def summary(self):
        return self.job.summary()

    @property
    def artifacts(self):
        return self.hub.artifacts(self.job.run)

    @property
    def statuses(self):
        return {context: status.state for context, status in self.hub.statuses(self.job.run.head_sha).items()}

    def commands(self, name):
        return [command for command in parse_commands(self.log) if command.name == name]

    @property
    def warnings(self):
        return "\n".join(command.message for command in self.commands("warning"))


class Scenario:
    """A git repository on a fake GitHub, with methods that change it and run jobs on it."""

    def __init__(self, folder):
        self.folder = folder
        self.hub = FakeGitHub(folder)
        self.origin = Project(folder / "origin")
        self.origin.git("init", "-q", "-b", "main")
        self._branches = {"main"}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.hub.__exit__()

    def commit(self, files=(), branch="main"):
        """Commit `files` (None deletes one). A new branch starts from main."""
        if branch != "main":
            self.origin.git("switch", "-q", *([] if branch in self._branches else ["-c"]), branch)
            self._branches.add(branch)
        for name, text in dict(files).items():
            if text is None:
                (self.origin / name).unlink()
            else:
                self.origin.write(name, text.encode())
        sha = self.origin.commit(f"Change {len(self.hub.state.commits)}")
        self._back_to_main()
        return sha

    def merge(self, head, onto="main"):
        """Merge `head` into main on no branch, as GitHub does for a test merge or the merge queue."""
        self.origin.git("switch", "-q", "--detach", onto)
        self.origin.git("merge", "-q", "--no-ff", "-m", f"Merge {len(self.hub.state.commits)}", head)
        sha = self.origin.git("rev-parse", "HEAD")
        self.origin.git("update-ref", f"refs/merges/{sha}", sha)
        self._back_to_main()
        return sha

    def pull(self, files, number=1, *, fork=False):
        """Open a pull request with `files`, or push them to the open one."""
        branch = f"change-{number}"
        return self.hub.pull(self.merge(self.commit(files, branch)), number=number, branch=branch, fork=fork)

    def store(self, sha, data, *, expired=False, **run):
        """Add a baseline artifact, as if an earlier run had uploaded it."""
        return self.hub.add_artifact(
            self.hub.add_run(sha, **run), BASELINE, {"run.json": data}, expired=expired
        )

    def job(self, target, event="", *, checkout="", path="", env=(), **options):
        """Start a job and check out its commit, or `checkout`, into `path` of a new workspace."""
        workspace = self.folder / f"workspace-{next(self.hub.state.ids)}"
        event = event or ("pull_request" if isinstance(target, Pull) else "push")
        job = self.hub.start(event, target, workspace=workspace, **options)
        job.env.update(env)
        clone = Project(workspace / path)
        clone.git("init", "-q", "--template=")
        clone.git("remote", "add", "origin", self.origin.folder.as_uri())
        clone.git("fetch", "-q", "--depth=1", "origin", checkout or job.env["GITHUB_SHA"])
        clone.git("checkout", "-q", "--detach", "FETCH_HEAD")
        return job

    def start(self, job):
        return subprocess.Popen(
            [sys.executable, "-I", str(ROOT / "entrypoint.py")],
            cwd=job.env["GITHUB_WORKSPACE"],
            env=clean_environment(**job.env),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
        )

    def finish(self, job, process):
        result = finish(process)
        return ActionResult(self.hub, job, result.code, result.text)

    def execute(self, job):
        return self.finish(job, self.start(job))

    def run(self, target, event="", **options):
        """Run the action on a pull request, or on the push of a commit. The options are those of `job`."""
        return self.execute(self.job(target, event, **options))

    def follow_up(self, target, event="issue_comment", **options):
        """Run the follow-up job after a comment, a review or a finished run. Its workspace is empty."""
        workspace = self.folder / f"workspace-{next(self.hub.state.ids)}"
        workspace.mkdir()
        job = self.hub.start(event, target, workspace=workspace, workflow=FOLLOW_UP, **options)
        step = self.execute(job)
        assert step.code == 0 and not list(workspace.iterdir()), step.log
        return step

    def comment_command(self, pull, word, author="maintainer"):
        """Comment `/agentgate WORD COMMIT`, and run the follow-up job."""
        self.hub.add_comment(pull.number, f"/agentgate {word} {pull.head_sha}", author)
        return self.follow_up(pull)

    def status(self, pull):
        return self.hub.statuses(pull.head_sha)[VERDICT].state

    def squash_merge(self, pull):
        """Squash the pull request onto main."""
        self.origin.git("merge", "-q", "--squash", pull.head_sha)
        pull.merged_as = self.commit()
        return pull.merged_as

    def fail_once(self, *patterns):
        """Make GitHub fail once at each of these requests, alternating between a 502 and a rate limit."""
        for number, pattern in enumerate(patterns):
            if number % 2:
                self.hub.rate_limit(pattern, seconds=0)
            else:
                self.hub.fail(pattern, headers={"Retry-After": "0"})

    def comment(self, number=1):
        [comment] = [comment for comment in self.hub.comments(number) if comment.author == BOT]
        return comment.body

    def add_earlier_pass(self, pull):
        """Add the comment and the status that an earlier, passing run would have left."""
        self.hub.add_comment(pull.number, "<!-- agentgate -->\n### ✅ agentgate: no regression found", BOT)
        self.hub.state.statuses.append(Status(1, pull.head_sha, "success", VERDICT, "pass", None))

    def _back_to_main(self):
        self.hub.import_git(self.origin.folder)
        self.origin.git("switch", "-q", "main")
