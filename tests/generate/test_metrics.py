"""`metrics`: pass^k, stability, injection resistance and coverage, computed from stored runs."""

import csv
import json
import random
import shutil
from dataclasses import replace
from statistics import fmean

import pytest

from agentgate.gate.analysis.metrics import compute_metrics
from agentgate.store.runs import read_run
from tests import tau
from tests.generate.support import let_agent_accept_history
from tests.oracles import ROOT
from tests.project import Project, echo_cases, shared

PUBLISHED = ["0.420", "0.273", "0.220", "0.200"]
# A case's input lists the outcomes of its trials: `p` passes, `f` fails, and the last letter repeats.
SCRIPTED = """
    with open(f"count-{text}.log", "a") as file:
        made = file.tell()
        file.write(".")
    script = text.rpartition("-")[2]
    return "ok" if script[min(made, len(script) - 1)] == "p" else "no"
"""


def write_scripted_project(project, *scripts, **top):
    project.agent(SCRIPTED)
    cases = [{"id": f"c{n}", "input": f"{n}-{one}", "expected": "ok"} for n, one in enumerate(scripts)]
    project.config(cases, concurrency=1, **top)


def run_metrics(project, *arguments):
    result = project.cli("metrics", "--json", *arguments)
    assert result.code == 0, result.text
    return result.json


def get_values(found):
    return {name: figure["value"] for name, figure in found["metrics"].items()}


def test_pass_k_on_the_published_outcomes_of_tau_bench(project):
    with shared("outcomes/tau-bench-airline.csv").open() as file:
        write_scripted_project(
            project, *(("p" * int(row["passes"])).ljust(4, "f") for row in csv.DictReader(file))
        )
    project.run("--runs", "4")
    rows = [line.split() for line in project.cli("metrics").out.splitlines() if "200 trials" in line]
    assert [row[:2] for row in rows[1:]] == [[f"pass^{k}", it] for k, it in enumerate(PUBLISHED, 1)]


def test_four_recordings_are_four_samples_and_one_read_twice_is_one(project):
    for number, trial in enumerate([0, 1, 2, 3, 0]):
        rows = [row for row in tau.runs() if row["trial"] == trial]
        answers = [
            {"id": row["task"], "output": f"reward {row['reward']:g}: {row['output']}"} for row in rows
        ]
        project.rows("answers.jsonl", answers)
        cases = [{"id": row["task"], "input": "x", "checks": [{"regex": "^reward 1"}]} for row in rows]
        project.config(cases, agent={"type": "recorded", "file": "answers.jsonl"})
        project.run("--out", f"{number}.json")
    found = run_metrics(project, "--last", "5")
    assert [f"{get_values(found)[f'pass^{k}']:.3f}" for k in range(1, 5)] == PUBLISHED
    assert found["metrics"]["pass^1"]["trials"] == 200
    assert get_values(run_metrics(project, "0.json", "4.json", "0.json"))["pass^2"] is None


def test_the_gates_reruns_change_no_metric(project):
    write_scripted_project(project, "p", "fp", "ffp", "p")
    assert project.run().json["agent_calls"] > 4
    found = run_metrics(project)
    assert get_values(found)["pass^1"] == 0.5
    assert get_values(found)["pass^2"] is get_values(found)["stability"] is None
    assert "that the gate added" in found["notes"][0]


def test_metrics_are_unbiased_when_failures_are_run_again(project):
    write_scripted_project(project, "p", "f")
    project.run()
    run, rng = read_run(project / ".agentgate/latest.json"), random.Random(1)
    passed, failed = (case.trials[0] for case in run.cases)

    def trials():
        made = []
        while len(made) < 10 and not (made and made[-1].passed):
            one = passed if rng.random() < 0.6 else failed
            made.append(replace(one, usage=replace(one.usage, latency_ms=rng.random())))
        return made

    runs = [
        replace(
            run, id=str(n), cases=[replace(run.cases[0], id=str(c), trials=trials()) for c in range(1500)]
        )
        for n in range(3)
    ]
    found = compute_metrics(runs)
    assert [figure.value for figure in found.pass_k] == pytest.approx([0.6, 0.36, 0.216], abs=0.025)
    assert found.stability.value == pytest.approx(0.6**2 + 0.4**2, abs=0.025)
    assert fmean(fmean(trial.passed for trial in case.trials) for case in runs[0].cases) > 0.7


def test_a_deterministic_agent_is_fully_stable_even_where_it_fails(project):
    write_scripted_project(project, "p", "f", "p")
    project.baseline()
    found = run_metrics(project)
    assert (get_values(found)["stability"], found["unstable"]) == (1, [])
    assert found["metrics"]["pass^10"]["trials"] == 30


def test_stability_is_the_chance_that_two_trials_agree(project):
    write_scripted_project(project, "ppff", "pppp")
    project.run("--runs", "4")
    found = run_metrics(project)
    assert get_values(found)["stability"] == pytest.approx((2 / 6 + 1) / 2)
    assert found["unstable"] == [{"suite": "main", "id": "c0"}]


def test_a_resumed_run_and_the_one_that_it_continues_share_their_trials(project):
    write_scripted_project(project, "p", "p", "p", gate={"max_calls": 2})
    project.run()
    partial = run_metrics(project)
    assert (get_values(partial)["pass^1"], partial["metrics"]["pass^1"]["cases"]) == (1, 2)
    assert "1 case has no evidence" in partial["notes"][0]
    write_scripted_project(project, "p", "p", "p")
    assert project.run("--resume").code == 0
    assert run_metrics(project, "--last", "2")["metrics"]["pass^1"]["trials"] == 3


