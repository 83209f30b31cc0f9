"""A weakened gate is found by what checkers load, whatever the filters, and approved suite by suite."""

import os
import time
from dataclasses import replace

import pytest

from agentgate.gate.change_gate import compare_runs
from agentgate.gate.waivers import list_waivable_grounds
from agentgate.records.run import ApprovalRecord
from agentgate.store.runs import read_run
from tests.project import echo_cases

PYTHON = """
import json, sys
def check(trial):
    return trial["output"] == trial["input"] or LENIENT
if __name__ == "__main__":
    print(json.dumps(check(json.load(sys.stdin))))
"""
NODE = """
import { readFileSync } from "node:fs";
const trial = JSON.parse(readFileSync(0, "utf8"));
console.log(trial.output === trial.input || "LENIENT" === "True");
"""
SHELL = """if grep -q wrong && [ LENIENT = False ]; then echo false; else echo true; fi\n"""
# By the file that holds the checker's logic: its content, and a check that reaches it indirectly.
CHECKERS = {
    "src/graders/exact.py": (PYTHON, {"python": "graders.exact:check"}),
    "tools/by_module.py": (PYTHON, {"process": "python3 -m tools.by_module"}),
    "evals/after_cd.py": (PYTHON, {"process": "cd evals && python3 after_cd.py"}),
    "linked/target.py": (PYTHON, {"python": "link.py:check"}),
    "rules.py": (PYTHON, {"python": "exports:check"}),
    "js/rules.mjs": (NODE, {"process": "node js/main.mjs"}),
    "shell/rules.sh": (SHELL, {"process": "cd shell && sh main.sh"}),
}


def write_checkers(project, *, lenient):
    for path, (source, _) in CHECKERS.items():
        project.write(path, source.replace("LENIENT", str(lenient)))


def test_a_checker_is_watched_through_whatever_it_loads(project):
    project.env["PYTHONPATH"] = "src"
    write_checkers(project, lenient=False)
    (project / "link.py").symlink_to("linked/target.py")
    project.write("exports.py", "from rules import check\n")
    project.write("js/main.mjs", "import './rules.mjs';\n")
    project.write("shell/main.sh", '. "$(dirname "$0")/rules.sh"\n')
    project.config([{"id": "c0", "input": "c0", "checks": [check for _, check in CHECKERS.values()]}])
    project.agent("return text")
    base = project.commit()
    project.baseline()
    released = project.stored(".agentgate/baseline.json")
    del released["checker_files"], released["rules_version"]
    project.rows("../released.json", [released])
    ways = [[], ["--baseline", "../released.json"], ["--base", base, "--no-baseline"]]

    project.agent("return text.strip()")
    assert [project.run(*flags).code for flags in ways] == [0, 0, 0]
    project.agent("return 'wrong'")
    write_checkers(project, lenient=True)
    for flags in ways:
        result = project.run(*flags)
        assert (result.code, result.causes) == (5, ["weakened"]), result.text
        assert [path for path in CHECKERS if f"`{path}`" not in result.out] == []


def test_removing_a_file_that_a_checker_read_needs_review_once(project):
    project.write("banned/wrong.txt", "wrong")
    project.write(
        "rules.py",
        """
        from pathlib import Path
        def check(trial):
            return not any(file.read_text() in trial["output"] for file in Path("banned").glob("*"))
        """,
    )
    project.config([{"id": "c0", "input": "c0", "checks": [{"python": "rules:check"}]}])
    project.agent("return text")
    base = project.commit()
    project.baseline()
    project.agent("return 'wrong'")
    (project / "banned/wrong.txt").unlink()
    for flags in ([], ["--base", base], ["--base", base, "--no-baseline"]):
        result = project.run(*flags)
        assert (result.causes, "`banned/wrong.txt`" in result.out) == (["weakened"], True), result.text
    assert project.run("--base", project.commit()).code == 0


ALLOWS = """
    import os
    def check(trial):
        allowed = open("allowed.txt").read() if os.path.exists("allowed.txt") else ""
        return trial["output"] in (trial["input"], allowed, os.environ.get("ALLOWED"))
"""


