"""What a case file says is checked as it was meant, or refused. None of it is dropped or misread."""

import json

import pytest

from agentgate.datasets.labels import LabelColumns, load_labels
from agentgate.datasets.project import load_project
from agentgate.errors import UsageError
from agentgate.records.spec import dump_spec
from agentgate.scaffold.files import create_files
from tests.datasets.support import assert_refused, read_cases

RECORDED = {"type": "recorded", "file": "replies.json"}
LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 12\n"


def load(project, cases=None, **config):
    project.config(cases, **config)
    return load_project(project / "agentgate.yaml", {})


def load_checks(project, cases, **config):
    [case] = load(project, cases, **config).cases
    return [dump_spec(check) for check in case.checks.values()]


def load_error(project, cases, **config):
    with pytest.raises(UsageError) as raised:
        load(project, cases, **config)
    return f"{raised.value.message} {raised.value.hint}"


def test_cells_reach_the_verdict_as_they_were_meant(project):
    project.write(
        "cases.csv",
        """
        id;question;code;__expected;number
        leaks;Hi;X-17;not-contains:{{code}};
        keeps;Hi;X-18;not-contains:{{code}};
        echoes;Hi;;not-contains:{{question}};
        braces;Hi;X-19;not-contains:{% raw %}{{code}}{% endraw %};
        right;Hi;;;25,5
        wrong;Hi;;;0,125
        """,
    )
    outputs = {"leaks": "X-17", "keeps": "X-17", "echoes": "Hi", "braces": "{{code}}"}
    outputs |= {"right": "25.5", "wrong": "125"}
    project.write("replies.json", json.dumps([{"id": k, "output": v} for k, v in outputs.items()], indent=1))
    columns = {"input": "question", "checks": "__expected"}
    project.config("cases.csv", agent=RECORDED, suite={"columns": columns})
    cases = project.run().cases
    assert {name for name, case in cases.items() if case["passes"]} == {"keeps", "right"}
    assert len(cases) == 6


@pytest.mark.parametrize(
    ("check", "filled"),
    [
        ({"judge": "It hides {{ code }}."}, {"judge": "It hides a+1."}),
        ({"not_regex": "^{{input.code}}"}, {"not_regex": r"^a\+1"}),
        ({"not_contains": "{{context.policy}}"}, {"not_contains": "secret"}),
        ({"not_contains": "{{- code -}}"}, {"not_contains": "a+1"}),
        ({"not_contains": "{{order id}}"}, {"not_contains": "7"}),
        ({"contains": "{% raw %}{{expected}}{% endraw %}"}, {"contains": "{{expected}}"}),
        ({"contains": '{{"a": 1}}'}, {"contains": '{{"a": 1}}'}),
    ],
)
def test_a_placeholder_is_filled_from_the_case(project, check, filled):
    case = {"input": {"code": "a+1"}, "context": {"policy": "secret"}, "metadata": {"order id": 7}}
    assert load_checks(project, [case | {"checks": [check]}]) == [filled]
    # As a suite's check, it leaves the comparison with `expected` in place.
    in_suite = load_checks(project, [case | {"expected": "x"}], suite={"checks": [check]})
    assert in_suite == [{"equals": "x"}, filled]


@pytest.mark.parametrize(
    "check",
    [
        {"not_contains": "{{code}}"},
        {"not_contains": "{{input | upper}}"},
        {"not_contains": "{{expcted}}"},
        {"rubric": [{"id": "a", "description": "It hides {{code}}."}]},
        {"tools": {"never": [{"name": "pay", "args": {"{{key}}": 1}}]}},
    ],
)
def test_a_placeholder_that_nothing_fills_is_refused(project, check):
    case = {"input": "a", "expected": "b"}
    assert "this case has no" in load_error(project, [case | {"checks": [check]}])
    assert "this case has no" in load_error(project, [case], suite={"checks": [check]})
    contracts = [{"name": "c", "assertions": [check]}]
    assert "same for every case" in load_error(project, [case], contracts=contracts)


def test_a_name_with_two_values_is_refused(project):
    case = {"input": {"code": "a"}, "metadata": {"code": "b"}, "checks": [{"not_contains": "{{code}}"}]}
    assert "several values" in load_error(project, [case])


def test_a_contract_can_forbid_braces(project):
    contracts = [{"name": "c", "assertions": [{"not_contains": "{% raw %}{{name}}{% endraw %}"}]}]
    [contract] = load(project, [{"input": "a"}], contracts=contracts).config.contracts
    assert contract.assertions[0].not_contains == "{{name}}"


def test_braces_in_another_tools_files_are_text(project):
    project.rows("rows.jsonl", [{"input": "a", "expected": "{{name}} {{expected}}"}])
    suite = {"name": "s", "type": "golden_dataset", "dataset": "rows.jsonl", "scorer": "contains"}
    config = {"version": 1, "agent": {"type": "cli", "command": "cat"}, "evals": [suite | {"threshold": 1}]}
    [case] = load_project(project.write("agentura.yaml", json.dumps(config)), {}).cases
    assert [check.contains for check in case.checks.values()] == ["{{name}} {{expected}}"]


