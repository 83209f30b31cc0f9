"""Checks that use the user's own files: golden outputs, functions and programs."""

import pytest

from tests.agents.support import first_trials
from tests.checks.support import messages

SECRET = "correct-horse-battery"
CHECKER = """
    import json, os, sys, time

    def check(trial):
        print("a log line", file=sys.stderr)
        return eval(trial["args"])

    def insists(trial):
        assert trial["output"] == "other", "not the other"

    if __name__ == "__main__":
        print(json.dumps(check(json.load(sys.stdin))))
"""
ANSWERS = {
    "True": "passed",
    "0.7": "passed",
    "{'scores': [{'score': 1}, 0.5]}": "passed",
    "trial['output'] == trial['input'] == trial['context'] and trial['tool_calls'] is None": "passed",
    "'OPENAI_API_KEY' not in os.environ and 'OWN_TOKEN' in os.environ": "passed",
    "False": "failed",
    "0.69": "failed",
    "{'passed': False, 'score': 0.99, 'reason': 'too curt'}": "failed",
    "{'passed': True, 'score': 0.1}": "failed",
    "None": "incomplete",
    "'false'": "incomplete",
    "{'passed': 'false'}": "incomplete",
    "{}": "incomplete",
    "7": "incomplete",
    "float('nan')": "incomplete",
    "1 / 0": "incomplete",
    "os._exit(0)": "incomplete",
}
OWN = [{"python": "checker.py:check"}, {"process": "python checker.py"}]


def case(name, *checks, **more):
    return {"id": name, "input": name, "checks": checks, **more}


@pytest.fixture
def echo(project):
    project.agent("return text")
    project.write("checker.py", CHECKER)
    return project


@pytest.mark.parametrize("own", OWN, ids=["python", "process"])
def test_only_a_clear_yes_passes_and_a_broken_checker_is_not_the_agents_failure(echo, own):
    cases = [case(code, own | {"args": code, "pass_env": "OWN_TOKEN"}, context=code) for code in ANSWERS]
    refusal = own | {"args": "{'passed': False, 'score': 1}"}
    cases += [
        case("slow", own | {"args": "time.sleep(60)", "timeout": 0.2}),
        case("in a rubric", {"rubric": [{"auto_check": refusal}]}),
        case("outvoted", {"rubric": [{"weight": 99, "auto_check": {"contains": "o"}}]}, {"contains": "z"}),
        case("asserts", {"python": "checker:insists"}),
    ]
    echo.config(cases, concurrency=2)
    result = echo.run("--runs", 1, OPENAI_API_KEY=SECRET, OWN_TOKEN="another-secret")
    others = {"slow": "incomplete"} | dict.fromkeys(("in a rubric", "outvoted", "asserts"), "failed")
    assert {name: trial["outcome"] for name, trial in first_trials(echo).items()} == ANSWERS | others
    assert "no answer within 0.2 s" in messages(result)["slow"]
    assert "not the other" in messages(result)["asserts"]
    assert "too curt" in result.out


def test_a_broken_checker_makes_the_run_incomplete(echo):
    echo.config([case("a", OWN[0] | {"args": "1 / 0"}), case("b", {"contains": "b"})])
    result = echo.run()
    assert result.code == 4
    assert "ZeroDivisionError" in result.out


def test_a_checker_in_a_contract_sees_every_reply(project):
    project.write("agent.py", "def answer(text, history):\n    return text")
    project.write("checker.py", CHECKER)
    rule = OWN[0] | {"args": "trial['output'] != 'rude'"}
    turns = [{"input": "rude"}, {"input": "kind", "expected": "kind"}]
    project.config([{"conversation": turns}], contracts=[{"name": "tone", "assertions": [rule]}])
    result = project.run()
    assert result.code == 1
    assert "in turn 1" in result.json["violations"][0]["assertions"][0]["cause"]


def test_golden_files_are_written_compared_and_part_of_their_case(echo):
    echo.agent("return {'b': 1, 'a': text} if text == 'json' else os.environ.get('SAY', 'one\\ntwo')")
    cases = [case(name, {"golden": f"golden/{name}.txt"}) for name in ("text", "json", "windows")]
    cases += [case("field", {"golden": "golden/field.txt", "field": "a"}) | {"input": "json"}]
    cases += [case("near", {"golden": "golden/text.txt", "threshold": 0.5})]
    echo.config([*cases, case("own", OWN[0] | {"args": "True"})], concurrency=2)
    assert "update-golden" in echo.cli("validate").err
    assert "4 files written" in echo.cli("update-golden").text
    assert (echo / "golden/json.txt").read_text() == '{\n  "a": "json",\n  "b": 1\n}\n'
    assert not (echo / ".agentgate/latest.json").exists()
    echo.baseline()

    echo.write("golden/windows.txt", b"\xef\xbb\xbfone\r\ntwo\r\n")
    echo.write("checker.py", CHECKER + "\n    # Edited\n")
    changed = echo.run(SAY="one\n2")
    assert "`golden/text.txt line 2` is `2`, expected `two`" in messages(changed)["text"]
    assert changed.cases["near"]["passes"]
    changes = [changed.cases[name]["change"] for name in ("text", "windows", "json", "own")]
    assert changes == ["regressed", "regressed", "unchanged", "edited"]

    echo.cli("update-golden", "--case", "text", "--case", "windows", SAY="one\n2")
    updated = echo.run(SAY="one\n2")
    assert (updated.code, updated.cases["text"]["change"]) == (5, "edited")


def test_update_golden_writes_no_secret_and_nothing_in_doubt(echo):
    echo.agent("assert text != 'crash'\nreturn os.environ['MY_TOKEN'] if text == 'leak' else text")
    files = {"crash": "kept", "fine": "kept", "one": "both", "two": "both", "leak": "leak"}
    cases = [case(name, {"golden": file}) for name, file in files.items()]
    rule = {"name": "same", "applies_to": "other", "assertions": [{"golden": "contract"}]}
    suites = [
        {"name": "main", "cases": [*cases, case("field", {"golden": "field", "field": "a"})]},
        {"name": "other", "cases": [{"input": "hello"}]},
    ]
    echo.config(suites=suites, contracts=[rule], concurrency=2)
    echo.write("kept", "before")
    result = echo.cli("update-golden", MY_TOKEN=SECRET)
    assert result.code == 3
    assert [(echo / name).read_text() for name in ("kept", "leak", "contract")] == [
        "before",
        "[masked]\n",
        "hello\n",
    ]
    assert not (echo / "both").exists() and not (echo / "field").exists()
    assert "Left kept as it was: AssertionError" in result.err
    assert "A secret is masked in leak" in result.err


def test_update_golden_stays_in_the_project(echo):
    echo.config([case("a", {"golden": "../outside.txt"})])
    assert echo.cli("update-golden").code == 2
    assert not (echo / "../outside.txt").exists()


def test_a_mean_score_counts_near_misses(echo):
    cases = [case("abcd", {"fuzzy": "abcx"}), case("same", {"fuzzy": "same"})]
    suites = [
        {"name": score, "cases": cases, "score": score, "threshold": 0.8} for score in ("mean", "pass_rate")
    ]
    rows = [{"id": name, "output": name} for name in ("abcd", "same")]
    echo.rows("runs.jsonl", rows)
    echo.config(suites=suites, agent={"type": "recorded", "file": "runs.jsonl"})
    missed = ["threshold" in echo.run("--suite", score).causes for score in ("mean", "pass_rate")]
    assert missed == [False, True]
