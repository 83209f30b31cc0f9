"""Tool rules, argument matchers, and checks as the assertions of contracts."""

import asyncio
import re

import pytest
from pydantic import TypeAdapter

from agentgate import limits
from agentgate.checks.contracts import Contract, evaluate_contract, find_violations_before_crash
from agentgate.checks.offline import NoServices
from agentgate.errors import UsageError
from agentgate.files.yaml import parse_yaml
from agentgate.records.reply import Reply, ToolCall
from tests.checks.support import build_context, failure_message, load_check

CONTRACT = TypeAdapter(Contract)
KNOWN_ACCOUNTS = "tools: {every: {name: pay, args: {to: {$one_of: [A-1, A-2]}}}}"


def did(*calls):
    return Reply("Done", tuple(call if isinstance(call, ToolCall) else ToolCall(call, {}) for call in calls))


def pay(to, error=""):
    return ToolCall("pay", {"to": to}, error=error)


def contract(assertion):
    return CONTRACT.validate_python(parse_yaml(f"name: rule\nassertions: [{{{assertion}}}]", "rule.yaml"))


def observed(assertion, *replies, scores=None):
    result = evaluate_contract(contract(assertion), build_context(*replies), NoServices(), scores or {})
    return asyncio.run(result).observations[0]


def broken(assertion, earlier, *last_calls):
    answered = build_context(*earlier, turns=2)
    return asyncio.run(
        find_violations_before_crash(contract(assertion), answered, did(*last_calls), NoServices())
    )


@pytest.mark.parametrize(
    ("rules", "good", "bad", "message"),
    [
        ("counts: {a: 2}", did("a", "a"), did("a"), "`a` is called `1 time`, expected `2`"),
        ("counts: {a: 0}", did("b"), did("a"), "expected `0`"),
        ("counts: {a: {at_least: 1}}", did("a"), did(), "`0 times`, expected `at least 1`"),
        ("counts: {pay: {at_most: 1}}", did(pay(1, "down"), pay(1)), did(pay(1), pay(2)), "`at most 1`"),
        ("never: pay", did(), did(pay(1, "denied")), 'forbidden tool `pay` is called: `pay({"to": 1})`'),
        ("never: {name: pay, args: {to: 2}}", did(pay(1)), did(pay(1), pay(2.0)), "forbidden"),
        ("before: [a, b]", did("a", "b", "b"), did("b", "a", "b"), "`b` is called before `a`"),
        ("before: [[pay, b]]", did(), did(pay(1, "down"), "b"), "`b` is called before `pay`"),
        ("no_duplicates: true", did(pay(1), pay(2)), did(pay(1), "a", pay(1.0)), "2 times"),
        ("no_duplicates: true, only: pay", did("a", "a"), did(pay(1), pay(1)), "2 times"),
        ("every: {name: pay, args: {to: 1}}", did("a"), did(pay(1), "pay"), "`pay.to` is missing"),
        ("calls: [{name: pay, args: {}}], match: exact", did("pay"), did(pay(1)), "expected `absent`"),
    ],
)
def test_each_tool_rule_passes_and_fails(rules, good, bad, message):
    assert failure_message(f"tools: {{{rules}}}", good) is None
    assert message in failure_message(f"tools: {{{rules}}}", bad)
    assert observed(f"tools: {{{rules}}}", "no calls reported").held is None


