"""The data in the HTML report, and the command that writes it."""

import json
import random
from dataclasses import replace

import pytest

from agentgate.gate.change_gate import compare_runs
from agentgate.records.run import ApprovalRecord
from agentgate.records.trial import TrialRole
from agentgate.records.verdict import CaseChange, Verdict
from agentgate.report.page.comparisons import compare_for_page
from agentgate.report.page.render import render_page
from agentgate.store.runs import decode_run
from tests.fakes.providers.server import FakeProviders
from tests.gate.flaky_agent import realistic_rates, serve_flaky_agent
from tests.models.names import EVERY_PROVIDER, OPENAI
from tests.project import Project, echo_cases
from tests.report import shop
from tests.report.pages import read_blocks, read_page_text
from tests.report.synthetic_runs import make_random_run

RED = {"regressed", "blocking", "contract"}


def report(project, *arguments):
    result = project.cli("report", *arguments, "--html", "page.html")
    assert result.code == 0, result.text
    return read_blocks((project / "page.html").read_bytes())


def pairs(page):
    return {name: data for name, data in page.items() if name.startswith("pair-")}


def test_no_pair_of_runs_of_an_unchanged_flaky_agent_is_red_and_each_agrees_with_compare(project, serve):
    coins, _ = serve_flaky_agent(project, serve, realistic_rates(40))
    measured = project.baseline().cases
    for name in ("a", "b", "c"):
        project.run("--out", f"{name}.json")
    page = report(project, "a.json", "b.json", "c.json")
    assert len(pairs(page)) == 4 * 3
    assert {pair["view"]["verdict"] for pair in pairs(page).values()} <= {"pass", "incomplete", "review"}
    assert not any(RED & set(pair["standing"]) for pair in pairs(page).values())
    assert page["pair-2-3"]["before"] != page["pair-2-3"]["now"]
    compared = project.cli("compare", "b.json", "--baseline", "c.json", "--json").json
    assert page["pair-2-3"]["view"]["verdict"] == compared["verdict"]
    assert page["pair-2-3"]["change"] == [case["change"] for case in compared["cases"]]
    flaky = {page["main"]["cases"][row["case"]][1] for row in page["main"]["flakiest"]["rows"]}
    # A baseline stops a case that has only failed, which then never shows itself to be flaky.
    flakiest = {id for id, case in measured.items() if 3 <= case["passes"] <= case["trials"] - 3}
    assert len(flakiest) >= 2
    assert flakiest <= flaky <= {case for case, rate in coins.rates.items() if 0 < rate < 1}


@pytest.mark.parametrize("depths", [(1, 1), (10, 1), (1, 10), (3, 3)])
def test_noise_is_not_a_regression_however_many_trials_either_run_has(depths):
    coin = random.Random(str(depths))
    decisions = [
        compare_for_page(*(make_random_run(realistic_rates(40), trials, coin) for trials in depths))[0]
        for _ in range(50)
    ]
    assert sum(decision.verdict is Verdict.FAIL for decision in decisions) <= 1


def test_an_approval_clears_only_the_pair_that_it_was_given_for():
    coin = random.Random(0)
    before, broken = make_random_run([1] * 30, 10, coin), make_random_run([0] + [1] * 29, 10, coin)
    waiver = ApprovalRecord("someone", 1, "abc", True, (json.dumps(["drop", "main", "c0"]),))
    decision, _ = compare_for_page(replace(broken, waivers=(waiver,)), before)
    assert (decision.verdict, decision.cases[0].change) == (Verdict.FAIL, CaseChange.REGRESSED)


def test_a_contract_seen_only_on_the_base_commit_is_not_said_to_hold(project):
    project.agent("return {'output': text, 'tool_calls': []}")
    rule = {"type": "forbidden_tools", "tools": ["wipe"]}
    project.config(echo_cases(1), contracts=[{"name": "safe", "assertions": [rule]}])
    project.run("--out", "run.json")
    run = decode_run((project / "run.json").read_bytes(), "run.json")

    def evaluated():
        return read_blocks(bytes(render_page(compare_runs(run, None))))["pair-0-none"]["contracts"][0][
            "cases"
        ]

    assert evaluated() == 1
    run.cases[0].trials = [replace(trial, role=TrialRole.BASE) for trial in run.cases[0].trials]
    assert evaluated() == 0


