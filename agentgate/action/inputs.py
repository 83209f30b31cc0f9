"""The runner's environment as settings, and the part of it that the agent may see."""

import json
from collections.abc import Mapping
from dataclasses import field
from pathlib import Path
from typing import Literal

from agentgate.action.signing import Signing
from agentgate.canonical import Json
from agentgate.errors import UsageError
from agentgate.gate.shards import parse_shard
from agentgate.github.text import to_safe_name
from agentgate.github.upload import UploadCredentials, supports_uploads
from agentgate.record import record
from agentgate.records.run import Shard

DEPENDABOT = "dependabot[bot]"
_TOKEN_VARIABLES = ("INPUT_GITHUB-TOKEN", "ACTIONS_RUNTIME_TOKEN", "ACTIONS_ID_TOKEN_REQUEST_TOKEN")
# Through these files a process could set this step's outputs, or later steps' environment.
_WITHHELD = {"GITHUB_TOKEN", "GH_TOKEN"} | {
    f"GITHUB_{name}" for name in ("OUTPUT", "ENV", "PATH", "STATE", "STEP_SUMMARY")
}


@record
class Job:
    """The workflow job that the action runs in."""

    event: str
    payload: Json
    sha: str
    ref: str
    repository: str
    repository_id: int
    workflow_ref: str
    attempt: int
    api_url: str
    server_url: str
    run_id: int
    actor: str
    on_host: bool
    """It runs in the composite action, and not in the container."""
    workspace: Path
    name: str
    token: str = field(repr=False)
    runtime: UploadCredentials

    @property
    def suffix(self) -> str:
        return f"-{to_safe_name(self.name)}" if self.name else ""

    @property
    def url(self) -> str:
        return f"{self.server_url}/{self.repository}/actions/runs/{self.run_id}"

    @property
    def server_takes_uploads(self) -> bool:
        return supports_uploads(self.server_url)

    @property
    def is_a_forks(self) -> bool:
        if self.event != "pull_request":
            return False
        return (self.payload["pull_request"]["head"].get("repo") or {}).get("id") != self.repository_id

    @property
    def gets_no_secrets(self) -> bool:
        return self.is_a_forks or (self.event == "pull_request" and self.actor == DEPENDABOT)

    def artifact(self, kind: str) -> str:
        return f"agentgate-{kind}{self.suffix}"


@record
class Inputs:
    config: Path
    setup: str
    model: str
    replay: Literal["replayed", "replayed-tools"] | None
    comment: bool
    check_run: bool
    run_base: bool
    base_url: str
    baseline_branches: tuple[str, ...]
    baseline_workflow: str
    accept: tuple[str, ...]
    baseline_file: str
    gate_workflow: str
    shard: Shard | None
    merge_shards: bool
    drift_issue: bool
    signing: Signing
    mistake: UsageError | None
    """Raised only once the others have said where to publish it, in place of an earlier green."""

    @property
    def config_file(self) -> Path:
        """Good for its folder, where state is kept."""
        return self.config / "agentgate.yaml" if self.config.is_dir() else self.config


def read_job(environment: Mapping[str, str]) -> Job:
    try:
        server = environment.get("GITHUB_SERVER_URL", "https://github.com")
        return Job(
            event=environment["GITHUB_EVENT_NAME"],
            payload=json.loads(Path(environment["GITHUB_EVENT_PATH"]).read_bytes()),
            sha=environment["GITHUB_SHA"],
            ref=environment["GITHUB_REF"],
            repository=environment["GITHUB_REPOSITORY"],
            repository_id=int(environment["GITHUB_REPOSITORY_ID"]),
            workflow_ref=environment["GITHUB_WORKFLOW_REF"],
            attempt=int(environment.get("GITHUB_RUN_ATTEMPT", "1")),
            api_url=environment.get("GITHUB_API_URL", "https://api.github.com"),
            server_url=server,
            run_id=int(environment["GITHUB_RUN_ID"]),
            actor=environment.get("GITHUB_ACTOR", ""),
            on_host=environment.get("AGENTGATE_ON_HOST") == "true",
            workspace=Path(environment["GITHUB_WORKSPACE"]),
            name=_text(environment, "name"),
            token=_text(environment, "github-token"),
            runtime=UploadCredentials(
                environment.get("ACTIONS_RUNTIME_TOKEN", ""),
                environment.get("ACTIONS_RESULTS_URL", ""),
                server,
            ),
        )
    except KeyError as missing:
        raise UsageError(
            f"the variable {missing.args[0]} is not set, so this is not a GitHub Actions job",
            hint="Elsewhere use the command line: `agentgate run`.",
        ) from None
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot read the job's event: {error}") from None


def read_inputs(environment: Mapping[str, str]) -> Inputs:
    mistakes: list[UsageError] = []

    def flag(name: str, *, usual: bool) -> bool:
        text = _text(environment, name)
        if text.lower() not in ("", "true", "false"):
            mistakes.append(UsageError(f"the input `{name}` is `{text}`", hint="Use true or false."))
        return {"true": True, "false": False}.get(text.lower(), usual)

    shard, merges = None, flag("merge-shards", usual=False)
    try:
        shard = parse_shard(text) if (text := _text(environment, "shard")) else None
    except UsageError as error:
        mistakes.append(error)
    if shard and merges:
        mistakes.append(UsageError("a job takes the input `shard` or `merge-shards`, not both"))
    only_tools = _text(environment, "replay").lower() == "tools"
    return Inputs(
        config=Path(_text(environment, "config") or "agentgate.yaml"),
        setup=_text(environment, "setup"),
        model=_text(environment, "model"),
        replay="replayed-tools" if only_tools else "replayed" if flag("replay", usual=False) else None,
        comment=flag("comment", usual=True),
        check_run=flag("check-run", usual=False),
        run_base=flag("run-base", usual=True),
        base_url=_text(environment, "base-url"),
        baseline_branches=_lines(environment, "baseline-branches"),
        baseline_workflow=_text(environment, "baseline-workflow"),
        accept=_lines(environment, "accept"),
        baseline_file=_text(environment, "baseline-file"),
        gate_workflow=_text(environment, "gate-workflow"),
        shard=shard,
        merge_shards=merges,
        drift_issue=flag("drift-issue", usual=False),
        signing=signing_in(environment),
        mistake=next(iter(mistakes), None),
    )


def signing_in(environment: Mapping[str, str]) -> Signing:
    return Signing(_text(environment, "signing-key"), _text(environment, "signing-key-password"))


def tokens_in(environment: Mapping[str, str]) -> list[str]:
    return [token for name in _TOKEN_VARIABLES if (token := environment.get(name, "").strip())]


def for_the_agent(environment: Mapping[str, str]) -> dict[str, str]:
    """Without GitHub's tokens or the signing key under any name. This is no sandbox."""
    tokens, signing = tokens_in(environment), signing_in(environment)
    return {
        name: value
        for name, value in environment.items()
        if not name.startswith(("INPUT_", "ACTIONS_"))
        and name not in _WITHHELD
        and not any(token in value for token in tokens)
        and not signing.is_in(value)
    }


def _text(environment: Mapping[str, str], name: str) -> str:
    return environment.get(f"INPUT_{name.upper()}", "").strip()


def _lines(environment: Mapping[str, str], name: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, _text(environment, name).splitlines())))
