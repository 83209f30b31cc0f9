"""Steps that several tests of the GitHub client share."""

from agentgate.github.baseline import BaselineQuery, find_baseline_artifact
from agentgate.github.upload import UploadCredentials
from tests.fakes.github.state import WORKFLOW

NAME = "agentgate-baseline"


def commit_chain(hub, length, *start):
    commits = [hub.commit(*start)]
    while len(commits) < length:
        commits.append(hub.commit(commits[-1]))
    return commits


def store_baseline(hub, sha, data=b"{}", *, expired=False, **run):
    return hub.add_artifact(hub.add_run(sha, **run), NAME, {"run.json": data}, expired=expired)


def find_baseline(api, base_commit, **changes):
    query = {"name": NAME, "member": "run.json", "base_branch": "main", "default_branch": "main"}
    query |= {"repository_id": 9001, "workflow_path": WORKFLOW, "base_commit": base_commit}
    return find_baseline_artifact(api, BaselineQuery(**query | changes))


def get_credentials(job):
    return UploadCredentials(
        job.env["ACTIONS_RUNTIME_TOKEN"], job.env["ACTIONS_RESULTS_URL"], job.env["GITHUB_SERVER_URL"]
    )