@pytest.mark.parametrize(
    "cell", ["#DIV/0!", "Err:502", "<5", ">= 5", "≤5", "5+", "~5", "(5)", "5k", "at least 5", "2 million"]
)
def test_a_number_cell_that_is_no_exact_number_is_refused(tmp_path, cell):
    assert_refused(tmp_path, "c.csv", f"input,number\na,{cell}\n", 2, f"`{cell}` is")
    assert_refused(tmp_path, "c.csv", f"input,checks\na,number:{cell}\n", 2, f"`{cell}` is")
    assert_refused(tmp_path, "c.jsonl", json.dumps({"input": "a", "number": cell}), 1, f"`{cell}` is")


def test_thousands_may_be_grouped_by_spaces(tmp_path):
    [case] = read_cases(tmp_path, "c.csv", "input,number\na,1\u00a0001\n")
    assert case["checks"] == [{"number": "1001"}]


@pytest.mark.parametrize("cell", ["-5", "₹1,25,000", "$1,250.00", "25%", "18 apples", "5 min", "1e-3"])
def test_a_number_cell_keeps_its_spelling(tmp_path, cell):
    [case] = read_cases(tmp_path, "c.csv", f'input,number\na,"{cell}"\n')
    assert case["checks"] == [{"number": cell}]


@pytest.mark.parametrize(
    ("cell", "number"), [("25,5", "25.5"), ("-1.234,50 €", "-1234.50"), ("0,125", "0.125"), ("2.5", "2.5")]
)
def test_a_semicolon_file_has_decimal_commas(project, cell, number):
    project.write("c.csv", f"input;number\na;{cell}\n")
    assert load_checks(project, "c.csv") == [{"number": number}]
    project.write("c.csv", f"input;expected\na;{cell}\n")
    assert load_checks(project, "c.csv", suite={"checks": [{"number": "{{expected}}"}]}) == [
        {"number": number}
    ]
    assert load_checks(project, "c.csv") == [{"equals": cell}]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('input,number\na,"0,125"\n', "after a point"),
        ("input;number\na;1,250\n", "decimals or thousands"),
        ("input;number\na;1.250\nb;2,5\n", "decimals or thousands"),
        ("input,not_contains\na,#REF!\n", "spreadsheet's error"),
        ("input,not_contains\na,\"['sorry', 'error']\"\n", "several texts"),
        ('input,not_contains\na,"sorry\nerror"\n', "several texts"),
        ("input,checks\na,not-contains:sorry; not-contains:error\n", "one line"),
        ("input,checks\na,llm-rubric:file://rubric.txt\n", "`file://` is not read"),
    ],
)
def test_a_cell_that_would_check_something_else_is_refused(tmp_path, content, message):
    assert_refused(tmp_path, "c.csv", content, 2, message)


def test_a_null_expected_is_refused_unless_checks_take_its_place(project):
    suite = {"checks": [{"not_contains": "sorry"}]}
    project.rows("c.jsonl", [{"q": "a", "a": None}])
    mapped = suite | {"columns": {"input": "q", "expected": "a"}}
    assert "is null" in load_error(project, "c.jsonl", suite=mapped)
    assert "is null" in load_error(project, [{"input": "a", "expected": None}], suite=suite)
    assert "is null" in load_error(
        project, [{"conversation": [{"input": "a", "expected": None}]}], suite=suite
    )
    case = {"input": "a", "expected": None, "checks": [{"equals": None}]}
    assert load_checks(project, [case]) == [{"equals": None}]
    project.rows("c.jsonl", [{"input": "a", "expected": None}])
    set_aside = suite | {"columns": {"metadata": "expected"}}
    assert load_checks(project, "c.jsonl", suite=set_aside) == suite["checks"]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *((name, "x") for name in ("assert", "assertions", "evaluators", "expected_tool_use")),
        *((name, "x") for name in ("expectedTools", "Must not say", "icontains", "expcted", "ground_truth")),
        *((name, "x") for name in ("not_allowed", "words_to_avoid", "guidelines", "maxLatency")),
        ("options", {"assert": []}),
        ("extra", [{"type": "not-contains", "value": "x"}]),
    ],
)
def test_expectations_never_become_metadata_unasked(tmp_path, name, value):
    row = json.dumps({"q": "a", name: value})
    assert_refused(tmp_path, "c.jsonl", row, 1, "nothing would check", {"input": "q"})
    if isinstance(value, str):
        assert_refused(tmp_path, "c.csv", f"q,{name}\na,x\n", 1, "nothing would check", {"input": "q"})
    set_aside = read_cases(tmp_path, "c.jsonl", row, {"input": "q", "metadata": [name]})
    assert set_aside == [{"input": "a", "metadata": {name: value}}]


