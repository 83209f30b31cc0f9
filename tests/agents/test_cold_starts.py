"""A new worker's first call may be slow. That must neither fail a case, nor hide one that is slow."""

from tests.project import echo_cases

LIMIT = {"max_latency_ms": 600}
AGENT = """
    import functools, os, time

    @functools.cache
    def set_up():
        time.sleep(0.5)

    def answer(text):
        set_up()
        time.sleep(float(os.environ.get("SECONDS", 0.15)))
        return text

    if os.environ.get("CACHES"):
        answer = functools.cache(answer)
"""


def test_a_slow_first_call_is_no_regression_and_a_slow_case_is_one_even_behind_a_cache(project):
    project.config(echo_cases(3), suite={"checks": [LIMIT]}, concurrency=1)
    project.write("agent.py", AGENT.replace("sleep(0.5)", "sleep(0)"))
    project.baseline()
    project.write("agent.py", AGENT)
    alone = project.run("--case", "c2")
    assert alone.code == 0, alone.text
    assert project.stored()["cases"][0]["trials"][0]["outcome"] == "failed"
    slow = project.run("--case", "c2", SECONDS="0.6", CACHES="1")
    assert (slow.code, slow.cases["c2"]["passes"]) == (1, 0), slow.text


def test_a_contract_is_retried_in_a_worker_that_has_set_itself_up(project):
    project.write("agent.py", AGENT)
    contract = {"name": "quick", "failure_mode": "retry", "assertions": [LIMIT]}
    project.config(echo_cases(1), contracts=[contract], concurrency=1)
    result = project.run("--runs", 1)
    assert (result.code, result.json["agent_calls"]) == (0, 2), result.text
