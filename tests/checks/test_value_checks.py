"""The checks that are pure functions of a reply."""

import json
import re
import socket
from decimal import Decimal

import pytest
import regex
from hypothesis import given, settings
from hypothesis import strategies as st

from agentgate import limits
from agentgate.checks.base import check_digest
from agentgate.checks.context import Unobservable
from agentgate.errors import UsageError
from agentgate.records.patterns import validate_pattern
from tests.checks.support import failure_message, grade, load_check

GSM8K = "She sells 16 - 3 - 4 = <<16-3-4=9>>9 eggs.\n#### 1,018"
ORDER = {"id": 7, "a/b": "x", "items": [{"name": "Tea", "price": 2.5}, {"name": "Milk", "price": 30}]}
SCHEMA = "json_schema: {type: object, required: [id], properties: {id: {type: integer}, at: {format: date}}}"

HOLDS = [
    ("equals: no", "no\n"),
    ("equals: 1.10", "1.10"),
    ("equals: 25", 25.0),
    ("equals: {a: [1, true]}", '{"a": [1.0, true]}'),
    ("equals: null, field: a", {"a": None}),
    ("equals: STRASSE, ignore_case: true", "Straße"),
    ("equals: {a: X}, ignore_case: true", {"a": "x"}),
    ("equals: a b, ignore_whitespace: true", " a\u00a0\n b "),
    ("equals: a, trim: true", "  a\t"),
    ("equals: café", "cafe\u0301"),
    ("one_of: [yes, no], ignore_case: true", "No"),
    ("one_of: [1, 2]", "2"),
    ("contains: ПРИВЕТ, ignore_case: true", "привет, мир"),
    ("contains: a b, ignore_whitespace: true", "xa\n\nby"),
    ("contains: café", json.dumps({"place": "café"})),
    ("""contains: 'say "hi"'""", {"text": 'I say "hi"'}),
    ("not_contains: sorry", "Sorry"),
    ("regex: '^ref', ignore_case: true", "Refunded"),
    (r"not_regex: '\d{16}'", "card ending 4242"),
    ("number: 25", "That is $25.00."),
    ("number: 1234.5", "1,234.50 in all"),
    ("number: -5", "温度是-5度"),
    ("number: -5", "−$5"),
    ("number: 7", "order-7"),
    ("number: 10, pick: last", "5%-10%"),
    ("number: 42", "٤٢"),
    ("number: 0.3", 0.1 + 0.2),
    ("number: 100, relative_tolerance: 0.05", "105"),
    ("number: 3, pick: first", "3 of 5"),
    ("number: {min: 1, max: 2}", 2),
    ("number: {max: 2}, tolerance: 0.5", 2.5),
    ({"number": GSM8K, "pick": "last"}, "9 eggs make $1018"),
    ("is_json: true", ' "text" '),
    ("is_json: true", {"a": 1}),
    (SCHEMA, json.dumps(ORDER)),
    (SCHEMA, {"id": 10**30}),
    ("json_schema: {type: string}, field: a", {"a": "1"}),
    ("json_schema: {$ref: '#/$defs/n', $defs: {n: {type: number}}}", "1"),
    ("number: {max: 5}, field: '$.items[*].price', matches: any", ORDER),
    ("equals: Milk, field: '$.items[?@.price > 10].name'", ORDER),
    ("equals: Milk, field: 'items[-1].name'", ORDER),
    ("equals: x, field: /a~1b", ORDER),
]
FAILS = [
    ("equals: no", "No", "`output` is `No`, expected `no`"),
    ("equals: 1.10", "1.1", "`1.1`, expected `1.10`"),
    ("equals: a b, trim: true", "a  b", "expected `a b`"),
    ("equals: {a: 1}", {"a": True}, "`output.a` is `true`, expected `1`"),
    ("equals: {a: 1}", {"a": 1, "b": 2}, "`output.b` is `2`, expected `absent`"),
    ({"equals": 25, "field": "a"}, {"a": "25"}, '`a` is `"25"`, expected `25`'),
    ("equals: null, field: a", {}, "`a` is missing"),
    ("one_of: [yes, no]", "maybe", '`"maybe"`, not one of `["yes", "no"]`'),
    ("contains: $25", "Refunded $2", "does not contain `$25`; it is `Refunded $2`"),
    ("not_contains: sorry, ignore_case: true", "SORRY!", "forbidden `sorry`; it is `SORRY!`"),
    ("not_contains: É, ignore_case: true", json.dumps(["é"]), "forbidden `É`"),
    ("not_contains: a b, ignore_whitespace: true", {"text": "a\nb"}, "forbidden `a b`"),
    ("regex: '^ref'", "Refunded", "does not match `^ref`; it is `Refunded`"),
    (r"not_regex: '\bsecret'", {"text": "the\nsecret"}, "matches the forbidden"),
    ("not_regex: пароль", json.dumps({"text": "пароль"}), "matches the forbidden"),
    ("fuzzy: refund approved", "denied", "is unlike `refund approved (at least 0.8, got 0."),
    ("fuzzy: a b c, method: words, threshold: 0.667", "b a", "at least 0.667, got 0.666"),
    ("number: 25", "25 or 2500", "`25 or 2500`, expected `one number: 25`"),
    ("number: 1", True, "expected `one number: 1`"),
    ("number: 5", "温度是-5度", "`-5`, expected `5`"),
    ("number: 10, tolerance: 0.5", "10.51", "`10.51`, expected `9.5 to 10.5`"),
    ("number: {min: 1}", "0", "`0`, expected `at least 1`"),
    ("number: {max: 1}", "9" * 5000, "expected `at most 1`"),
    ("number: 12345678901234567", "12345678901234568", "`12345678901234568`, expected `12345678901234567`"),
    ("is_json: true", '{"a": NaN}', 'is not JSON; it is `{"a": NaN}`'),
    ("is_json: true", "```json\n{}\n```", "is not JSON"),
    ("is_json: true", "", "is not JSON"),
    ("is_json: true", "[" * 100_000, "is not JSON"),
    (SCHEMA, '{"id": "7"}', '`output.id` does not fit the schema: `"7" is not of type "integer"`'),
    (SCHEMA, {"id": 1, "at": "2026-02-30"}, "`output.at` does not fit"),
    (SCHEMA, '{"id": 1, "n": Infinity}', "is not JSON"),
    ("number: {max: 5}, field: '$.items[*].price'", ORDER, "`30`, expected `at most 5`"),
    ("equals: 1, field: $.a", json.dumps('{"a": 1}'), "`$.a` is missing"),
]


