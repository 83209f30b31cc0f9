"""Each rule at its boundary, where changing one operator in a check would change a verdict."""

import pytest

from agentgate.checks.context import Unobservable
from agentgate.checks.tools import check_tools
from agentgate.errors import UsageError
from agentgate.records.reply import ToolCall
from tests.checks.support import failure_message, grade, load_check
from tests.checks.test_tools import RULES, call, message, want

A, B = call("a"), call("b")
LOOSE = {"$loose": {"k": "A", "l": ["b", "c"]}}


@pytest.mark.parametrize(
    ("rule", "matching", "others"),
    [
        ({"$min": 1, "$max": 3}, [1, 3], [0, 4, "2"]),
        ({"$number": 10**15}, [10**15], [10**15 + 1]),
        ({"$one_of": [1, 2]}, [2], [3]),
        (
            LOOSE,
            [{"k": "a", "l": ["B", "C"]}],
            [
                {"k": "x", "l": ["b", "c"]},
                {"k": "a", "l": ["b", "x"]},
                {"k": "a", "l": ["b"]},
                {"k": "a", "l": 1},
                {"k": "a"},
                "a",
            ],
        ),
    ],
)
def test_a_matcher_takes_just_its_values(rule, matching, others):
    rules = {"every": [want("a", x=rule)]}
    assert [value for value in [*matching, *others] if not message(rules, call("a", x=value), B)] == matching


@pytest.mark.parametrize(
    ("rule", "breaking", "harmless"),
    [
        (["a", 1], ["a", "1"], ["a", "2"]),
        ({"k": 1}, [{"k": 2}, {"k": 1}], [{"k": 2}, {"k": 3}]),
        ({"k": 1, "l": 2}, {"k": "1", "l": 2}, {"k": "1", "l": 3}),
        ("a", '["b", "a"]', '["b"]'),
        ({"$min": 1, "$max": 3}, "2", "4"),
        ({"$one_of": [{"k": 1}]}, {"k": "1"}, {"k": 1, "l": 2}),
    ],
)
def test_never_needs_every_part_of_its_rule(rule, breaking, harmless):
    rules = {"never": [want("a", x=rule)]}
    assert message(rules, call("a", x=breaking, more=1))
    assert message(rules, call("a", x=harmless)) is None


@pytest.mark.parametrize(
    ("count", "allowed"),
    [
        (2, [2]),
        (0, [0]),
        ({"at_least": 2}, [2, 3]),
        ({"at_most": 1}, [0, 1]),
        ({"at_least": 1, "at_most": 1}, [1]),
    ],
)
def test_counts_include_their_ends(count, allowed):
    assert [made for made in range(4) if not message({"counts": {"a": count}}, B, *[A] * made)] == allowed


def test_before_needs_a_call_that_worked_in_an_earlier_message():
    rules = {"before": ["a", "b"]}
    first, second = (ToolCall("a", {}, batch=1), ToolCall("b", {}, batch=2))
    for calls in ([A, B], [call("c"), A, B], [A], [first, second], [first, B], [A, second]):
        assert message(rules, *calls) is None
    failed = call("a", error="denied")
    for earlier in (call("c"), failed, ToolCall("a", {}, seen="asked"), ToolCall("a", {}, batch=2)):
        assert "called before" in message(rules, earlier, second)
    assert message(rules | {"include_errors": True}, failed, B) is None


@pytest.mark.parametrize("reason", ["unfinished", "has_gap"])
def test_an_incomplete_list_fails_only_for_what_no_other_call_could_mend(reason):
    def fails(rules, *calls):
        return bool(check_tools(RULES.validate_python(rules), calls, **{reason: True}))

    exact = {"calls": ["a", "c"], "order": "exact"}
    assert not any([fails({"counts": {"a": 2}}, A), fails({"calls": ["a"]}, B), fails(exact, A)])
    assert all([fails({"counts": {"a": 1}}, A, A), fails({"calls": []}, A), fails(exact, A, B)])
    assert fails({"before": ["a", "b"]}, B) == (reason == "unfinished")


def test_a_call_that_a_model_asked_for_breaks_an_empty_list_even_if_it_failed():
    asked = ToolCall("a", {}, error="denied", batch=1)
    assert message({"calls": []}, asked)
    assert message({"calls": []}, ToolCall("a", {}, error="denied", seen="hosted"))
    assert message({"calls": [], "only": ["b"]}, asked) is None
    assert message({"calls": []}, call("a", error="denied")) is None


@pytest.mark.parametrize(
    "check",
    [
        "tools: {counts: {a: {at_least: 0}}}",
        "tools: {counts: {a: {at_least: 2, at_most: 1}}}",
        "tools: {counts: {a: {exactly: 1, at_most: 2}}}",
        "tools: {calls: [a], only: [b]}",
        "tools: {never: {name: a, args: {n: {$min: 2, $max: 1}}}}",
        "json_schema: {properties: {a: {items: {requried: [b]}}}}",
        "number: '<5'",
        "number: '#DIV/0!'",
    ],
)
def test_a_rule_that_could_not_mean_what_it_says_is_refused(check):
    with pytest.raises(UsageError):
        load_check(check)


def test_a_transcript_is_noticed_among_other_things():
    output = {"ok": True, "log": [1, {"role": "tool", "content": "Paris"}]}
    with pytest.raises(Unobservable):
        grade("contains: Paris", output)
    assert failure_message("contains: Paris", [{"type": "text", "text": "a"}, "Paris"]) is None


def test_never_honours_its_own_match_mode():
    rules = {"never": [want("a", x=1) | {"match": "exact"}]}
    assert message(rules, call("a", x="1"))
    assert message(rules, call("a", x=1, y=2)) is None


def test_values_at_the_edge():
    assert failure_message({"number": 10**15}, str(10**15)) is None
    assert failure_message({"number": "#### 18"}, "18") is None
    assert failure_message({"equals": {"a": {"$any": True}}}, {"a": 1})
    assert failure_message({"not_regex": "can't"}, {"a": "plain", "b": "can’t"})
    assert failure_message({"not_regex": "x|[“”]"}, "“é”")
    assert failure_message({"regex": "^a$"}, "A")
    assert (
        failure_message(
            {"one_of": ["a", {"role": "assistant", "content": "b"}]}, {"role": "assistant", "content": "b"}
        )
        is None
    )
