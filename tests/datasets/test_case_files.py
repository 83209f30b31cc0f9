"""JSON and YAML case files in their several shapes, and the `columns` mapping in every format."""

import json

import pytest

from agentgate.datasets.case_files import read_case_rows
from agentgate.files.folder import Folder
from agentgate.files.text import locate
from tests.datasets.support import CONFIG_PLACE, assert_refused, read_cases, read_lines, read_rows
from tests.project import shared

A = {"input": "a", "expected": "1"}
B = {"input": {"n": [1]}, "tags": ["x"]}


@pytest.mark.parametrize("name", ["c.json", "c.jsonl"])
@pytest.mark.parametrize(
    ("template", "lines"),
    [
        ("[A,B]", [1, 1]),
        ("\r\n[\r\n A,\r\n\r\n B,\r\n]\r\n", [3, 5]),
        ('{"name": "[x]", "metadata": {"cases": []},\n"cases": [\nA,\nB], "version": 1}', [3, 4]),
        ('{"tests": [A,\nB]}', [1, 2]),
        ("A\n\n\ufeffB\n", [1, 3]),
        ("AB", [1, 1]),
        (json.dumps(A, indent=1) + "\n" + json.dumps(B, indent=1), [1, 5]),
    ],
)
def test_json_is_read_by_its_shape_not_its_name(tmp_path, name, template, lines):
    content = template.replace("A", json.dumps(A)).replace("B", json.dumps(B))
    assert (read_cases(tmp_path, name, content), read_lines(tmp_path, name, content)) == ([A, B], lines)


@pytest.mark.parametrize("name", ["c.json", "c.yaml"])
def test_a_lone_case_is_not_taken_for_a_list_of_its_checks(tmp_path, name):
    case = {"input": "a", "checks": [{"contains": "b"}]}
    assert read_cases(tmp_path, name, json.dumps(case, indent=1)) == [case]


def test_json_that_cannot_be_stored_is_cleaned(tmp_path):
    content = '{"input": ["\\ud800", NaN, 1e999, 1.5]}\n' * 2
    assert read_cases(tmp_path, "c.jsonl", content) == [{"input": ["?", "NaN", "Infinity", 1.5]}] * 2


@pytest.mark.parametrize(
    ("content", "line", "message"),
    [
        ('[\n{"input": "a"}\n{"input": "b"}]', 3, "expected `,` or `]`"),
        ('[\n{"input": "a"}', 2, "never closed"),
        ('[{"input": "a"},\n{\n"input": "b", }]', 3, "a comma follows the last item"),
        ('// cases\n[{"input": "a"}]', 1, "no comments"),
        ('```json\n[{"input": "a"}]\n```', 1, "code fence"),
        ('[\n{"input": "a", "input": "b"}]', 2, "there twice"),
        ('{"input": "a"},\n{"input": "b"}', 1, "no comma after it"),
        ('{"train": [{"input": "a"}], "test": [{"input": "b"}]}', 1, "`test` stands beside"),
        ('{"checks": [{"contains": "a"}], "cases": [{"input": "b"}]}', 1, "`checks` stands beside"),
        ('{"question": "a"}', 1, "columns: {input: question"),
        ('{"input": ' + "[" * 70 + "]" * 70 + "}", 1, "nested"),
        ('{"cases": []}', None, "holds no cases"),
    ],
)
def test_bad_json_is_refused_with_its_line(tmp_path, content, line, message):
    assert_refused(tmp_path, "c.json", content, line, message)


@pytest.mark.parametrize(
    ("content", "line", "message"),
    [
        ("- input: café 日本 😀\r\n- input: Refund order #1042\r\n", 2, "`#1042` starts a comment"),
        ("- id: a\n\tinput: b\n", 2, "Line 2 is indented with a tab"),
        ("- id:\u00a0a\n  input: b\n", 2, "Line 1 has a no-break space"),
    ],
)
def test_misleading_yaml_is_refused(tmp_path, content, line, message):
    assert_refused(tmp_path, "c.yaml", content, line, message)


def test_yaml_comments_stay_comments(tmp_path):
    content = "- input: a # 1st\n  expected: 'b #2' #3\n  timeout: 30 #30 seconds\n"
    assert read_cases(tmp_path, "c.yaml", content) == [{"input": "a", "expected": "b #2", "timeout": 30}]


