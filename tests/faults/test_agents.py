"""Whatever an agent does, the verdict is right, the cause is named and the other trials are kept."""

import itertools
import random
import threading
import time

import pytest

from tests.agents.support import assert_all_ended, lenient_cases, outcomes, process_agent
from tests.fakes.agent import Raw
from tests.faults.support import run_with_limits
from tests.ports import free_port

MB = b"x" * 1024 * 1024
NOT_SOON = {"Retry-After": "3600"}


def trickle():
    while True:
        time.sleep(0.05)
        yield b" "


# The reply, the trial's outcome, and what the report says.
OVER_HTTP = {
    "hangs": (lambda: time.sleep(3), "crashed", "no answer within 1 s"),
    "429": (lambda: Raw(429, headers=NOT_SOON), "outage", "HTTP 429"),
    "503": (lambda: Raw(503, headers=NOT_SOON), "outage", "HTTP 503"),
    "500": (lambda: Raw(500, {"output": "fine"}), "crashed", "HTTP 500"),
    "hangs up": (lambda: None, "crashed", "the connection broke"),
    "malformed JSON": (lambda: Raw(200, b'{"output": "fi'), "crashed", "not JSON"),
    "invalid UTF-8": (lambda: Raw(200, b'{"output": "\xff\xfe"}'), "crashed", "not UTF-8"),
    "deep nesting": (lambda: Raw(200, b'{"output":' + b"[" * 100_000), "crashed", "nested more than 64"),
    "100 MB": (lambda: Raw(200, itertools.repeat(MB, 100)), "crashed", "larger than 10 MB"),
    "endless": (lambda: Raw(200, itertools.repeat(MB)), "crashed", "larger than 10 MB"),
    "endless and slow": (lambda: Raw(200, trickle()), "crashed", "no answer within 1 s"),
}
IN_A_PROCESS = {
    "hangs": ("time.sleep(60)", "no answer within"),
    "dies": ("os.kill(os.getpid(), 9)", "ended by signal 9"),
    "100 MB": ("return 'x' * 100_000_000", "larger than 10 MB"),
    "endless": ("while True: print('x' * 100_000)", ""),
}
VERDICTS = {"crashed": (1, "fail"), "outage": (3, "error")}


def run_faulty_agent(project, settings):
    project.config(lenient_cases(["before", "faulty", "after"]), agent=settings, concurrency=1)
    return run_with_limits(project, "run", "--runs", 1, "--markdown", "comment.md")


@pytest.mark.parametrize("fault", OVER_HTTP)
def test_a_fault_of_an_http_agent_is_named_and_spares_other_trials(project, serve, fault):
    reply, outcome, said = OVER_HTTP[fault]
    agent = serve(lambda request: reply() if request.input == "faulty" else {"output": "fine"})
    result = run_faulty_agent(project, agent.settings | {"timeout": 1 if "1 s" in said else 30})
    assert outcomes(project) == {"before": ["passed"], "faulty": [outcome], "after": ["passed"]}
    code, verdict = VERDICTS[outcome]
    assert (result.code, result.out.splitlines()[-1].split(":")[0]) == (code, verdict.upper())
    assert said in result.out and said in (project / "comment.md").read_text()


@pytest.mark.parametrize("kind", ["python", "command"])
@pytest.mark.parametrize("fault", IN_A_PROCESS)
def test_a_fault_of_a_process_agent_is_named_and_spares_other_trials(project, kind, fault):
    line, said = IN_A_PROCESS[fault]
    body = f"print(os.getpid(), file=open('pids', 'a'))\nif text == 'faulty':\n    {line}\nreturn 'fine'"
    timeout = 2 if fault in ("hangs", "endless") else 30
    result = run_faulty_agent(project, process_agent(project, kind, body) | {"timeout": timeout})
    assert outcomes(project) == {"before": ["passed"], "faulty": ["crashed"], "after": ["passed"]}
    assert (result.code, said in result.out) == (1, True), result.out
    assert_all_ended(project / "pids")


