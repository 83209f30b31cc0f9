"""With the runner's debug switch on, agentgate's log records appear in the job's log."""

from tests.action.scenario import ECHO, HARMLESS, config

# Only the config says that the first is a secret. The second is in a variable that is named like one.
CONFIG_SECRET = "plum-7c41e9b2"
ENVIRONMENT_SECRET = "fig-90d3a6f5c1"


def test_log_records_become_debug_commands_with_their_secrets_masked(scenario):
    # The path of the config is logged, so secrets in the names of its folders reach a log record.
    folder = f"{CONFIG_SECRET}/{ENVIRONMENT_SECRET}"
    files = ECHO | {"agentgate.yaml": config(secrets=["TENANT"])}
    commit = scenario.commit({f"{folder}/{name}": text for name, text in files.items()})
    environment = {"RUNNER_DEBUG": "1", "TENANT": CONFIG_SECRET, "DEPLOY_TOKEN": ENVIRONMENT_SECRET}
    step = scenario.run(commit, inputs={"config": f"{folder}/agentgate.yaml"}, env=environment)
    assert step.result == (0, "pass"), step.log
    messages = [command.message for command in step.commands("debug")]
    assert "agentgate.action.project_job: Loaded 4 cases from [masked]/[masked]/agentgate.yaml" in messages
    assert any(message.startswith("agentgate.api.") for message in messages)
    for secret in (CONFIG_SECRET, ENVIRONMENT_SECRET, step.job.token, step.job.env["ACTIONS_RUNTIME_TOKEN"]):
        assert secret not in step.log


def test_a_line_break_in_a_log_record_cannot_start_another_command(scenario):
    folder = "a\n::warning::b"
    commit = scenario.commit({f"{folder}/{name}": text for name, text in ECHO.items()})
    step = scenario.run(commit, inputs={"config": f"{folder}/agentgate.yaml"}, env={"RUNNER_DEBUG": "1"})
    assert any("::warning::b" in command.message for command in step.commands("debug")), step.log
    assert not step.commands("warning")


def test_nothing_is_logged_without_the_switch(gated):
    step = gated.run(gated.pull(HARMLESS))
    assert step.result == (0, "pass") and "::debug::" not in step.log