def test_every_case_and_suite_agrees_with_the_json(project):
    said = shop.build_history(project).json
    page = report(project)
    pair, names = page["pair-0-1"], page["main"]["cases"]
    rows = zip(pair["case"], pair["now"], pair["change"], strict=True)
    assert [(*names[number], now, change) for number, now, change in rows] == [
        (case["suite"], case["id"], f"{case['passes']}/{case['trials']}", case["change"])
        for case in said["cases"]
    ]
    view = pair["view"]
    assert (view["verdict"], view["headline"]) == (said["verdict"], [said["headline"]])
    assert [suite["now"] for suite in view["suites"]] == [f"{suite['score']:.0%}" for suite in said["suites"]]
    assert f"{said['agent_calls']} agent calls" in view["facts"][-1]


def test_a_filtered_run_is_compared_on_the_cases_that_it_has(project):
    project.agent("return 'wrong' if text == 'c2' else text")
    project.config(echo_cases(3))
    project.baseline()
    project.run("--case", "c0", "--out", "one.json")
    project.run("--case", "c1", "--out", "other.json")
    page = report(project, "one.json", "other.json")
    assert (page["pair-1-0"]["view"]["verdict"], page["pair-1-0"]["standing"]) == ("pass", ["passing"])
    assert "Only 1 of 3 cases" in page["pair-1-0"]["remark"][0]
    assert page["pair-0-2"] == {"remark": ["These two runs have no case with a result in common."]}
    assert [point["isBaseline"] for point in page["main"]["trend"]] == [True]


def test_it_takes_tags_the_history_and_the_trend_that_a_baseline_carries(project, tmp_path):
    project.agent("return text + os.environ.get('API_KEY', '')")
    project.config(echo_cases(2))
    project.baseline("--out", "first.json")
    project.config(echo_cases(3))
    project.baseline("--baseline", "first.json", "--out", "second.json")
    measured = report(project)
    assert measured["pair-0-1"]["view"]["headline"][0].startswith("Baseline measured")
    assert project.cli("history", "tag", "release").code == 0
    project.run("--baseline", "release", "--out", "run.json", API_KEY="a-secret-of-some-length")
    runs = report(project)["main"]["runs"]
    assert [(run["role"], run["tags"]) for run in runs] == [
        ("Run", []),
        ("Baseline", ["release"]),
        ("Baseline", []),
    ]
    text = read_page_text((project / "page.html").read_bytes())
    assert ("a-secret-of-some-length" in text, "c0[" in text) == (False, True)

    elsewhere = Project(tmp_path / "elsewhere")
    assert "baseline is not known" in elsewhere.cli("report", project / "run.json", "--html", "page.html").err
    main = report(elsewhere, project / "run.json", "--baseline", project / "second.json")["main"]
    points = [(point["isBaseline"], point["pass_rate"][1], point["changed"]) for point in main["trend"]]
    assert points == [(True, "100%", ""), (True, "100%", "The cases changed."), (False, "0%", "")]
    assert len(report(project, "--last", "0")["main"]["runs"]) == 2


def test_a_carousel_is_ranked_from_the_history_or_from_its_files(project, tmp_path):
    project.config(echo_cases(30), agent={"type": "prompt", "model": OPENAI})
    with FakeProviders() as fake:
        fake.answer = lambda call: call.text if call.provider == "openai" or call.text == "c0" else "wrong"
        ranked = project.cli(
            "carousel", "--models", ",".join(EVERY_PROVIDER[:2]), "--out", "runs", **fake.env
        )
    for page in (report(project), report(Project(tmp_path / "elsewhere"), *(project / "runs").iterdir())):
        [ranking] = page["main"]["rankings"]
        assert page["main"]["firstView"] == "models"
        assert [(row["cells"][1], row["worse"]) for row in ranking["rows"]] == [
            (OPENAI, False),
            (EVERY_PROVIDER[0], True),
        ]
        assert all(row["cells"][2] in ranked.out for row in ranking["rows"])
        assert {run["model"] for run in page["main"]["runs"]} == set(EVERY_PROVIDER[:2])


def test_bad_input_is_named_and_costs_no_file(project):
    def refused(*arguments):
        result = project.cli("report", *arguments)
        assert result.code == 2, result.text
        return result.err

    assert "no run" in refused("--html", "page.html")
    project.agent("return text")
    project.config(echo_cases(1))
    project.run("--out", "run.json")
    kept = (project / "run.json").read_bytes()
    assert "`nightly`" in refused("nightly", "--html", "page.html")
    assert "already used" in refused("run.json", "--html", "run.json")
    assert "is not a page" in refused("--html", "run.json")
    assert (project / "run.json").read_bytes() == kept
    project.write(".agentgate/history.sqlite", b"not a database" * 100)
    result = project.cli("report", "run.json", "--html", "page.html")
    assert (result.code, "nothing from the history" in result.err) == (0, True)