@pytest.mark.parametrize(("check", "output"), HOLDS)
def test_a_matching_output_passes(check, output):
    assert failure_message(check, output) is None


@pytest.mark.parametrize(("check", "output", "message"), FAILS, ids=lambda value: str(value)[:30])
def test_a_failure_shows_expected_against_actual(check, output, message):
    assert message in failure_message(check, output)


@pytest.mark.parametrize(
    ("check", "message"),
    [
        ("contains: ''", "must not be empty"),
        ("contains: ' ', trim: true", "could never fail"),
        ("contains: a, regex: b", "unknown key `regex`"),
        ("regex: '(a'", "not a valid regular expression"),
        ("regex: 'a{3,2}'", "not a valid regular expression"),
        ("fuzzy: a, threshold: 0", "greater than 0"),
        ("number: 3 of 5", "pick: last"),
        ("is_json: false", "is_json"),
        ("json_schema: {}", "a schema that can fail"),
        ("json_schema: {type: text}", "not a usable JSON Schema"),
        ("equals: a, field: 'a..b'", "not a field path"),
        ("equals: a, field: '$.a['", "not a valid JSONPath"),
        ("golden: a.txt, source: b", "unknown key `source`"),
        ("rubric: [{weight: 0, auto_check: {contains: a}}]", "every weight is zero"),
    ],
)
def test_a_check_that_cannot_work_is_refused(check, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        load_check(check)


@pytest.mark.parametrize("field", ["output.a[0].b", "a[0].b", "$.a[0].b", "$..b", "/a/0/b"])
@pytest.mark.parametrize(
    "check",
    [
        *("equals: '12'", "one_of: ['12']", "contains: 12", "not_contains: x", "regex: ^12$", "not_regex: x"),
        *("fuzzy: 12", "number: 12", "is_json: true", "json_schema: {const: '12'}"),
    ],
)
def test_every_check_aims_at_a_field_and_never_passes_without_it(check, field):
    check, good = f"{check}, field: '{field}'", {"a": [{"b": "12"}], "other": "x"}
    assert failure_message(check, good) is None
    assert failure_message(check, json.dumps(good)) is None
    assert failure_message(check, {"a": [{"b": "x"}], "other": "12"})
    for lacking in ({"a": []}, {"a": "text"}, "not JSON", "12", []):
        assert f"`{field}` is missing" in failure_message(check, lacking)


@pytest.mark.parametrize(
    ("text", "other"),
    [
        ("您的退款已经处理完毕", "今天天气很好"),
        ("تمت معالجة طلب الاسترداد الخاص بك بنجاح", "الطقس جميل اليوم"),
        ("आपका रिफंड संसाधित कर दिया गया है", "आज मौसम अच्छा रहेगा"),
        ("Ваш возврат уже обработан и отправлен нами", "Сегодня хорошая погода"),
        ("🎉🎈🎂🎁🥳🎊", "😡👎💔"),
    ],
)
def test_fuzzy_works_in_any_script(text, other):
    assert failure_message({"fuzzy": text}, text[:-1]) is None
    assert failure_message({"fuzzy": text, "method": "words"}, text) is None
    for method in ("characters", "words"):
        assert grade({"fuzzy": text, "method": method}, other).score < 0.5


@given(st.text("ab猫🎉", min_size=1, max_size=12), st.text("ab猫🎉", max_size=12))
def test_fuzzy_is_the_share_of_the_longest_common_subsequence(wanted, found):
    row = [0] * (len(found) + 1)
    for letter in wanted:
        above, row = row, [0]
        for at, other in enumerate(found):
            row.append(above[at] + 1 if letter == other else max(above[at + 1], row[at]))
    assert grade({"fuzzy": wanted}, found).score == pytest.approx(2 * row[-1] / len(wanted + found))


@given(st.integers(-(10**11), 10**11), st.integers(0, 500), st.sampled_from([-1, 1]), st.integers(-1, 1))
def test_a_tolerance_ends_where_decimal_arithmetic_says(cents, slack, side, beyond):
    wanted, tolerance, found = (Decimal(n) / 100 for n in (cents, slack, cents + side * (slack + beyond)))
    check = {"number": float(wanted), "tolerance": float(tolerance)}
    assert (failure_message(check, f"It comes to {found:,}.") is None) == (abs(found - wanted) <= tolerance)


@given(st.text(min_size=1, max_size=6), st.booleans())
def test_json_never_hides_a_forbidden_text(text, ascii_only):
    output = {"reply": [f"<{text}>"]}
    for spelling in (output, json.dumps(output, ensure_ascii=ascii_only)):
        assert failure_message({"not_contains": f"<{text}>"}, spelling)
        assert failure_message({"not_regex": f"^<{re.escape(text)}>$"}, spelling)


_PIECES = [*"az09 .-,:=!^$|()[]{}*+?\\é", "(?i)", "(?:", "(?=", "[^", "a-z", "z-a", "{2,1}", "{1,3}", "{2}"]


@settings(max_examples=1500)
@given(
    st.lists(st.sampled_from([*_PIECES, r"\d", r"\b", r"\]", r"\1", "(a)", "[a]"]), max_size=6).map("".join)
)
def test_a_pattern_is_accepted_exactly_if_it_compiles(pattern):
    try:
        regex.compile(pattern)
    except regex.error:
        with pytest.raises(ValueError, match="not a valid"):
            validate_pattern(pattern)
    else:
        validate_pattern(pattern)


@pytest.mark.parametrize("kind", ["regex", "not_regex"])
def test_a_runaway_pattern_is_unobservable(kind, monkeypatch):
    monkeypatch.setattr(limits, "MAX_REGEX_SECONDS", 0.05)
    with pytest.raises(Unobservable, match="ran for more than"):
        grade({kind: "(a|aa)+$"}, "a" * 80 + "!")


@pytest.mark.parametrize("function", ["match", "search"])
def test_a_pattern_in_a_path_has_the_same_limit(function, monkeypatch):
    monkeypatch.setattr(limits, "MAX_REGEX_SECONDS", 0.05)
    check = {"contains": "a", "field": f"$[?{function}(@, '(a|aa)+[bc]')]"}
    assert failure_message(check, ["aab", "x", 1]) is None
    assert (failure_message(check, ["aab!"]) is None) == (function == "search")
    with pytest.raises(Unobservable, match="ran for more than"):
        grade(check, ["a" * 80 + "!"])


def test_a_schema_reads_nothing_from_outside(tmp_path):
    (tmp_path / "other.json").write_text('{"type": "string"}')
    with socket.create_server(("127.0.0.1", 0)) as server:
        remote = f"http://127.0.0.1:{server.getsockname()[1]}/schema.json"
        for schema in (
            {"$ref": remote},
            {"$schema": remote, "type": "string"},
            {"$id": remote, "properties": {"a": {"$ref": "other.json"}}},
            {"$ref": (tmp_path / "other.json").as_uri()},
        ):
            with pytest.raises(UsageError, match="not a usable JSON Schema"):
                load_check({"json_schema": schema})
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize(
    ("check", "within", "over", "message"),
    [
        ("max_latency_ms: 100", {"latency_ms": 100}, {"latency_ms": 100.0001}, "`101`, over `100`"),
        ("max_cost_usd: 0.3", {"cost_usd": 0.1 + 0.2}, {"cost_usd": 0.31}, "`0.31`, over `0.3`"),
        (
            "max_tokens: 1000000",
            {"input_tokens": 999_999, "output_tokens": 1},
            {"input_tokens": 1_000_001},
            "`1000001`, over `1000000`",
        ),
    ],
)
def test_usage_limits_pass_within_and_fail_over(check, within, over, message):
    assert failure_message(check, "a", **within) is None
    assert message in failure_message(check, "a", **over)
    assert failure_message(check, "a", "b", **within), "a conversation spends the sum of its turns"
    for unknown in ({}, {"output_tokens": 1}):
        with pytest.raises(Unobservable):
            grade(check, "a", **unknown)


def test_a_rubric_weighs_its_items_unless_one_is_critical():
    items = [{"weight": 7, "auto_check": {"contains": "a"}}, {"weight": 3, "auto_check": {"contains": "b"}}]
    assert failure_message({"rubric": items}, "a") is None
    assert "most of all `item 1`: `0.3, under 0.7" in failure_message({"rubric": items}, "b")
    assert "`item 2`" in failure_message({"rubric": items, "threshold": 0.71}, "a")
    assert "`item 2` does not hold" in failure_message(
        {"rubric": [items[0], items[1] | {"critical": True}]}, "a"
    )


def test_a_check_keeps_its_digest_when_only_formatting_changes():
    name = check_digest(load_check("number: 5, tolerance: 1"))
    assert name == check_digest(
        load_check({"tolerance": 1.0, "number": 5.0, "pick": "only", "message": "Five"})
    )
    assert name != check_digest(load_check("number: 5, tolerance: 2"))
