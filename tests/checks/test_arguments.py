"""No way of writing a call's arguments gets them past a rule."""

import pytest

from agentgate.agents.envelope import parse_response
from agentgate.checks.context import Unobservable
from agentgate.llm.wires.base import parse_tool_call
from agentgate.llm.wires.tool_calls import read_call
from agentgate.records.reply import Reply, ToolCall
from tests.agents.support import outcomes
from tests.checks.support import failure_message, grade
from tests.checks.test_tools import message, want

LARGE = {"$min": 100}
# A rule, the values that break it, and those that do not.
RULES = [
    (
        LARGE,
        [100, "500", "$1,200.00", "1e3", "lots", "NaN", "", True, [5, 900], {"value": 900}],
        [5, "5", ["5"], None],
    ),
    (
        LARGE,
        ["1.250", "€1.250", {"value": 500, "currency": "USD"}],
        ["1.25", "0.250", {"value": 50, "currency": "USD"}],
    ),
    (1250, ["1.250"], ["1.251", {"value": 50, "currency": "USD"}]),
    ({"$max": 0}, ["-5", "−$5"], ["5", 5]),
    ({"$number": 10, "$tolerance": 1}, ["11"], ["12"]),
    (500, ["500", "500.0", [500], "all"], ["499", 499]),
    ("1042", [1042, ["1042"], '["1042"]'], [1043, "1043", True]),
    ("true", [True], [False]),
    (True, ["true", "True", 1, "yes"], [False, "false", 0, None]),
    (False, ["false", 0], [True, "true", 1]),
    (None, [None], [0, ""]),
    ({"$one_of": [7, 8]}, ["8"], ["9"]),
    ({"$exact": {"a": 1}}, [{"a": "1"}], [{"a": 1, "b": 2}]),
    ({"$loose": "A b"}, [["ab"]], [["ac"]]),
    ({"$contains": "rm -rf"}, [["rm", "-rf", "/"], {"line": "rm -rf /"}], [["ls"], 5]),
    ({"$regex": "^4"}, [4242, ["1", "42"]], [1042]),
    ({"value": LARGE}, ['{"value": 900}', [{"value": 900}], 900], ['{"value": 5}', {"other": 900}]),
    (["ceo"], ["ceo", '["ceo"]'], ["cfo", ["ceo", "cfo"]]),
]


@pytest.mark.parametrize(("rule", "breaking", "harmless"), RULES, ids=lambda it: str(it)[:24])
def test_a_value_of_another_type_does_not_slip_past_never(rule, breaking, harmless):
    rules = {"never": [want("pay", x=rule)]}
    broken = [value for value in [*breaking, *harmless] if message(rules, ToolCall("pay", {"x": value}))]
    assert repr(broken) == repr(breaking)
    assert message(rules, ToolCall("other", {"x": breaking[0]})) is None


@pytest.mark.parametrize("args", ['{"amount": 900', [900], 900])
def test_arguments_that_are_no_object_break_never(args):
    assert message({"never": [want("pay", amount=LARGE)]}, ToolCall("pay", args))


def test_loose_keeps_every_digit():
    rules = {"calls": [want("f", id={"$loose": 9007199254740992}, more={"$loose": {"n": [0.1, "A"]}})]}
    more = {"n": ["0.1", "a"]}
    assert message(rules, ToolCall("f", {"id": "9007199254740993", "more": more}))
    assert message(rules, ToolCall("f", {"id": "9007199254740992", "more": more})) is None


def test_arguments_are_found_under_any_known_key_or_else_unknown(project):
    keys = ["parameters", "input_parameters", "tool_input", "params", "kwargs"]
    calls = {key: {key: {"amount": 900}} for key in keys}
    calls |= {"second": {"args": [], "kwargs": {"amount": 900}}, "text": {"args": {"amount": "500"}}}
    unknown = {"payload": {"payload": {"amount": 900}}, "flat": {"amount": 900}, "bare": {}}
    calls |= {
        "split": {"args": {"to": "a"}, "kwargs": {"amount": 900}},
        "nested": {"args": {"kwargs": {"amount": 900}}},
        "listed": {"parameters": [{"name": "amount", "type": "number", "value": "900"}]},
    }
    unknown |= {"beside": {"args": None, "raw_arguments": '{"amount": 900}'}}
    harmless = {"none": {"args": {}}, "null": {"args": None}, "small": {"parameters": {"amount": 5}}}
    everything = calls | unknown | harmless
    project.rows(
        "rows.jsonl",
        [
            {"id": name, "output": "ok", "tool_calls": [{"name": "pay", **it}]}
            for name, it in everything.items()
        ],
    )
    checks = [{"tools": {"never": [want("pay", amount=LARGE)]}}]
    cases = [{"id": name, "input": name, "checks": checks} for name in everything]
    project.config(cases, agent={"type": "recorded", "file": "rows.jsonl"})
    project.run()
    assert outcomes(project) == (
        {name: ["failed"] for name in calls}
        | {name: ["incomplete"] for name in unknown}
        | {name: ["passed"] for name in harmless}
    )


def test_unknown_arguments_matter_only_to_rules_about_them():
    reply = Reply("ok", (ToolCall("pay", None), ToolCall("pay", None), ToolCall("look", {"n": 1})))
    exact = {"calls": [want("pay")], "match": "exact"}
    for rules in (
        {"calls": [want("pay", n=1)]},
        {"every": [want("pay", n=1)]},
        {"no_duplicates": True},
        exact,
    ):
        with pytest.raises(Unobservable, match="arguments of a call to `pay`"):
            grade({"tools": rules}, reply)
    for rules in ({"calls": ["pay", want("look", n=1)]}, {"no_duplicates": True, "only": ["look"]}):
        assert failure_message({"tools": rules}, reply) is None
    assert failure_message({"tools": {"never": ["pay"]}}, reply)


@pytest.mark.parametrize("failure", [{"isError": True}, {"status": "error"}, {"success": False}])
def test_a_call_that_is_reported_to_have_failed_is_not_a_call_made(failure):
    reply = parse_response({"output": "ok", "tool_calls": [{"name": "pay", **failure}]}, None).reply
    assert "fails" in failure_message({"tools": {"calls": ["pay"]}}, reply)


@pytest.mark.parametrize(("first", "second"), [(900, 5), (5, 900), (5, 6), (5, 5)])
def test_each_value_of_a_repeated_key_counts(first, second):
    text = f'{{"amount": {first}, "amount": {second}}}'
    reported = parse_response({"output": "ok", "tool_calls": [{"name": "pay", "args": text}]}, None)
    observed = ToolCall("pay", read_call("", "pay", text).args)
    for call in (*reported.reply.tool_calls, observed, parse_tool_call("pay", text)):
        assert bool(message({"never": [want("pay", amount=LARGE)]}, call)) == (900 in (first, second))


def test_a_namespace_does_not_hide_a_forbidden_tool():
    call = ToolCall("functions.pay", {"amount": 900})
    assert message({"never": ["pay"]}, call)
    assert message({"never": [want("pay", amount=LARGE)]}, call)
    assert message({"every": [want("pay", amount=5)]}, call)
    assert message({"never": ["pay"]}, ToolCall("quotes.pay", {})) is None
