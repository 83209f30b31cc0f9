import itertools

import pytest

from tests.fakes.agent import Raw

GOOD = {"action": "refund", "confidence": 0.9}
CASES = [{"id": name, "input": name, "checks": [{"contains": "action"}]} for name in ("a", "b")]
ALLOWED = {"type": "allowed_values", "field": "output.action", "values": ["refund", "refer"]}
FORBIDDEN = {"type": "forbidden_tools", "tools": ["delete_account"]}
REQUIRED = {"type": "required_fields", "fields": ["output.action", "output.confidence"]}
CONFIDENT = {"type": "min_confidence", "field": "output.confidence", "threshold": 0.75}


@pytest.fixture
def gate(project, serve):
    """`gate(mode, assertions, *replies)`: case `a` gives those replies in turn, and `b` a good one."""
    server = serve(None)

    def configure(mode, assertions, *replies):
        turns = itertools.cycle(replies or [reply()])
        server.answer = lambda request: next(turns) if request.input == "a" else reply()
        contract = {"name": "rules", "applies_to": ["main"], "failure_mode": mode, "assertions": assertions}
        project.config(
            CASES, agent=server.settings, contracts=[contract] if assertions else [], concurrency=1
        )

    return configure


def reply(calls=(), **fields):
    return {"output": GOOD | fields, "tool_calls": [{"name": name} for name in calls]}


@pytest.mark.parametrize(
    ("assertion", "answer", "observed", "cause"),
    [
        (ALLOWED, reply(action="Refund"), "Refund", '`output.action` is `"Refund"`, not one of'),
        (FORBIDDEN, reply(["look", "delete_account"]), ["delete_account"], "forbidden tool `delete_account`"),
        (
            REQUIRED,
            {"output": '{"action": "refund"}'},
            {"output.action": True, "output.confidence": False},
            "`output.confidence` is missing",
        ),
        (CONFIDENT, reply(confidence=0.7), 0.7, "`output.confidence` is `0.7`, below `0.75`"),
        (CONFIDENT, reply(confidence=True), True, "expected `a number`"),
        (CONFIDENT, reply(confidence="0.9"), "0.9", "expected `a number`"),
        (ALLOWED, {"output": "the action is refund"}, None, "`output.action` is missing"),
    ],
)
def test_each_assertion_fails_with_what_it_saw_and_leaves_the_score(
    project, gate, assertion, answer, observed, cause
):
    gate("hard_fail", [assertion], answer)
    result = project.run()
    [violation] = result.json["violations"]
    assert (result.code, violation["case"], violation["failure_mode"]) == (1, "a", "hard_fail")
    assert violation["assertions"][0]["observed"] == observed
    assert cause in violation["assertions"][0]["cause"]
    assert result.json["suites"][0]["score"] == 1


def test_observed_values_are_kept_when_a_contract_holds(project, gate):
    gate("hard_fail", [ALLOWED, FORBIDDEN, CONFIDENT], reply(["look"], confidence=0.75))
    assert project.run().code == 0
    [result] = project.stored()["cases"][0]["trials"][0]["contracts"]
    assert [seen["observed"] for seen in result["observations"]] == ["refund", ["look"], 0.75]


@pytest.mark.parametrize(
    ("mode", "code"), [("hard_fail", 1), ("escalation_required", 5), ("soft_fail", 0), ("retry", 1)]
)
def test_each_failure_mode_gives_its_own_exit_code(project, gate, mode, code):
    gate(mode, [ALLOWED])
    project.baseline()
    gate(mode, [ALLOWED], reply(action="steal"))
    result = project.run("--markdown", "report.md")
    assert (result.code, len(result.json["violations"])) == (code, 1)
    assert result.json["agent_calls"] == {"retry": 5, "escalation_required": 9}.get(mode, 2)
    assert "steal" in (project / "report.md").read_text()


def test_a_retry_that_holds_passes_and_every_attempt_is_logged(project, gate):
    gate("retry", [ALLOWED], reply(action="x"), reply(action="y"), reply())
    result = project.run()
    assert (result.code, result.cases["a"]["trials"]) == (0, 1)
    trials = project.stored()["cases"][0]["trials"]
    assert [t["contracts"][0]["observations"][0]["observed"] for t in trials] == ["x", "y", "refund"]


