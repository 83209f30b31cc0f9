"""The workflow job that the action runs in, read from GitHub's environment variables and event payload."""

import json
from collections.abc import Mapping
from dataclasses import field
from pathlib import Path

from agentgate.action.inputs import ActionInputs, read_input
from agentgate.action.job_log import JobLog
from agentgate.canonical import Json
from agentgate.errors import UsageError
from agentgate.github.api import GitHubApi
from agentgate.github.text import to_safe_name
from agentgate.github.upload import UploadCredentials, supports_uploads
from agentgate.record import record

DEPENDABOT = "dependabot[bot]"


@record
class WorkflowJob:
    """One job of a GitHub Actions workflow run."""

    event: str
    payload: Json
    sha: str
    """The commit that GitHub checks out. On a pull request it is the test merge, not the head."""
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
    """Whether this is the composite action, which runs on the host instead of in the container."""
    workspace: Path
    name: str
    """The input `name`, which keeps the results of several agents in one repository apart."""
    token: str = field(repr=False)
    upload_credentials: UploadCredentials

    @property
    def name_suffix(self) -> str:
        """What the input `name` adds to the names of artifacts and files."""
        return f"-{to_safe_name(self.name)}" if self.name else ""

    @property
    def url(self) -> str:
        return f"{self.server_url}/{self.repository}/actions/runs/{self.run_id}"

    @property
    def supports_uploads(self) -> bool:
        """Whether artifacts can be uploaded, which is not so on GitHub Enterprise Server."""
        return supports_uploads(self.server_url)

    @property
    def is_from_fork(self) -> bool:
        if self.event != "pull_request":
            return False
        # The repository is null once the fork has been deleted.
        head_repository = self.payload["pull_request"]["head"].get("repo") or {}
        return bool(head_repository.get("id") != self.repository_id)

    @property
    def gets_no_secrets(self) -> bool:
        """Whether GitHub withholds the repository's secrets, as it does from forks and Dependabot."""
        return self.is_from_fork or (self.event == "pull_request" and self.actor == DEPENDABOT)

    def artifact_name(self, kind: str) -> str:
        return f"agentgate-{kind}{self.name_suffix}"


@record
class JobContext:
    """What every part of the action needs: the job, its inputs, GitHub's API and the job's log."""

    job: WorkflowJob
    inputs: ActionInputs
    github: GitHubApi
    log: JobLog


def read_job(environment: Mapping[str, str]) -> WorkflowJob:
    """Raises `UsageError` if the environment is not that of a GitHub Actions job."""
    server_url = environment.get("GITHUB_SERVER_URL", "https://github.com")
    try:
        return WorkflowJob(
            event=environment["GITHUB_EVENT_NAME"],
            payload=json.loads(Path(environment["GITHUB_EVENT_PATH"]).read_bytes()),
            sha=environment["GITHUB_SHA"],
            ref=environment["GITHUB_REF"],
            repository=environment["GITHUB_REPOSITORY"],
            repository_id=int(environment["GITHUB_REPOSITORY_ID"]),
            workflow_ref=environment["GITHUB_WORKFLOW_REF"],
            attempt=int(environment.get("GITHUB_RUN_ATTEMPT", "1")),
            api_url=environment.get("GITHUB_API_URL", "https://api.github.com"),
            server_url=server_url,
            run_id=int(environment["GITHUB_RUN_ID"]),
            actor=environment.get("GITHUB_ACTOR", ""),
            on_host=environment.get("AGENTGATE_ON_HOST") == "true",
            workspace=Path(environment["GITHUB_WORKSPACE"]),
            name=read_input(environment, "name"),
            token=read_input(environment, "github-token"),
            upload_credentials=UploadCredentials(
                environment.get("ACTIONS_RUNTIME_TOKEN", ""),
                environment.get("ACTIONS_RESULTS_URL", ""),
                server_url,
            ),
        )
    except KeyError as missing:
        raise UsageError(
            f"the variable {missing.args[0]} is not set, so this is not a GitHub Actions job",
            hint="Elsewhere use the command line: `agentgate run`.",
        ) from None
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot read the job's event: {error}") from None