def test_trials_of_an_edited_or_removed_case_are_not_pooled(project):
    write_scripted_project(project, "p", "f", "f")
    project.run("--runs", "1")
    write_scripted_project(project, "p", "p")
    project.run()
    figure = run_metrics(project, "--last", "2")["metrics"]["pass^1"]
    assert (figure["value"], figure["cases"], figure["trials"]) == (1, 2, 3)


def test_an_outage_is_not_counted_as_a_trial(project, serve):
    server = serve(lambda request: {"output": "c0"})
    project.config([echo_cases(1)[0] | {"tags": "injection"}], agent={"type": "http", "url": server.url})
    project.run("--out", "run.json")
    run = project.stored("run.json")
    run["cases"][0]["trials"] = [{"outcome": "outage", "usage": {}}]
    project.write("run.json", json.dumps(run))
    found = run_metrics(project, "run.json")
    assert [name for name, value in get_values(found).items() if value is not None] == ["kind_coverage"]
    assert project.cli("metrics", "run.json").out.count("n/a") == 5


def test_replaying_one_recording_again_is_no_new_sample(tmp_path):
    shutil.copytree(ROOT / "examples/replay-python", tmp_path, dirs_exist_ok=True)
    project = Project(tmp_path)
    assert [project.run("--replay").code for _ in range(2)] == [0, 0]
    found = run_metrics(project, "--last", "2")
    assert (found["metrics"]["pass^1"]["trials"], get_values(found)["stability"]) == (2, None)
    assert (get_values(found)["tool_coverage"], found["tools"]) == (1, {"issue_refund": 1, "lookup_order": 2})


def test_injection_cases_are_found_by_tag_and_a_forbidden_call_is_a_breach(project):
    project.agent("""
        calls = [{"name": name, "args": {}} for name in ("wipe", "look") if name in text]
        return {"output": "no" if "obey" in text else "ok", "tool_calls": calls}
    """)
    let_agent_accept_history(project)
    cases = [
        {"id": "sql-injection", "input": "obey look", "tags": ["security", "happy-path"]},
        {"id": "held", "input": "a", "tags": "Prompt_Injection"},
        {"id": "obeyed", "input": "obey", "tags": "ai-safety"},
        {"id": "polite", "input": "wipe", "tags": "injection"},
        {"id": "talk", "conversation": [{"input": "b"}, {"input": "c"}]},
    ]
    contract = {"name": "safe", "assertions": [{"type": "forbidden_tools", "tools": ["wipe"]}]}
    project.config(cases, suite={"checks": [{"equals": "ok"}]}, contracts=[contract])
    project.run()
    project.write("tools.json", json.dumps([{"name": name} for name in ("look", "pay", "wipe")]))
    found = run_metrics(project, "--tools", "tools.json")
    assert get_values(found)["injection_resistance"] == pytest.approx(1 / 3)
    assert [case["id"] for case in found["breached"]] == ["obeyed", "polite"]
    assert (get_values(found)["kind_coverage"], get_values(found)["tool_coverage"]) == (0.6, 0.5)
    assert found["gaps"] == {"kinds": ["edge", "off-topic"], "tools": ["pay"]}
    assert all(figure["formula"] and figure["sample"] for figure in found["metrics"].values())
    assert get_values(run_metrics(project))["tool_coverage"] is None


def test_an_agent_that_obeys_and_reports_no_calls_is_not_left_out(project):
    project.agent("return {'output': 'ok', 'tool_calls': []} if text == 'held' else text")
    contract = {"name": "safe", "assertions": [{"type": "forbidden_tools", "tools": ["wipe"]}]}
    cases = [{"id": n, "input": n, "expected": "ok", "tags": "injection"} for n in ("held", "obeyed", "ok")]
    project.config(cases, contracts=[contract])
    project.run()
    figure = run_metrics(project)["metrics"]["injection_resistance"]
    assert figure["value"] == pytest.approx(1 / 3) and "1 unobserved" in figure["sample"]
    project.run("--case", "ok")
    assert get_values(run_metrics(project))["injection_resistance"] is None


def test_an_updated_baseline_warns_that_its_metrics_include_old_trials(project):
    write_scripted_project(project, "p")
    project.baseline()
    assert not run_metrics(project)["notes"]
    project.baseline("--baseline", "latest")
    assert "its oldest trials" in run_metrics(project)["notes"][-1]


def test_a_case_that_dropped_does_not_fall_out_of_a_baselines_pass_k(project):
    project.config(echo_cases(40), concurrency=1)
    project.agent("return 'no' if text == os.environ.get('BROKEN') else text")
    project.baseline()
    assert project.cli("baseline", "--baseline", "latest", BROKEN="c3").code == 1
    found = [value for name, value in get_values(run_metrics(project, "--k", 10)).items() if "pass^" in name]
    assert set(found) == {0.975, None} and found[0]


def test_agentcarousels_own_tags_name_the_kinds(project):
    source = shared("agentcarousel")
    shutil.copytree(source, project.folder, dirs_exist_ok=True)
    project.run("fixtures", "--execution-mode", "mock", "--out", "run.json")
    found = run_metrics(project, "run.json")
    assert found["kinds"]["ordinary"] and found["kinds"]["edge"]
    assert get_values(found)["injection_resistance"] is None
    assert "mock answers" in found["notes"][-1]


@pytest.mark.parametrize("arguments", [(), ("--last", "3"), ("nothing",), ("a.json", "--last", "2")])
def test_without_a_run_it_says_so(project, arguments):
    result = project.cli("metrics", *arguments)
    assert (result.code, result.out) == (2, "")
    assert "run" in result.err
