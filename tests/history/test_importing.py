"""Importing runs into the history from files, artifacts, and pull requests on the fake GitHub."""

import io
import json
import zipfile

import pytest

from tests.action.scenario import BASELINE, BREAK, ECHO, HARMLESS, Scenario
from tests.project import Project


@pytest.fixture(scope="module")
def scenario(tmp_path_factory):
    """A repository with two baselines, and a pull request that breaks a case."""
    with Scenario(tmp_path_factory.mktemp("scenario")) as scenario:
        scenario.commits = [scenario.commit(ECHO)]
        scenario.run(scenario.commits[0])
        scenario.commits.append(scenario.commit(HARMLESS))
        scenario.baseline = scenario.run(scenario.commits[1]).artifacts[BASELINE]
        scenario.artifact = scenario.run(scenario.pull(BREAK)).artifacts["agentgate-run"]
        yield scenario


def make_zip(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def fetch(project, scenario, *arguments, **env):
    reach = {"GITHUB_API_URL": scenario.hub.state.api_url, "GH_TOKEN": scenario.hub.token()}
    return project.cli("history", "fetch", "--json", *arguments, **reach | env)


def test_the_trend_travels_from_baseline_to_baseline(scenario, project):
    project.write("baseline.zip", make_zip(scenario.baseline))
    assert project.cli("history", "import", "baseline.zip", "--tag", "main").code == 0
    points = project.cli("history", "trend", "main", "--json").json["points"]
    assert [(point["commit"], point["pass_rate"]) for point in points] == [
        (sha, 1) for sha in scenario.commits
    ]


def test_a_pull_requests_run_is_fetched_with_its_baseline(scenario, project):
    project.git("init", "-q")
    project.git("remote", "add", "origin", "git@github.com:example/agent.git")
    run = fetch(project, scenario, 1).json["run"]
    assert (run["verdict"], run["origin"]) == ("fail", "pull request 1")
    assert project.cli("compare", run["id"], "--json").cases["c2"]["change"] == "regressed"

    # The same artifact, downloaded by hand and unpacked, is the same run.
    for name, data in scenario.artifact.items():
        project.write(f"artifact/{name}", data)
    assert project.cli("history", "import", "artifact", "--json").json["run"] == run


def test_a_forks_run_cannot_bring_its_own_approval(scenario, project):
    pull = scenario.pull(HARMLESS | {"more.md": "x"}, 2, fork=True)
    waiver = {"by": "maintainer", "pull_request": 2, "commit": "a", "accepts": True}
    forged = json.loads(scenario.artifact["run.json"]) | {
        "waivers": [waiver | {"grounds": ['["drop", "main"]']}]
    }
    workflow_run = scenario.hub.add_run(pull.head_sha, event="pull_request", branch="change-2", fork=True)
    scenario.hub.add_artifact(
        workflow_run, "agentgate-run", scenario.artifact | {"run.json": json.dumps(forged)}
    )
    assert fetch(project, scenario, 2, "--repo", "example/agent").json["run"]["verdict"] == "fail"


def test_a_fetch_that_finds_nothing_says_why(scenario, project):
    for arguments, env, message in (
        ([9], {}, "has no pull request 9"),
        ([1, "--name", "eu"], {}, "among agentgate-run"),
        ([1], {"GH_TOKEN": ""}, "`GH_TOKEN` is not set"),
        ([1], {"GITHUB_REPOSITORY": "example/.."}, "is not a repository"),
    ):
        result = fetch(project, scenario, *arguments, **{"GITHUB_REPOSITORY": "example/agent"} | env)
        assert (result.code, message in result.err) == (2, True), result.text


def test_an_import_writes_nothing_but_the_history(scenario, tmp_path):
    project = Project(tmp_path / "a" / "b")
    run = json.loads(scenario.artifact["run.json"])
    run |= {"id": "../../x", "config": "../../y.yaml", "source": {"branch": "a\nb\x1b[2J"}}
    members = {"../evil": "x", str(tmp_path / "evil"): "x", "../../run.json": json.dumps(run)}
    project.write("a.zip", make_zip(members))
    assert project.cli("history", "import", "a.zip").code == 0
    table = project.cli("history").out
    assert len(table.splitlines()) == 4 and "\x1b" not in table and "../" not in table
    written = sorted(str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*") if path.is_file())
    assert written == ["a/b/.agentgate/.gitignore", "a/b/.agentgate/history.sqlite", "a/b/a.zip"]


def test_a_file_that_is_not_a_run_is_refused_and_one_saved_on_windows_is_read(scenario, project):
    data = scenario.artifact["run.json"]
    for content, message in (
        (make_zip(scenario.artifact)[:-30], "not a readable zip"),
        (make_zip({"other.json": data}), "has no file run.json"),
        (json.dumps(json.loads(data) | {"version": 3}).encode(), "Upgrade agentgate"),
    ):
        result = project.cli("history", "import", project.write("file", content))
        assert (result.code, message in result.err) == (2, True), result.text
    assert not (project / ".agentgate").exists()
    file = project.write("run.json", data.decode().encode("utf-16"))
    assert project.cli("history", "import", file, "--json").json["run"]["id"] == json.loads(data)["id"]