def test_new_data_for_a_checker_needs_review_unless_it_comes_with_new_cases(project):
    project.write("rules.py", ALLOWS)
    cases = [{"id": name, "input": name, "checks": [{"python": "rules:check"}]} for name in ("c0", "c1")]
    project.config(cases[:1])
    project.agent("return text if text == 'c0' else 'other'")
    base = project.commit()
    project.baseline()
    os.utime(project.write("allowed.txt", "other"), (time.time() + 3600,) * 2)
    project.commit()
    assert project.run("--base", base).causes == ["weakened"]
    project.config(cases)
    assert project.run("--base", base).code == 0


def test_dotenv_cannot_relax_a_checker(project):
    project.write("rules.py", ALLOWS)
    project.write(".env", "ALLOWED=wrong\n")
    project.config([{"id": "c0", "input": "c0", "checks": [{"python": "rules:check"}]}])
    project.agent("return os.environ['ALLOWED']")
    result = project.run("--runs", 1)
    assert (result.code, result.cases["c0"]["crashes"]) == (1, 0)


def test_a_new_module_that_shadows_a_checker_needs_review_and_a_new_checker_does_not(project):
    project.env["PYTHONPATH"] = "src"
    project.write("src/graders.py", PYTHON.replace("LENIENT", "False"))
    cases = [{"id": "c0", "input": "c0", "checks": [{"python": "graders:check"}]}]
    project.config(cases)
    project.agent("return text")
    project.baseline()
    project.write("other.py", PYTHON.replace("LENIENT", "False"))
    project.config([*cases, {"id": "c1", "input": "c1", "checks": [{"python": "other:check"}]}])
    assert project.run().code == 0
    project.write("graders.py", PYTHON.replace("LENIENT", "True"))
    assert project.run().causes == ["weakened"]


@pytest.mark.parametrize("output", ["out.txt", "solution.py"])
@pytest.mark.parametrize("in_git", [False, True])
def test_a_file_that_the_agent_writes_is_no_part_of_a_checker(project, output, in_git):
    check = {"process": f"grep -qf wanted.txt {output} && echo true || echo false"}
    project.config([{"id": "c0", "input": "c0", "checks": [check]}], concurrency=1)
    project.agent(
        f"with open({output!r}, 'w') as file:\n    file.write(f'done {{random.random()}}')\nreturn text"
    )
    project.write("wanted.txt", "done\n")
    if in_git:
        project.commit()
    for _ in ("before the file exists", "with the file of the last run"):
        project.baseline()
        assert [project.run().code, project.run("--locked").code] == [0, 0]
    project.write("wanted.txt", ".\n")
    assert project.run().causes == ["weakened"]


def test_no_filter_hides_a_removed_case_that_it_covers(project):
    cases = [case | {"tags": ["smoke"]} for case in echo_cases(3)]
    other = {"name": "other", "cases": echo_cases(1)}
    project.config(suites=[{"name": "main", "cases": cases}, other])
    project.agent("return text")
    base = project.commit()
    project.baseline()
    project.config(suites=[{"name": "main", "cases": cases[:2]}, other])
    for flags in (["--suite", "main"], ["--case", "c*"], ["--tag", "smoke", "--base", base, "--no-baseline"]):
        result = project.run(*flags)
        assert (result.code, "1 case removed: `c2`" in result.out) == (5, True), result.text
    assert "dataset" in project.run("--tag", "smoke", "--locked").causes
    assert project.run("--suite", "other").code == 0
    project.config(suites=[{"name": "main", "cases": [*cases[:2], echo_cases(3)[2]]}, other])
    assert project.run("--tag", "smoke").causes == ["weakened"]


def test_approving_a_removal_does_not_cover_the_same_id_in_another_suite(project):
    def configure(first, second):
        project.config(
            suites=[{"name": "a", "cases": echo_cases(first)}, {"name": "b", "cases": echo_cases(second)}]
        )

    project.agent("return text")
    configure(2, 2)
    project.baseline()
    baseline = read_run(project / ".agentgate/baseline.json")
    runs = []
    for sizes in ((1, 2), (2, 1)):
        configure(*sizes)
        assert project.run().code == 5
        runs.append(read_run(project / ".agentgate/latest.json"))
    grounds = list_waivable_grounds(compare_runs(runs[0], baseline), accepts=False)
    approval = ApprovalRecord("maintainer", 1, "0" * 40, False, grounds)
    verdicts = [compare_runs(replace(run, waivers=(approval,)), baseline).verdict for run in runs]
    assert verdicts == ["pass", "review"]