FILES_WITH_OTHER_NAMES = {
    "c.csv": "ID,Question,Answer,level\nx,Why?,So,3\n",
    "c.jsonl": '{"id": "x", "Question": "Why?", "answer": "So", "level": "3"}',
    "c.json": '{"data": [{"id": "x", "question": "Why?", "answer": "So", "level": "3"}]}',
    "c.yaml": "- {id: x, question: 'Why?', answer: So, level: '3'}",
}


@pytest.mark.parametrize("name", FILES_WITH_OTHER_NAMES)
@pytest.mark.parametrize(
    ("columns", "case"),
    [
        (
            {"input": "question", "expected": "answer"},
            {"input": "Why?", "expected": "So", "metadata": {"level": "3"}},
        ),
        (
            {"input": ["question", "level"], "contains": "answer"},
            {"input": {"question": "Why?", "level": "3"}, "checks": [{"contains": "So"}]},
        ),
        (
            {"input.a.b": "question", "regex": ["answer", "level"], "tags": "level"},
            {"input": {"a": {"b": "Why?"}}, "checks": [{"regex": "So"}, {"regex": "3"}], "tags": ["3"]},
        ),
    ],
)
def test_columns_work_alike_in_every_format(tmp_path, name, columns, case):
    assert read_cases(tmp_path, name, FILES_WITH_OTHER_NAMES[name], columns) == [{"id": "x", **case}]


@pytest.mark.parametrize("name", FILES_WITH_OTHER_NAMES)
@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"input": "question", "expected": "anser"}, "nswer`?"),
        ({"question": "input"}, "Our name goes on the left"),
        ({"input": "question", "id": "level"}, "both fill `id`"),
        ({"input": "question", "id": ["level", "answer"]}, "takes one column"),
        ({"input": None}, "expected the name of a column"),
        (["question"], "expected keys and values"),
    ],
)
def test_bad_columns_are_refused(tmp_path, name, columns, message):
    assert_refused(tmp_path, name, FILES_WITH_OTHER_NAMES[name], 1, message, columns)


def test_an_object_may_omit_a_mapped_key_but_not_misspell_it(tmp_path):
    columns, first = {"input": "vars.q", "expected": "answer"}, '{"vars": {"q": "a"}, "answer": 0}\n'
    cases = read_cases(tmp_path, "c.jsonl", first + '{"vars": {"q": "b"}}', columns)
    assert [(case["input"], case.get("expected")) for case in cases] == [("a", 0), ("b", None)]
    assert_refused(
        tmp_path, "c.jsonl", first + '{"vars": {"q": "b"}, "answr": 1}', 2, "`answr` where", columns
    )


def test_mapped_yaml_keeps_its_lines(tmp_path):
    [(case, place)] = read_rows(tmp_path, "c.yaml", "- q: a\n\n  a: b\n", {"input": "q", "expected": "a"})
    assert locate(case, "expected", place).line == 3


def test_promptfoo_assertions_never_become_metadata(tmp_path):
    columns = {"input": "q", "checks": "__expected1"}
    assert_refused(tmp_path, "c.csv", "q,__expected1,__expected2\na,b,c\n", 1, "`__expected2`", columns)
    [case] = read_cases(tmp_path, "c.csv", "q,__expected1,regex\na,b,c\n", columns)
    assert case["checks"] == [{"equals": "b"}, {"regex": "c"}]


def test_gsm8k_loads_with_columns():
    path = shared("files/gsm8k-test-first100.jsonl")
    rows = read_case_rows(
        path.name, Folder(path.parent), CONFIG_PLACE, {"input": "question", "expected": "answer"}
    )
    originals = [json.loads(line) for line in path.read_bytes().splitlines()]
    assert [case for case, _ in rows] == [
        {"input": r["question"], "expected": r["answer"]} for r in originals
    ]


def test_a_promptfoo_table_loads_with_columns():
    path = shared("files/promptfoo-self-grading.csv")
    columns = {"input": ["name", "question"], "checks": "__expected"}
    cases = [case for case, _ in read_case_rows(path.name, Folder(path.parent), CONFIG_PLACE, columns)]
    assert [(list(case["input"]), list(case["checks"][0])) for case in cases] == [
        (["name", "question"], ["judge"])
    ] * 10
