"""`init`, as a newcomer uses it."""

import re
import shutil

import pexpect
import pytest
import yaml

from agentgate.cli.commands import init as init_command
from agentgate.scaffold.new_project import AGENT_CHOICES, SAMPLE_AGENT
from tests.oracles import ROOT
from tests.project import shared
from tests.scaffold.support import (
    GATE_WORKFLOW,
    read_files,
    read_gate_inputs,
    read_gate_step,
    run_init_in_terminal,
)

PAGE = (ROOT / "docs/start.md").read_text(encoding="utf-8")


def init(project, *arguments, **options):
    result = project.cli("init", "--yes", *arguments, **options)
    assert result.code == 0, result.text
    return result


def test_the_manuals_four_commands_catch_a_regression_in_a_terminal(project):
    """The first command installs agentgate, so it is run by .ci/try-install."""
    commands = re.search(r"```sh\n(.*?)```", PAGE, re.DOTALL)[1].splitlines()
    assert len(commands) == 4 and commands[0].startswith("pip install git+")
    codes = []
    for command in commands[1:]:
        options = {"cwd": project.folder, "env": project.env, "encoding": "utf-8", "timeout": 120}
        screen, code = pexpect.run(command, withexitstatus=True, **options)
        codes.append(code)
    assert codes == [0, 0, 1], screen
    for line in re.search(r"```text\n(.*?)```", PAGE, re.DOTALL)[1].splitlines():
        assert " ".join(line.split()) in " ".join(screen.split())


def test_a_key_that_is_pasted_for_its_name_is_asked_for_again(project):
    project.env["SHOP_TOKEN"] = "Zq81hT0aaPw9c4Lm2"
    names = [f"ghp_{'a1' * 18}", project.env["SHOP_TOKEN"], "SHOP_TOKEN"]
    answers = [("Something", ""), *(("Names of the secrets", name) for name in names)]
    code, screen = run_init_in_terminal(
        project, answers, "--agent", "command", "--target", "./ask '?key=${SHOP_TOKEN}'"
    )
    assert (code, list(read_gate_step(project)["env"])) == (0, ["SHOP_TOKEN"]), screen


def test_an_empty_folder_passes_with_no_keys_and_a_second_init_changes_nothing(project):
    last = init(project).out.splitlines()[-1]
    assert "Make the check required" in last and "`agentgate/verdict`" in last
    written = read_files(project)
    assert "Wrote" not in init(project).out and read_files(project) == written
    result = project.run()
    assert (result.code, len(result.cases)) == (0, 7)
    project.commit()
    assert project.git("ls-files").split() == sorted(written)


def test_a_folder_that_is_not_there_yet_is_made(project):
    assert "`agentgate run 'new/my bot'`" in init(project, "new/my bot").out
    assert project.run("new/my bot").code == 0


def test_nothing_of_the_users_is_overwritten_or_run(project):
    theirs = {
        "agent.py": b"raise SystemExit('not ours to run')\n",
        "evals/cases.yaml": b"- mine\n",
        "evals/sample_agent.py": b"mine\n",
        GATE_WORKFLOW: b"name: something else\n",
    }
    for name, data in theirs.items():
        project.write(name, data)
    project.write(".gitignore", b"/.agentgate\r\n*.log")
    assert "does not seem to run this config" in init(project).out
    assert theirs.items() <= read_files(project).items()
    assert (project / ".gitignore").read_bytes() == b"/.agentgate\r\n*.log\r\n__pycache__/\r\n"
    assert project.run().code == 0


def test_the_flags_match_the_questions_and_the_manual():
    assert (SAMPLE_AGENT, *AGENT_CHOICES) == init_command.AGENTS
    flags = [flag for option in init_command.init.params for flag in option.opts if flag.startswith("--")]
    own_flags = set(flags) - {"--verbose"}  # Every command gets that one when it is loaded.
    assert [name for name in (*own_flags, *init_command.AGENTS) if f"`{name}" not in PAGE] == []


@pytest.mark.parametrize("kind", AGENT_CHOICES)
def test_every_type_gives_a_config_that_loads_with_checks_that_can_fail(project, kind):
    assert ("is a guess" in init(project, "--agent", kind).out) == (kind not in ("prompt", "recorded"))
    assert yaml.safe_load((project / "agentgate.yaml").read_bytes())["agent"]["type"] == kind
    result = project.cli("validate", "--strict")
    assert result.code == 0, result.text


def test_a_recorded_agent_without_answers_is_not_green(project):
    init(project, "--agent", "recorded")
    assert project.run().code == 1


def test_the_questions_about_the_users_own_agent_reject_bad_answers_and_write_good_ones(project):
    project.agent("return 'It is: 5 # days' if 'long' in text else 'Ask me about parcels.'")
    answers = [
        ("Your agent", "cobol"),
        ("Your agent", "Python"),
        ("Function", "agent.py"),
        ("Function", ""),
        ("would say", 'How long: "really"?'),
        ("right reply", ""),
        ("right reply", "is: 5 # days"),
        ("secrets", "sk-abc-123"),
        ("secrets", "SHOP_TOKEN, OPENAI_API_KEY"),
    ]
    code, screen = run_init_in_terminal(project, answers)
    assert code == 0 and "expected module:function" in screen and "not their values" in screen
    assert list(read_gate_step(project)["env"]) == ["SHOP_TOKEN", "OPENAI_API_KEY"]
    result = project.run()
    assert (result.code, result.cases["first"]["passes"], len(result.cases)) == (0, 1, 3)


