"""Building cases from rows: their ids, their checks, and the errors for rows that are wrong."""

import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from agentgate.checks.text import Contains, Equals, NotContains, Regex
from agentgate.datasets.project import load_project
from agentgate.errors import UsageError
from agentgate.files.yaml import parse_yaml
from agentgate.records.spec import to_plain_json

ROWS = [
    {"id": "a", "input": "Café\u2028?", "expected": "oui"},
    {"input": {"n": 1}, "checks": [{"contains": "1"}]},
]
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def load_cases(project, cases, **suite):
    project.config(cases, suite=suite)
    return load_project(project / "agentgate.yaml", {}).cases


def summarise(cases):
    return [(case.id, case.input, dict(case.checks)) for case in cases]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("cases.jsonl", JSONL.encode()),
        ("CASES.JSONL", ("\n \n" + JSONL + "\n\n").replace("\n", "\r\n").encode("utf-8-sig")),
        ("cases.jsonl", JSONL.rstrip().replace("\n", "\r").encode("utf-16")),
        ("cases.yaml", yaml.safe_dump(ROWS).encode()),
        (
            "cases.yml",
            ("---\n" + yaml.safe_dump({"cases": ROWS}) + "---\n").replace("\n", "\r\n").encode("utf-8-sig"),
        ),
    ],
    ids=["jsonl", "windows", "utf-16", "yaml", "yaml under a key"],
)
def test_a_file_gives_the_same_cases_as_the_config(project, name, content):
    project.write(name, content)
    assert summarise(load_cases(project, name)) == summarise(load_cases(project, ROWS))


def test_globs_files_and_cases_mix_and_keep_their_lines(project):
    project.write("evals/b/two.jsonl", b'\n{"id": "two", "input": "?", "expected": "!"}')
    project.write("evals/a.jsonl", b'{"id": "one", "input": "?", "expected": "!"}')
    cases = load_cases(project, ["evals/**/*.jsonl", {"id": "three", "input": "?", "expected": "!"}])
    assert [(case.id, case.place.line) for case in cases] == [("one", 1), ("two", 2), ("three", 9)]


@pytest.mark.parametrize(
    ("content", "line", "message"),
    [
        (b'{"input": "a", "expected": "a"}\n{"input": "b",}', 2, "not valid JSON at column"),
        (b'{"input": "a", "expected": "a", "expected": "b"}', 1, "`expected` is there twice"),
        (b'{"input": "a", "expcted": "a"}', 1, "Did you mean `expected`?"),
        (b'{"input": "a"}', 1, "nothing to check"),
        (b'["a"]', 1, "expected keys and values"),
        (
            b'{"input": "a", "expected": "a"}\n\n{"input": "a", "expected": "b"}',
            3,
            "this input is already used",
        ),
        (
            b'{"id": 1, "input": "a", "expected": "a"}\n{"id": "1", "input": "b", "expected": "b"}',
            2,
            "the id `1`",
        ),
        (
            b'{"input": "a", "expected": "a"}\n{"input": "caf\xe9", "expected": "a"}',
            2,
            "Save the file as UTF-8",
        ),
        (b'{"input": ' + b"[" * 100_000, 1, "nested"),
        (b"\n\n", None, "holds no cases"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_row_is_named_and_never_skipped(project, content, line, message):
    project.write("cases.jsonl", content)
    with pytest.raises(UsageError) as raised:
        load_cases(project, "cases.jsonl")
    assert (raised.value.place.line, message in str(raised.value)) == (line, True), raised.value


@pytest.mark.parametrize(
    ("cases", "message"),
    [("case.jsonl", "Did you mean `cases.jsonl`?"), ("*.csv", "no file matches"), ([], "no cases")],
)
def test_a_suite_without_cases_is_an_error(project, cases, message):
    project.write("cases.jsonl", JSONL)
    with pytest.raises(UsageError) as raised:
        load_cases(project, cases)
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("own", "shared", "checks"),
    [
        ([], [], [Equals(equals="a.b")]),
        ([], [{"not_contains": "AI"}], [Equals(equals="a.b"), NotContains(not_contains="AI")]),
        ([{"contains": "x"}], [], [Contains(contains="x")]),
        ([], [{"contains": "{{expected}}"}], [Contains(contains="a.b")]),
        ([], [{"regex": "^{{ expected }}$"}], [Regex(regex=r"^a\.b$")]),
    ],
)
def test_expected_becomes_an_equals_check_unless_another_check_replaces_it(project, own, shared, checks):
    [case] = load_cases(project, [{"input": "?", "expected": "a.b", "checks": own}], checks=shared)
    assert list(case.checks.values()) == checks


@pytest.mark.parametrize(
    "typed", ["no", "on", "010", "1.10", "1e3", "1:30", "2024-01-02", "True", "+1", "0x1F"]
)
def test_yaml_keeps_the_text_that_was_typed(project, typed):
    project.write("cases.yaml", f"- id: {typed}\n  input: {typed}\n  expected: {typed}\n  tags: [{typed}]\n")
    [case] = load_cases(project, "cases.yaml", checks=[])
    assert (case.id, case.input, case.tags, *case.checks.values()) == (
        typed,
        typed,
        (typed,),
        Equals(equals=typed),
    )


def test_numbers_in_yaml_arguments_are_numbers():
    assert to_plain_json(parse_yaml("{a: 25.50, b: 1e3, c: True, d: 010, e: ~}", "")) == {
        "a": 25.5,
        "b": 1000.0,
        "c": True,
        "d": "010",
        "e": None,
    }


_text = st.text(st.characters(exclude_categories=["Cs", "Cc", "Cn", "Zl", "Zp"]), max_size=8)
_scalars = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | _text
)


@given(st.recursive(_scalars, lambda inner: st.lists(inner) | st.dictionaries(_text, inner), max_leaves=12))
def test_any_json_reads_the_same_as_yaml(value):
    assert to_plain_json(parse_yaml(json.dumps(value, ensure_ascii=False), "")) == value


def test_a_placeholder_in_a_message_does_not_replace_equality(project):
    shared = {"not_contains": "AI", "message": "Should have message {{expected}}"}
    [case] = load_cases(project, [{"input": "?", "expected": "right"}], checks=[shared])
    assert Equals(equals="right") in case.checks.values()


def test_an_unchecked_expected_and_an_unused_recorded_row_are_noted(project):
    project.rows("answers.jsonl", [{"id": "a", "output": "wrong"}, {"id": "b", "output": "spare"}])
    case = {"id": "a", "input": "?", "expected": "right", "checks": [{"not_contains": "AI"}]}
    project.config([case], agent={"type": "recorded", "file": "answers.jsonl"})
    notes = " ".join(note["message"] for note in project.run().json["notes"])
    assert "Nothing checks the `expected` of 1 case" in notes
    assert "1 recorded row matched no case (first at `answers.jsonl:2`)" in notes


def test_a_misspelt_schema_keyword_is_refused(project):
    schema = {"type": "object", "properties": {"requried": {"items": {"requried": ["b"]}}}}
    with pytest.raises(UsageError, match="did you mean `required`"):
        load_cases(project, [{"input": "?", "checks": [{"json_schema": schema}]}])
    del schema["properties"]["requried"]["items"]
    assert load_cases(project, [{"input": "?", "checks": [{"json_schema": schema}]}])