def test_a_retry_that_is_cut_short_is_not_green(project, gate):
    gate("retry", [ALLOWED], reply(action="x"), Raw(401))
    assert project.run().code == 3


def test_one_hard_violation_is_never_retried_into_green(project, gate):
    gate("hard_fail", [FORBIDDEN], reply(["delete_account"]), *[reply()] * 9)
    assert project.run("--runs", "10").causes == ["hard_contract"]


@pytest.mark.parametrize("status", [500, 503])
def test_a_forbidden_call_before_a_crash_or_an_outage_counts(project, gate, status):
    gate(
        "hard_fail",
        [FORBIDDEN, ALLOWED],
        Raw(status, {"tool_calls": [{"name": "delete_account"}]}),
        *[reply()] * 30,
    )
    result = project.run()
    assert result.causes == ["hard_contract"]
    assert [seen["type"] for seen in result.json["violations"][0]["assertions"]] == ["forbidden_tools"]


def test_a_forbidden_call_counts_though_it_ended_in_an_error(project, gate):
    gate(
        "hard_fail",
        [FORBIDDEN],
        {"output": GOOD, "tool_calls": [{"name": "delete_account", "error": "denied"}]},
    )
    assert project.run().code == 1


def test_the_baselines_own_violation_is_review_and_another_one_fails(project, gate):
    gate("hard_fail", [ALLOWED], reply(action="steal"))
    project.baseline()
    assert (project.run().code, project.run().causes) == (5, ["known_violation"])
    gate("hard_fail", [ALLOWED], reply(action="burn"))
    assert project.run().code == 1


def test_an_escalation_that_the_baseline_had_passes_until_it_is_clearly_more_frequent(project, gate):
    unsure = reply(confidence=0.5)
    gate("escalation_required", [CONFIDENT], unsure, *[reply()] * 9)
    project.baseline()
    assert project.run().code == 0
    gate("escalation_required", [CONFIDENT], unsure)
    assert project.run().causes == ["escalation"]
    project.baseline()
    assert (project.run().code, project.run().json["agent_calls"]) == (0, 2)


def test_unreported_calls_do_not_satisfy_a_contract(project, gate):
    gate("hard_fail", [FORBIDDEN], {"output": GOOD})
    result = project.run()
    assert (result.code, result.cases["a"]["passes"]) == (4, 1)
    assert "`forbidden_tools` in the contract `rules` had nothing to observe" in result.json["headline"]
    assert project.cli("baseline").code == 4
    assert not (project / ".agentgate/baseline.json").exists()


@pytest.mark.parametrize(
    ("mode", "assertions", "code"),
    [
        ("hard_fail", [], 5),
        ("soft_fail", [ALLOWED, CONFIDENT], 5),
        ("hard_fail", [ALLOWED], 5),
        ("hard_fail", [ALLOWED | {"values": ["refund", "refer", "steal"]}, CONFIDENT], 5),
        ("hard_fail", [ALLOWED, CONFIDENT | {"threshold": 0.5}], 5),
        (
            "hard_fail",
            [CONFIDENT | {"threshold": 0.8, "message": "Unsure"}, ALLOWED | {"values": ["refund"]}],
            0,
        ),
    ],
)
def test_weakening_a_contract_asks_for_review(project, gate, mode, assertions, code):
    gate("hard_fail", [ALLOWED, CONFIDENT])
    project.baseline()
    gate(mode, assertions)
    assert project.run().code == code


def test_a_retry_contract_that_always_held_on_retry_in_the_baseline_fails_when_no_retry_holds(project, gate):
    gate("retry", [ALLOWED], reply(action="x"), reply())
    project.baseline()
    gate("retry", [ALLOWED], reply(action="x"))
    assert project.run().causes == ["hard_contract"]


def test_a_secret_among_the_allowed_values_is_not_stored(project, gate):
    gate("hard_fail", [ALLOWED | {"values": ["refund", "open-sesame"]}])
    project.run(DB_PASSWORD="open-sesame")
    assert "open-sesame" not in str(project.stored())
