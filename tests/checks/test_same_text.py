"""Text that a person reads as the same compares the same."""

import pytest

from agentgate.records.reply import ToolCall
from tests.checks.support import failure_message
from tests.checks.test_tools import message, want

ALIKE = [
    ("I can't help", "I can’t help"),
    ('say "no"', "say “no”"),
    ("e-mail", "e\u2011mail"),
    ("I can't", "I can\u00b4t"),
    ("5 \u00b5g", "5 \u03bcg"),
    ("no", "\U0001d427\U0001d428"),
    ("9-5", "9–5"),
    ("25 kg", "25\u202fkg"),
    ("password", "pass\u200bwo\u00adrd"),
    ("file 12...", "ﬁle １２…"),
    ("São", "Sa\u0303o"),
    ("a\nb", "a\r\nb"),
]


@pytest.mark.parametrize(("written", "reply"), [*ALIKE, *(pair[::-1] for pair in ALIKE)])
def test_either_spelling_stands_for_the_other(written, reply):
    for kind in ("equals", "contains", "fuzzy"):
        assert failure_message({kind: written}, reply) is None
    assert failure_message({"equals": {"a": [written]}}, {"a": [reply]}) is None
    assert failure_message({"not_contains": written}, reply)
    for rule in (written, {"$one_of": [written]}, {"$contains": written}, {"$loose": written}):
        assert message({"calls": [want("f", to=rule)]}, ToolCall("f", {"to": reply})) is None
        assert message({"never": [want("f", to=rule)]}, ToolCall("f", {"to": reply}))
    assert message({"no_duplicates": True}, ToolCall("f", {"to": reply}), ToolCall("f", {"to": written}))


@pytest.mark.parametrize(("pattern", "reply"), [*ALIKE[:-1], ("can’t", "can't"), ("Sa\u0303o", "São")])
def test_a_pattern_finds_what_a_person_reads(pattern, reply):
    assert failure_message({"regex": pattern}, reply) is None
    assert failure_message({"not_regex": pattern}, reply)


def test_accents_in_keys_compare_equal():
    assert failure_message({"equals": {"São": 1}}, {"Sa\u0303o": 1}) is None
    assert failure_message({"equals": {"Sa\u0303o": 1}}, {"São": 1}) is None


def test_a_check_about_the_characters_themselves_tells_them_apart():
    assert failure_message({"not_contains": "—"}, "e-mail") is None
    assert failure_message({"not_contains": "\u200b"}, "ab") is None
    assert failure_message({"not_contains": "\u200b"}, "a\u200bb")
    assert failure_message({"not_regex": "[“”]"}, '"é"') is None
    assert failure_message({"contains": "’"}, "can't")
    for pattern in (r"^[\x00-\x7f]*$", "^[ -~]+$", "^[^’]*$", "^(?!.*’)", "^[a-z']+$"):
        assert failure_message({"regex": pattern}, "can’t")
    for kind in ("equals", "contains"):
        assert failure_message({kind: "can't", "exact_characters": True}, "can’t")
    assert failure_message({"not_contains": "can't", "exact_characters": True}, "can’t") is None
    assert failure_message({"equals": "102"}, "10²")
    assert message({"calls": [want("f", to={"$exact": "a-1"})]}, ToolCall("f", {"to": "a–1"}))


@pytest.mark.parametrize(
    "reply",
    [
        "I **can't** go",
        "I _can't_ go",
        "I ***can't*** go",
        "I can&#39;t&nbsp;go",
        "I can't \n go",
        "I *can't\ngo*",
    ],
)
def test_markup_does_not_hide_forbidden_text(reply):
    check = {"not_contains": "I can't go"}
    assert failure_message(check, reply)
    assert failure_message(check, {"note": reply})
    assert failure_message(check | {"exact_characters": True}, reply) is None


@pytest.mark.parametrize(
    ("text", "reply"), [("234", "2*3*4"), ("abc", "a_b_c"), ("42", "4\n2"), ("a b", "a\n\nb")]
)
def test_what_is_shown_apart_is_not_joined(text, reply):
    assert failure_message({"not_contains": text}, reply) is None