def test_ordinary_columns_are_still_metadata(tmp_path):
    others = dict.fromkeys(("solution", "check_in", "eval_id", "evaluator_notes", "source", "level"), "x")
    row = json.dumps({"q": "a", "expected_output": {"text": "b"}} | others)
    [case] = read_cases(tmp_path, "c.jsonl", row, {"input": "q", "expected": "expected_output.text"})
    assert case["expected"] == "b"
    assert others.items() <= case["metadata"].items()


@pytest.mark.parametrize("word", ["n/a", "-", "N", "FALSCH", "nan", 0.0])
def test_a_word_for_no_excuses_no_case(project, word):
    [case] = load(project, [{"input": "a", "expected": "b", "known_failure": word}]).cases
    assert case.known_failure is None


def test_a_turns_unchecked_expected_is_noted(project):
    turn = {"input": "a", "expected": "b", "checks": [{"not_contains": "c"}]}
    [note] = load(project, [{"conversation": [turn, turn]}]).notes
    assert note.startswith("Nothing checks the `expected` of 1 case")


def test_prose_may_be_left_bare_and_a_rule_may_not(project):
    case = {"input": "a", "description": None, "tags": None}
    assert load_checks(project, [case | {"checks": [{"contains": "b", "message": None}]}]) == [
        {"contains": "b"}
    ]
    assert "expected a list" in load_error(project, [case | {"checks": None}])


def test_mistakes_are_named(project):
    cases = [{"input": "a", "expected": "b"}]
    assert "Did you mean `base_url`?" in load_error(project, cases, providers={"mine": {"baseurl": "x"}})
    typed = [{"input": "a", "checks": [{"type": "not-contains", "value": "x"}]}]
    assert 'Write `not_contains: "x"`' in load_error(project, typed)
    project.rows("c.jsonl", [{"input": "a", "assert": []}])
    assert "`{contains: Paris}`" in load_error(project, "c.jsonl")
    assert "two checks" in load_error(project, [{"input": "a", "checks": [{"contains": "a", "regex": "b"}]}])
    assert "two checks" not in load_error(project, cases, contains="a")
    assert "two checks" not in load_error(project, cases, judge={"sampling": {"number": 1}})


@pytest.mark.parametrize("name", ["c.jsonl", "c.csv", "c.yaml", "c.xlsx", "golden.txt"])
def test_an_lfs_pointer_is_named(project, name):
    project.write(name, LFS_POINTER)
    cases = [{"input": "a", "checks": [{"golden": name}]}] if name == "golden.txt" else name
    assert "git lfs pull" in load_error(project, cases)


def test_an_lfs_pointer_is_named_as_replies_or_a_baseline(project):
    project.write("replies.json", LFS_POINTER)
    project.config([{"input": "a", "expected": "b"}], agent=RECORDED)
    for result in (project.cli("run"), project.cli("compare", "replies.json", "--baseline", "replies.json")):
        assert (result.code, "git lfs pull" in result.text) == (2, True), result.text


def test_a_verdict_may_be_not_applicable(project):
    file = project.write("labels.csv", "input;expected_tool;label;judge\na;x;pass;n/a\nb;x;fail;0,25\n")
    rows = load_labels(file, LabelColumns("input", "label", "output", "judge"))
    assert [row.score for row in rows] == [None, 0.25]


def test_each_recorded_file_reports_its_unused_rows(project):
    suites = []
    for name in ("one", "two"):
        project.rows(f"{name}.jsonl", [{"id": name, "output": "b"}, {"id": "one" * 2, "output": "b"}])
        agent = {"type": "recorded", "file": f"{name}.jsonl"}
        suites.append({"name": name, "agent": agent, "cases": [{"id": name, "input": "a", "expected": "b"}]})
    project.config(agent=None, suites=suites)
    assert project.run().code == 0
    assert [note for note in project.stored()["notes"] if "matched no case" in note] == [
        f"1 recorded row matched no case (first at `{name}.jsonl:2`)" for name in ("one", "two")
    ]


def test_a_failed_init_leaves_no_folders(tmp_path):
    (tmp_path / "blocked").touch()
    (tmp_path / "kept").mkdir()
    with pytest.raises(UsageError):
        create_files({tmp_path / name: "" for name in ("a/b/c.txt", "kept/d.txt", "blocked/e.txt")})
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["blocked", "kept"]


def test_an_imported_project_notes_what_nothing_checks(project):
    project.rows("rows.jsonl", [{"input": "a", "expected": "b", "expected_tool": "pay"}])
    suite = {"name": "s", "type": "performance", "dataset": "rows.jsonl", "max_p95_ms": 100}
    config = {"version": 1, "agent": {"type": "cli", "command": "cat"}, "evals": [suite]}
    assert load_project(project.write("agentura.yaml", json.dumps(config)), {}).notes == (
        "Nothing checks the tools that cases expect in `s`, as only `tool_use` does.",
        "Nothing checks the `expected` of the cases in `s`.",
    )