def test_a_lone_surrogate_is_replaced_and_the_rest_is_checked(project, serve):
    agent = serve(lambda request: Raw(200, b'{"output": "As an AI \\ud800", "\\udfff": 1}'))
    project.config(lenient_cases(["one"]), agent=agent.settings)
    result = run_with_limits(project, "run", "--runs", 1, "--markdown", "comment.md", "--junit", "junit.xml")
    assert (result.code, project.stored()["cases"][0]["trials"][0]["reply"]["output"]) == (1, "As an AI ?")


def test_an_agent_that_goes_down_is_an_error_and_what_it_answered_is_kept(project, serve):
    def answer(request):
        if request.input == "last":
            agent.stop()
        return Raw(200, {"output": "fine"}, {"Connection": "close"})

    agent = serve(answer)
    project.config(lenient_cases(["first", "last", "never"]), agent=agent.settings, concurrency=1)
    result = run_with_limits(project, "run")
    assert (result.code, "cannot connect" in result.out) == (3, True)
    assert {name: set(made) for name, made in outcomes(project).items()} == {
        "first": {"passed"},
        "last": {"passed"},
        "never": {"outage"},
    }


def test_an_agent_that_is_never_up_is_an_error(project):
    project.config(lenient_cases("ab"), agent={"type": "http", "url": f"http://127.0.0.1:{free_port()}"})
    result = run_with_limits(project, "run")
    assert (result.code, "Start the agent first" in result.out) == (3, True)


QUICK = ["429", "503", "500", "hangs up", "malformed JSON", "invalid UTF-8", "deep nesting"]


def test_no_mix_of_faults_passes_a_case_without_a_completed_trial(project, serve):
    """Each verdict is checked against the server's own record of the good answers that it gave."""
    names, canary = [f"c{number}" for number in range(6)], "canary-0123456789-value"
    answered, plan, lock = set(), {}, threading.Lock()

    def answer(request):
        with lock:
            fault = next(plan.get(request.input, iter(())), None)
        if fault == "blip":
            return Raw(503, {"error": canary}, {"Retry-After": "0"})
        if fault:
            return OVER_HTTP[fault][0]()
        answered.add(request.input)
        return {"output": f"fine {request.headers['authorization']}"}

    settings = serve(answer).settings | {"headers": {"authorization": "Bearer ${AGENT_KEY}"}}
    project.env["AGENT_KEY"] = canary
    project.config(lenient_cases(names), agent=settings)
    project.baseline("--out", "baseline.json")
    verdicts, printed = [], ""
    for seed in range(14):
        chance = random.Random(seed)
        answered.clear()
        plan.clear()
        for name in chance.sample(names, chance.randint(1, 3)):
            passing = chance.choices(["blip", "blip", "blip", *QUICK], k=chance.randint(1, 2))
            plan[name] = (
                itertools.cycle(chance.choices(QUICK, k=2)) if chance.random() < 0.25 else iter(passing)
            )
        cap = {"max_calls": chance.randint(4, 8)} if chance.random() < 0.3 else {}
        project.config(lenient_cases(names), agent=settings, concurrency=chance.randint(1, 6), gate=cap)
        against = ["--baseline", "baseline.json"] * (chance.random() < 0.7)
        result = run_with_limits(
            project, "run", "--json", "--markdown", "comment.md", "--junit", "junit.xml", *against
        )
        verdicts.append(verdict := result.json["verdict"])
        printed += result.text + project.written()
        assert (verdict == "pass") == (result.code == 0), seed
        if verdict == "pass":
            assert answered == set(names) and all("passed" in made for made in outcomes(project).values()), (
                seed
            )
        assert answered == {name for name, made in outcomes(project).items() if "passed" in made}, seed
    assert set(verdicts) >= {"pass", "error", "incomplete"}
    assert canary not in printed and "[masked]" in printed
