"""Checks on the state, the files and a command, and what a report says of them."""

import json

import pytest

from tests.environments.support import AGENT, CASES, ENVIRONMENT, list_leftovers, list_trials, write_shop
from tests.report.pages import read_blocks


def test_each_check_holds_or_fails_on_what_the_agent_left(project):
    outside = project.write("outside/secret.txt", "Total: 25")
    project.write("leftover.txt", "Total: 25")
    project.write("hidden/test.sh", "grep -q 25 out/receipt.txt")
    project.write(
        "agent.py",
        f"""
        import os

        def answer(text, trial):
            os.chdir(trial.workspace)
            os.mkdir("out")
            open("out/receipt.txt", "w").write("Total: 25\\n")
            open("data.json", "w").write('{{"items": [{{"n": 1}}, {{"n": 2}}]}}')
            os.symlink({str(outside)!r}, "link")
            os.symlink({str(outside.parent)!r}, "folder")
            os.symlink("../trial.json", "up")
            os.symlink("out/receipt.txt", "inside")
            os.symlink("loop", "loop")
            os.mkfifo("pipe")
            os.makedirs("locked/inner")
            os.chmod("locked", 0o500)
            return "Total: 25"
        """,
    )
    project.write("checker.py", "def grade(trial):\n    return trial['state']['items'][1]['n'] == 2\n")
    passing = [
        {"equals": 2, "state": "items.1.n"},
        {"number": {"min": 1}, "state": "$.items[*].n"},
        {"equals": "Total: 25", "file": "out/receipt.txt"},
        {"equals": "Total: 25\n", "file": "./out/receipt.txt"},
        {"contains": "25", "file": "inside"},
        {"equals": 1, "file": "data.json", "field": "items[0].n"},
        {"json_schema": {"required": ["items"]}, "file": "data.json"},
        {"succeeds": "sh $AGENTGATE_PROJECT/hidden/test.sh"},
        {"succeeds": 'test -z "$SHOP_API_KEY"'},
        {"succeeds": 'test -n "$SHOP_API_KEY"', "pass_env": "SHOP_API_KEY"},
        {"rubric": [{"auto_check": {"equals": 1, "state": "items.0.n"}}]},
        {"python": "checker.py:grade"},
    ]
    failing = [
        *({"contains": "25", "file": name} for name in ("leftover.txt", "link", "folder/secret.txt", "out")),
        *({"not_contains": "zzz", "file": name} for name in ("missing", "up", "loop", "pipe")),
        {"not_contains": "zzz", "state": "orders.1.status"},
        {"equals": 3, "state": "items.1.n"},
        {"equals": 1, "file": "data.json", "field": "total"},
        {"succeeds": ["test", "-e", "leftover.txt"]},
        {"succeeds": "./made-by-the-agent.sh"},
        {"succeeds": "sleep 100", "timeout": 0.2},
    ]
    cases = [
        {"id": f"{outcome}-{number}", "input": "go", "checks": [check]}
        for outcome, checks in (("passed", passing), ("failed", failing))
        for number, check in enumerate(checks)
    ]
    project.config(cases, environment={"state": "cat data.json"}, concurrency=2)
    result = project.run("--runs", "1", SHOP_API_KEY="a-long-dummy-value")
    assert result.code in (0, 1), result.text
    outcomes = {name: trials[0]["outcome"] for name, trials in list_trials(project).items()}
    assert outcomes == {case["id"]: case["id"].partition("-")[0] for case in cases}
    assert not list_leftovers(project)


def test_a_broken_agent_is_red_and_the_comment_shows_the_state_that_differs(project):
    write_shop(project)
    project.commit()
    project.baseline()
    assert project.run().code == 0
    project.write("agent.py", AGENT.replace('"refunded"', '"lost"').replace("25", "52").encode())
    result = project.cli("run", "--base", "main", "--markdown", "comment.md")
    assert result.code == 1, result.text
    comment = (project / "comment.md").read_text()
    assert "- state.orders.1.status: refunded\n+ state.orders.1.status: lost" in comment
    assert "- receipt.txt: Total: 25\n+ receipt.txt: Total: 52" in comment
    assert "state.refunds" not in comment
    assert any(
        trial.get("role") == "base" and trial["outcome"] == "passed"
        for trial in list_trials(project)["order-1"]
    )


