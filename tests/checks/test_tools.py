import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter

from agentgate.checks.tools import ToolRules, check_tools
from agentgate.records.reply import ToolCall
from tests import tau

RULES = TypeAdapter(ToolRules)


def call(name, error="", **args):
    return ToolCall(name, args, error=error)


def want(name, **args):
    return {"name": name, "args": args}


def message(rules, *calls):
    failure = check_tools(RULES.validate_python(rules), calls)
    return failure and str(failure.message())


@pytest.mark.parametrize(
    ("rules", "calls"),
    [
        ({"calls": ["a", "c"]}, [call("a"), call("b"), call("c")]),
        ({"calls": ["c", "a"], "order": "any"}, [call("a"), call("b"), call("c")]),
        ({"calls": ["a"], "order": "exact", "only": ["a"]}, [call("think"), call("a")]),
        ({"calls": ["look", "a"], "order": "exact", "only": ["a"]}, [call("a")]),
        ({"calls": ["a"], "order": "exact"}, [call("a", error="timeout"), call("a")]),
        ({"calls": ["a"], "include_errors": True}, [call("a", error="timeout")]),
        ({"calls": [want("a", to={"city": "Oslo"})]}, [call("a", to={"city": "Oslo", "zip": 1}, n=2)]),
        ({"calls": [want("a", legs=[{"n": 1}])]}, [call("a", legs=[{"n": 1, "seat": "4A"}])]),
        ({"calls": [{"name": "a", "arguments": '{"n": 1}'}]}, [call("a", n=1)]),
        ({"calls": []}, []),
    ],
)
def test_matching_calls_pass(rules, calls):
    assert message(rules, *calls) is None


@pytest.mark.parametrize(
    ("rules", "calls", "said"),
    [
        (
            {"calls": [want("pay", amount=25)]},
            [call("pay", amount=2500)],
            "`pay.amount` is `2500`, expected `25`",
        ),
        (
            {"calls": [want("pay", amount=25)]},
            [call("pay", amount="25")],
            '`pay.amount` is `"25"`, expected `25`',
        ),
        ({"calls": [want("pay", now=True)]}, [call("pay", now=1)], "`pay.now` is `1`, expected `true`"),
        ({"calls": [want("pay", to=None)]}, [call("pay")], "`pay.to` is missing"),
        ({"calls": [want("a", legs=[1])]}, [call("a", legs=[1, 2])], "`a.legs` is `[1, 2]`, expected `[1]`"),
        ({"calls": [want("a", x=1, y=1)]}, [call("a", x=2, y=2), call("a", x=1, y=3)], "`a.y` is `3`"),
        ({"calls": [want("a", x=1)]}, [ToolCall("a", '{"x": 1')], 'expected `{"x": 1}`'),
        ({"calls": ["a", "b"]}, [call("b"), call("a")], "in the order `b, a`, expected `a, b`"),
        ({"calls": ["a"]}, [call("b")], "a call to `a` is missing; expected `a()`, the calls were `b`"),
        ({"calls": ["a"]}, [call("a", error="denied")], "a call to `a` is missing"),
        ({"calls": ["a"], "order": "exact"}, [call("a"), call("b")], "an extra call to `b`"),
        (
            {"calls": ["a"], "order": "exact"},
            [call("a", n=1)] * 2,
            '`a({"n": 1}) 2 times`, expected `1 time`',
        ),
        ({"calls": []}, [call("a")], "an extra call to `a`"),
    ],
)
def test_a_failure_shows_expected_against_actual(rules, calls, said):
    assert said in message(rules, *calls)


def test_generated_arguments_and_key_order_do_not_matter():
    assert message({"calls": [want("search", limit=5)]}, call("search", q="shoes", limit=5.0)) is None


def test_repeated_calls_are_paired_one_to_one():
    assert message({"calls": ["f", want("f", x=1)], "order": "any"}, call("f", x=1), call("f", x=2)) is None
    assert "is missing" in message({"calls": [want("f", x=1)] * 2, "order": "any"}, call("f", x=1))


def test_no_calls_fail_and_no_report_is_incomplete(project):
    project.config([{"input": "?", "checks": [{"tools": {"calls": [want("search", limit=5)]}}]}])
    project.agent("return {'output': 'ok', 'tool_calls': []}")
    assert project.run().code == 1
    project.config([{"input": "?", "checks": [{"tools": {"calls": []}}]}])
    assert project.run().code == 0
    project.agent("return 'ok'")
    result = project.run()
    assert result.code == 4
    assert "did not report its tool calls" in result.out


_names, _args = st.sampled_from("fg"), st.dictionaries(st.sampled_from("xy"), st.integers(0, 1))


@settings(max_examples=600)
@given(
    st.lists(st.tuples(_names, _args), min_size=1, max_size=4),
    st.lists(st.tuples(_names, _args), max_size=5),
    st.sampled_from(["exact", "subsequence", "any"]),
)
def test_call_matching_agrees_with_brute_force(expected, actual, order):
    choose = itertools.permutations if order == "any" else itertools.combinations
    possible = (order != "exact" or len(expected) == len(actual)) and any(
        all(e[0] == a[0] and e[1].items() <= a[1].items() for e, a in zip(expected, picked, strict=True))
        for picked in choose(actual, len(expected))
    )
    rules = {"calls": [want(name, **args) for name, args in expected], "order": order}
    assert (message(rules, *(ToolCall(*one) for one in actual)) is None) == possible


def test_published_airline_runs_agree_with_their_reward(project):
    rows = tau.runs()
    tau.write_project(project, rows)
    cases = project.run().cases
    assert len(cases) == 200
    assert sum(cases[row["id"]]["passes"] == row["reward"] for row in rows) >= 195