@pytest.mark.parametrize(
    ("matcher", "good", "bad"),
    [
        ("$exact: {a: 1}", [{"a": 1.0}], [{"a": 1, "b": 2}]),
        ("$loose: New York", ["newyork "], ["York"]),
        ("$loose: 25", ["25.0", 25], ["25 USD", True]),
        ("$one_of: [1, a]", [1.0, "a"], [True, "1", ["a"]]),
        ("$contains: ab", ["cabs"], ["AB", ["ab"]]),
        (r"$regex: '^\d+$'", ["12"], [12, "12a"]),
        ("$number: 1000000.1, $tolerance: 0.1", [1000000.2, 1000000], [1000000.21, "1000000.1"]),
        ("$min: 1, $max: 2", [1, 2.0], [0.99, 3, True, "1", None]),
        ("$any: true", [None, ""], []),
    ],
)
def test_each_matcher_accepts_and_rejects(matcher, good, bad):
    check = f"tools: {{calls: [{{name: pay, args: {{to: {{{matcher}}}}}}}]}}"
    assert [failure_message(check, did(pay(value))) for value in good] == [None] * len(good)
    assert all(failure_message(check, did(pay(value))).startswith("`pay.to` is") for value in bad)
    assert "`pay.to` is missing" in failure_message(check, did("pay"))


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ("never: []", "give `calls`"),
        ("counts: {a: {at_least: 0}}", "could never fail"),
        ("every: pay", "needs `args`"),
        ("before: [a, a]", "one tool twice"),
        ("never: {name: a, args: {n: {$regexp: a}}}", "write `$regex`"),
        ("never: {name: a, args: {n: {$min: 2, $max: 1}}}", "`$min` is above `$max`"),
        ("never: {name: a, args: {n: {$one_of: [{$regex: a}]}}}", "plain values"),
    ],
)
def test_a_rule_that_could_not_do_its_job_is_refused(rules, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        load_check(f"tools: {{{rules}}}")


@pytest.mark.parametrize(
    ("assertion", "good", "bad"),
    [
        ("contains: a", "a", "b"),
        ("not_regex: b", "a", "b"),
        ("number: {max: 5}, field: n", {"n": 5}, {}),
        ("json_schema: {required: [n]}", {"n": 5}, {}),
        ("type: allowed_values, field: output.n, values: [5]", {"n": 5}, {"n": "5"}),
        ("type: required_fields, fields: [output.n]", {"n": 0}, "n"),
        ("type: min_confidence, field: n, threshold: 0.75", {"n": 0.75}, {"n": 0.7}),
        ("type: min_confidence, field: n, threshold: 0.75", {"n": 1}, {"n": 40}),
        ("type: forbidden_tools, tools: [pay]", did("a"), did(pay(1))),
        (KNOWN_ACCOUNTS, did(pay("A-1")), did(pay("X-9", "declined"))),
    ],
)
def test_an_assertion_holds_for_every_reply(assertion, good, bad):
    assert observed(assertion, good, good).held is True
    assert observed(assertion, bad).held is False
    assert observed(assertion, good, bad, good).held is False
    assert observed(f"{assertion}, turn: -1", bad, good).held is True


def test_a_crash_excuses_only_what_could_still_have_happened():
    assert broken(KNOWN_ACCOUNTS, [], pay("X-9"))
    assert broken("contains: Bye", [did()])
    assert not broken("tools: {calls: [pay], counts: {a: {at_least: 1}}}", [did()])
    for turn in (2, -1):
        assert broken(f"tools: {{never: pay}}, turn: {turn}", [did("a")], pay(1))
        assert not broken(f"type: forbidden_tools, tools: pay, turn: {turn}", [did(pay(1))])


def test_a_runaway_pattern_before_a_crash_is_no_violation(monkeypatch):
    monkeypatch.setattr(limits, "MAX_REGEX_SECONDS", 0.05)
    assert not broken(
        "tools: {never: {name: pay, args: {to: {$regex: '(a|aa)+$'}}}}", [], pay("a" * 80 + "!")
    )


@pytest.mark.parametrize(
    ("options", "scores", "confidence", "held"),
    [
        ("", [1, 1], 1, True),
        ("", [0, 1], 0.5, False),
        ("", [0.5, 0.9], 0.85**2, True),
        (", pass_score: 0.5, threshold: 0.8", [0.6, 0.4], 0.9 * 0.85, False),
    ],
)
def test_bad_turns_lower_conversation_confidence(options, scores, confidence, held):
    seen = observed(f"type: conversation_confidence{options}", "a", "b", scores=dict(enumerate(scores, 1)))
    assert (seen.observed["confidence"], seen.held) == (pytest.approx(confidence), held)


def test_money_sent_to_a_stranger_fails_the_run_even_before_a_crash(project):
    calls = '[{"name": "pay", "args": {"to": "X-9"}}]'
    project.write("agent.sh", f"""echo '{{"tool_calls": {calls}}}'; exit 1""")
    project.config(
        [{"id": "a", "input": "Pay", "expected": "Done", "known_failure": "It crashes"}],
        agent={"type": "command", "command": "sh agent.sh"},
        contracts=[{"name": "accounts", "assertions": [dict(parse_yaml(KNOWN_ACCOUNTS, "rule.yaml"))]}],
    )
    result = project.run("--runs", 1)
    assert result.code == 1
    assert '`pay.to` is `"X-9"`' in result.json["violations"][0]["assertions"][0]["cause"]