def test_the_base_runs_its_own_steps_so_a_change_to_code_that_they_import_is_not_excused(project):
    project.write("shop.py", "ROWS = 1\n")
    project.write("world.py", "import shop\n\ndef dump():\n    return {'rows': shop.ROWS}\n")
    project.agent("return 'Done.'")
    cases = [{"input": "go", "checks": [{"equals": 1, "state": "rows"}]}]
    project.config(cases, environment={"state": {"python": "world.py:dump"}}, concurrency=2)
    project.commit()
    project.baseline()
    project.write("shop.py", "ROWS = 0\n")
    assert project.run("--base", "main").code == 1


def test_a_contract_can_read_the_state(project):
    write_shop(project)
    contracts = [{"name": "one-refund", "assertions": [{"equals": 0, "state": "refunds"}]}]
    project.config(CASES, environment=ENVIRONMENT, contracts=contracts)
    result = project.run()
    assert (result.code, result.causes[0]) == (1, "hard_contract")


def test_a_contract_that_the_change_drops_still_reads_its_file(project):
    write_shop(project)
    cases = [{"input": "1", "expected": "Done."}]
    assertions = [{"contains": "25", "file": "receipt.txt"}, {"succeeds": "test -e seeded"}]
    project.config(cases, environment=ENVIRONMENT, contracts=[{"name": "total", "assertions": assertions}])
    project.commit()
    project.baseline()
    project.config(cases, environment=ENVIRONMENT)
    project.write("agent.py", AGENT.replace("25", "52").encode())
    result = project.run("--base", "main")
    assert (result.code, "hard_contract" in result.causes) == (1, True), result.text


def test_a_case_or_an_input_can_be_traced_and_the_page_shows_the_state(project):
    write_shop(project)
    for arguments in (("--case", "order-1"), ("--input", "2")):
        result = project.cli("trace", *arguments)
        assert (result.code, "Done." in result.out) == (0, True), result.text
    assert project.run().code == 0
    assert project.cli("report", "--html", "page.html").code == 0
    assert "state.orders.1.status: refunded" in json.dumps(read_blocks((project / "page.html").read_bytes()))


def test_secrets_in_the_state_and_in_files_are_masked(project):
    secret = "dummy-0123456789-abcdefghij"
    environment = {"setup": 'printf \'{"%s": "%s"}\' $SHOP_API_KEY $SHOP_API_KEY >f', "state": "cat f"}
    checks = [{"equals": 1, "state": "absent"}, {"equals": "x", "file": "f"}, {"succeeds": "cat f; false"}]
    project.agent("return 'Done.'")
    project.config([{"input": "go", "checks": checks}], environment=environment)
    result = project.cli("run", "--markdown", "comment.md", SHOP_API_KEY=secret)
    assert "state.[masked]: [masked]" in (project / "comment.md").read_text()
    assert secret not in project.written() + result.text


def test_update_golden_writes_the_state_and_a_file(project):
    write_shop(project)
    checks = [{"golden": "state.json", "state": "orders"}, {"golden": "receipt.txt", "file": "receipt.txt"}]
    project.config([{"input": "1", "checks": checks}], environment=ENVIRONMENT)
    assert project.cli("update-golden").code == 0
    assert json.loads((project / "state.json").read_text())["1"] == {"status": "refunded"}
    assert (project / "receipt.txt").read_text() == "Thanks\nTotal: 25\n"
    assert project.run().code == 0


@pytest.mark.parametrize("shard", ["shards", "resume"])
def test_the_state_survives_shards_and_resuming(project, shard):
    write_shop(project, AGENT.replace('"refunded"', '"lost"'))
    if shard == "shards":
        for number in (1, 2):
            project.cli("run", "--shard", f"{number}/2", "--out", f"{number}.json")
        result = project.cli("merge", "1.json", "2.json", "--out", "all.json", "--markdown", "comment.md")
    else:
        project.config(CASES, environment=ENVIRONMENT, gate={"max_calls": 1}, concurrency=1)
        project.run()
        project.config(CASES, environment=ENVIRONMENT, concurrency=1)
        result = project.cli("run", "--resume", "--markdown", "comment.md")
    assert result.code == 1, result.text
    assert "state.orders.1.status: lost" in (project / "comment.md").read_text()
