"""The workflows that `init` writes: linted, and run through the entrypoint against the fake GitHub."""

import json
import subprocess

import pytest
import yaml

from tests.action.scenario import BASELINE, VERDICT, Scenario
from tests.datasets.importers.support import make_assertion, make_case
from tests.fakes.providers import FakeProviders
from tests.github.test_workflow_files import build_checkout, lint
from tests.project import BIN, Project
from tests.scaffold.support import GATE_WORKFLOW, read_files, read_gate_inputs, read_gate_step
from tests.scaffold.test_init import init

COMMIT = "0123456789abcdef0123456789abcdef01234567"


def read_branch_filters(project):
    return yaml.safe_load((project / GATE_WORKFLOW).read_bytes())[True]["push"]["branches"]


def test_init_in_a_subfolder_gives_a_baseline_and_then_a_verdict(tmp_path):
    with Scenario(tmp_path) as story:
        origin = story.origin
        story.commit({"apps/help desk/README.md": "Words.\n"})
        init(origin, cwd=origin / "apps/help desk")
        inputs, sample = read_gate_inputs(origin), "apps/help desk/evals/sample_agent.py"
        assert inputs == {"config": "apps/help desk/agentgate.yaml"} and read_branch_filters(origin) == [
            "main"
        ]
        push = story.run(story.commit(), inputs=inputs)
        assert push.result == (0, "pass") and BASELINE in push.artifacts, push.log
        broken = (origin / sample).read_text().replace("amount=amount)", "amount=amount * 100)")
        red = story.run(story.pull({sample: broken}), inputs=inputs)
        assert (red.result, red.statuses) == ((1, "fail"), {VERDICT: "failure"}), red.log
        assert "3 cases regressed" in story.comment()


def test_two_agents_get_a_status_each_and_all_four_workflows_pass_the_linters(project, tmp_path_factory):
    project.write("requirements.txt", "httpx\n")
    for name in ("package.json", "package-lock.json"):
        project.write(f"bots/it's new/{name}", "{}")
    project.commit()
    init(project)
    second = init(
        project, "bots/it's new", "--agent", "node", "--action", f"me/gate@{COMMIT}", GROQ_API_KEY="k"
    )
    workflow = ".github/workflows/agentgate-bots-it-s-new.yml"
    assert "`agentgate/bots-it-s-new`" in second.out
    assert read_gate_inputs(project, workflow) == {
        "config": "bots/it's new/agentgate.yaml",
        "name": "bots-it-s-new",
        "setup": "pip install -r requirements.txt\nnpm ci --prefix 'bots/it'\"'\"'s new'\n",
    }
    assert read_gate_inputs(project, workflow.replace(".yml", "-follow-up.yml")) == {
        "gate-workflow": "agentgate-bots-it-s-new.yml",
        "name": "bots-it-s-new",
    }
    before = read_files(project)
    init(project, "bots/it's new")
    assert read_files(project) == before
    for linter in (["actionlint"], ["zizmor", "--offline", "."]):
        code, output = lint(*linter, cwd=project.folder)
        assert code == 0, output
    workflows = list((project / ".github/workflows").iterdir())
    assert len(workflows) == 4
    for path in workflows:
        folder, text = tmp_path_factory.mktemp("lint"), path.read_text()
        ours = build_checkout(text.replace(f"me/gate@{COMMIT}", "OWNER/agentgate@v1"), folder)
        code, output = lint("actionlint", ours, cwd=folder)
        assert code == 0, output


@pytest.mark.parametrize(
    ("default", "cloned", "written"),
    [("master", False, "master"), ("1.0", True, "1.0"), ("c++", True, r"c\+\+")],
)
def test_the_default_branch_is_found_from_another_branch(tmp_path, default, cloned, written):
    work = Project(tmp_path / "origin")
    work.git("init", "-q", "-b", default)
    work.commit()
    if cloned:
        work.git("branch", "main")
        work.git("clone", "-q", ".", "../clone")
        work = Project(tmp_path / "clone")
    work.git("switch", "-q", "-c", "add-the-gate")
    init(work)
    assert read_branch_filters(work) == [written]


def test_an_install_from_github_pins_its_commit_and_leaves_out_the_credentials(project, tmp_path_factory):
    packages = Project(tmp_path_factory.mktemp("packages"))
    origin = {"url": "https://me:secret@github.com/team/gate.git", "vcs_info": {"commit_id": COMMIT}}
    packages.write("agentgate-1.dist-info/METADATA", "Name: agentgate\nVersion: 1\n")
    packages.write("agentgate-1.dist-info/direct_url.json", json.dumps(origin))
    env = project.env | {"PYTHONPATH": str(packages.folder)}
    said = subprocess.check_output([BIN / "agentgate", "init", "--yes"], cwd=project.folder, env=env)
    assert read_gate_step(project)["uses"] == f"team/gate@{COMMIT}" and b"OWNER" not in said


@pytest.mark.parametrize("folder", ["fixtures", "skills"])
def test_the_workflow_for_fixtures_gives_a_verdict(tmp_path, folder):
    cases = [make_case("a", make_assertion("kindly"))]
    fixture = json.dumps({"schema_version": 1, "skill_or_agent": "skill", "cases": cases})
    with Scenario(tmp_path) as story, FakeProviders(lambda call: call.system) as providers:
        story.commit({f"{folder}/skill/cases.yaml": fixture, f"{folder}/skill/prompt.md": "Answer kindly."})
        init(story.origin)
        env = {name: value for name, value in providers.env.items() if name.endswith("_URL")}
        env |= {name: providers.env[name] for name in read_gate_step(story.origin)["env"]}
        options = {"inputs": read_gate_inputs(story.origin), "env": env}
        push = story.run(story.commit(), **options)
        assert push.result == (0, "pass"), push.log
        red = story.run(story.pull({f"{folder}/skill/prompt.md": "Answer."}), **options)
        assert red.result == (1, "fail") and "1 case regressed" in story.comment(), red.log
