"""A drop that stopped a run early can still be accepted, and then goes through the merge queue."""

from tests.action.scenario import ECHO, agent, rows
from tests.project import echo_cases

NO_BASE = {"run-base": "false"}


def test_a_re_run_makes_the_other_trials_so_that_an_accepted_drop_can_merge(scenario):
    scenario.run(scenario.commit(ECHO | {"cases.jsonl": rows(echo_cases(36))}))
    pull = scenario.pull({"agent.py": agent("if text != 'c35': return 'wrong'")})
    first = scenario.run(pull, inputs=NO_BASE)
    assert first.result == (1, "fail") and "30 cases were not run" in scenario.comment()
    scenario.comment_command(pull, "accept")
    assert scenario.status(pull) != "success" and "re-run the job" in scenario.comment()
    again = scenario.run(pull, run=first.job.run, attempt=2, inputs=NO_BASE)
    assert again.result == (0, "pass"), again.log
    queued = scenario.hub.enqueue(pull, scenario.merge(pull.head_sha))
    assert scenario.run(queued, "merge_group", inputs=NO_BASE).result == (0, "pass")