def test_enter_at_every_question_leaves_a_sample_with_its_baseline(project):
    code, _ = run_init_in_terminal(project, [("Your agent", ""), ("baseline", "")])
    assert code == 0 and (project / ".agentgate/baseline.json").exists()


@pytest.mark.parametrize("key", ["\x03", "\x04"], ids=["ctrl-c", "ctrl-d"])
def test_leaving_at_the_last_question_writes_nothing(project, key):
    answers = [("Your agent", "http"), ("Address", ""), ("starts it", "./serve"), ("would say", "")]
    code, screen = run_init_in_terminal(project, [*answers, ("secrets", key)])
    assert (code, read_files(project)) == (4, {}) and "Traceback" not in screen


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Add `--yes`"),
        (["--yes", "--agent", "http", "--target", "localhost:80"], "expected an address"),
        (["--yes", "--agent", "prompt", "--model", "opnai:x"], "Did you mean openai?"),
        (["--yes", "--agent", "command", "--target", "a\nb"], "line break"),
        (["--yes", "--agent", "http", "--target", "https://me:pw@example.invalid"], "holds a password"),
        (["--yes", "--agent", "http", "--target", "https://example.invalid?key=abcdef12"], "or key"),
        (["--yes", "--agent", "command", "--target", f"env KEY=sk-{'a' * 20} ./agent"], "or key"),
        (["--yes", "--agent", "prompt", "--target", "evals/cases.yaml"], "where the cases go"),
        (["--yes", "--agent", "command", "--target", "caf\udce9"], "not UTF-8"),
        (["--yes", "agentgate.yaml"], "takes a folder"),
        (["--yes", "--agent", "prompt", "--target", "."], "cannot be that file"),
        (["--yes", "--target", "a:b"], "needs `--agent`"),
        (["--yes", "--model", "openai:x"], "is for a `prompt` agent"),
        (["--yes", "--action", "me/gate"], "owner/repository@"),
        (["--yes", "${{ github.token }}"], "cannot name this folder"),
    ],
)
def test_bad_usage_writes_nothing(project, arguments, message):
    result = project.cli("init", *arguments)
    assert (result.code, read_files(project)) == (2, {}) and message in result.err, result.text


def test_a_file_that_cannot_be_written_leaves_none_of_the_others(project):
    project.write(".github", "a file")
    result = project.cli("init", "--yes")
    assert (result.code, list(read_files(project))) == (2, [".github"]) and "a file stands" in result.err


def test_a_broken_config_is_reported_and_gets_no_workflow(project):
    project.write("agentgate.yaml", "version: 1\nagnet: {}\n")
    result = project.cli("init", "--yes")
    assert (result.code, len(read_files(project))) == (2, 1) and "agentgate.yaml:2" in result.err


def test_a_configs_variables_and_keys_are_named_and_no_value_is_written(project):
    agent = {"type": "http", "url": "http://localhost:${PORT}/", "headers": {"x-key": "${SHOP_TOKEN}"}}
    project.config([{"input": "a", "checks": [{"judge": "Good."}]}], agent=agent, judge="anthropic:m")
    result = init(project, SHOP_TOKEN="canary-0123456789")
    assert list(read_gate_step(project)["env"]) == ["PORT", "SHOP_TOKEN", "ANTHROPIC_API_KEY"]
    assert b"canary" not in b"".join(read_files(project).values()) and "canary" not in result.text
    assert "nothing listens at your agent's address" in result.out


@pytest.mark.parametrize("name", ["anthropic-agent", "langchain-agent", "openai-agent", "triage-agent"])
def test_an_agentura_project_gets_a_workflow_and_is_not_changed(project, name):
    shutil.copytree(shared(f"agentura/{name}"), project.folder, dirs_exist_ok=True)
    before = read_files(project)
    assert "Found agentura.yaml" in init(project, GROQ_API_KEY="gsk-0123456789").out
    assert before.items() <= read_files(project).items() and not (project / "agentgate.yaml").exists()
    assert read_gate_inputs(project)["config"] == "agentura.yaml"
    assert "GROQ_API_KEY" in read_gate_step(project)["env"]


def test_fixtures_get_a_workflow_that_names_a_model(project):
    shutil.copytree(shared("agentcarousel"), project.folder, dirs_exist_ok=True)
    code, screen = run_init_in_terminal(project, [("Model that answers", "claude-haiku-4-5")])
    assert code == 0 and "`agentgate run fixtures --model claude-haiku-4-5`" in screen
    assert read_gate_inputs(project) == {"config": "fixtures", "model": "claude-haiku-4-5"}
    assert list(read_gate_step(project)["env"]) == ["ANTHROPIC_API_KEY"]
