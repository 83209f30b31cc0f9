"""Drift from a reference, the trend, and locked mode."""

import json
import random
from itertools import combinations, permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentgate.gate.analysis.trend import analyze_trend, extend_trend
from agentgate.records.trend import MAX_TREND_POINTS, TrendPoint
from agentgate.stats.drift import measure_reply_drift
from agentgate.stats.trend import estimate_trend
from agentgate.store.runs import read_run
from tests.action.scenario import ECHO, Scenario, config, rows
from tests.project import echo_cases

# This agent's replies vary in a fixed cycle instead of at random, so that no test can be unlucky.
CHATTY = """
    with open("calls.log", "a") as log:
        log.write(".")
    moved = os.environ.get("MOVED", "")
    greeting = ["Sure", "Okay", "Done"][os.path.getsize("calls.log") % 3]
    ending = "as store credit instead" if "words" in moved else "to your card"
    return {
        "output": f"{greeting}, refunded {text} {ending}",
        "tool_calls": [{"name": "refund", "args": {"amount": 2500 if "tools" in moved else 25}}],
        "usage": {"input_tokens": 1, "output_tokens": 1},
        "model": "m-2" if "model" in moved else "m-1",
    }
"""


def drift(project, *arguments, against="frozen", **env):
    project.run(*arguments, **env)
    # A busy machine must not count as drift.
    result = project.cli("drift", "--against", against, "--json", "--latency-rise", 1e6)
    return result, {name: aspect["finding"] for name, aspect in result.json["aspects"].items()}


def test_each_kind_of_drift_is_told_from_noise_while_the_checks_pass(project):
    cases = [{"id": f"c{n}", "input": f"c{n}", "checks": [{"contains": "refunded"}]} for n in range(8)]
    project.config(cases, concurrency=1)
    project.agent(CHATTY)
    project.baseline()
    project.cli("history", "tag", "frozen")

    result, findings = drift(project)
    calm = {"outputs": "noise", "tool_calls": "same", "latency": "noise", "models": "same"}
    assert (result.code, findings) == (0, calm)
    result, findings = drift(project, MOVED="words")
    assert (result.code, findings) == (1, calm | {"outputs": "drifted"})
    result, findings = drift(project, MOVED="tools model")
    assert findings == calm | {"tool_calls": "drifted", "models": "drifted"}
    text = project.cli("drift", "--against", "frozen").out
    assert '+ refund({"amount": 2500})' in text and "now `m-2`, was `m-1`" in text

    slow = project.stored()
    for case in slow["cases"]:
        case["trials"][0]["usage"]["latency_ms"] = 60_000
    project.write("slow.json", json.dumps(slow))
    latency = project.cli("drift", "slow.json", "--against", "frozen", "--json").json["aspects"]["latency"]
    assert (latency["finding"], latency["now"]) == ("drifted", 60_000)

    # A baseline file does not keep every reply, and the missing ones must not count as drift.
    project.write("copy.json", json.dumps(project.stored(".agentgate/baseline.json")))
    result, findings = drift(project, against="copy.json")
    assert (result.code, findings) == (0, calm) and "keeps few of its replies" in result.out


@pytest.mark.parametrize("aspect", ["outputs", "tool_calls"])
def test_a_change_beyond_what_a_run_stores_is_drift(project, aspect):
    case = {"id": "long", "input": "x", "checks": [{"contains": "word"}]}
    project.config([case], agent={"type": "recorded", "file": "answers.jsonl"})
    for ending in ("approved", "refused"):
        row = {"id": "long", "output": "word " * 1000 + ending, "tool_calls": []}
        calls = [{"name": "save", "args": {"rows": [*range(300), ending]}}]
        project.rows(
            "answers.jsonl", [row if aspect == "outputs" else row | {"output": "word", "tool_calls": calls}]
        )
        project.run("--out", f"{ending}.json")
    result = project.cli("drift", "--against", "approved.json")
    assert result.code == 1 and f"drift in {aspect.replace('_', ' ')}" in result.out
    assert "a part that was not stored" in result.out


def test_a_change_beyond_what_is_stored_of_a_key_is_drift(project):
    case = {"id": "long", "input": "x", "checks": [{"contains": "word"}]}
    project.config([case], agent={"type": "recorded", "file": "answers.jsonl"})
    for ending in ("approved", "refused"):
        project.rows("answers.jsonl", [{"id": "long", "output": {"word " * 1000 + ending: 1}}])
        project.run("--out", f"{ending}.json")
    result = project.cli("drift", "--against", "approved.json")
    assert result.code == 1 and "drift in outputs" in result.out


def test_a_baseline_updated_to_new_wording_is_complete_and_represents_that_wording(project):
    cases = [{"id": f"c{n}", "input": f"c{n}", "checks": [{"contains": "c"}]} for n in range(40)]
    project.config(cases, concurrency=1, history=False)
    project.agent("return text + os.environ.get('ENDING', '')")
    project.baseline("--out", "first.json")
    project.baseline("--baseline", "first.json", "--out", "second.json", ENDING=" now")
    assert project.cli("history", "show", "second.json", "--json").json["verdict"] == "pass"
    assert drift(project, against="second.json", ENDING=" now")[1]["outputs"] == "same"
    assert drift(project, against="second.json")[1]["outputs"] == "drifted"


def test_one_differing_trial_is_neither_drift_nor_a_pass(project):
    project.config(
        [{"id": f"c{n}", "input": f"c{n}", "checks": [{"contains": "c"}]} for n in range(40)], concurrency=1
    )
    project.agent("return text + os.environ.get('MORE', '') * (text == 'c7')")
    project.baseline()
    project.cli("history", "tag", "frozen")
    result, findings = drift(project, MORE="!")
    assert (result.code, findings["outputs"]) == (4, "unsure")
    result, findings = drift(project, "--runs", 5, MORE="!")
    assert (result.code, findings["outputs"]) == (1, "drifted")
    assert [case["id"] for case in result.json["aspects"]["outputs"]["cases"]] == ["c7"]


def sample(chance, vocabulary, trials):
    return [frozenset(chance.choices(vocabulary, k=3)) for _ in range(trials)]


@pytest.mark.parametrize(("old", "new"), [(10, 1), (3, 1), (4, 4), (1, 5)])
def test_an_unchanged_agent_drifts_no_more_often_than_the_p_value_allows(old, new):
    chance, alarms = random.Random(old), 0
    for _ in range(100):
        words = [range(chance.choice([1, 2, 4, 30])) for _ in range(8)]
        before, after = ([sample(chance, own, trials) for own in words] for trials in (old, new))
        alarms += measure_reply_drift(before, after).p_value <= 0.1
    assert alarms <= 10
    before = [sample(chance, range(4), old) for _ in range(20)]
    assert measure_reply_drift(before, [sample(chance, range(3, 7), new) for _ in range(20)]).p_value < 0.003


@settings(max_examples=40)
@given(st.lists(st.integers(0, 3), min_size=2, max_size=6))
def test_the_p_value_of_a_falling_trend_matches_a_count_over_all_permutations(values):
    def falls(order):
        return sum(old > new for old, new in combinations(order, 2))

    every, found = [falls(order) for order in permutations(values)], estimate_trend(values)
    assert found.p_falling == pytest.approx(sum(n >= falls(values) for n in every) / len(every))
    assert found.p_rising == pytest.approx(sum(n <= falls(values) for n in every) / len(every))


def test_harder_cases_are_not_a_falling_trend():
    points = [TrendPoint(str(n), "", pass_rate=0.9 - 0.3 * (n >= 8), dataset=str(n >= 8)) for n in range(16)]
    assert (analyze_trend(points).comparable, analyze_trend(points).courses[0].direction) == (8, "flat")


def test_a_falling_pass_rate_fails_on_request_and_a_baselines_trend_is_bounded(project):
    project.config(echo_cases(6), concurrency=1)
    project.agent("return text if int(text[1]) >= int(os.environ['BROKEN']) else ''")
    for broken in range(5):
        if broken == 4:
            assert project.cli("history", "trend", "--fail-on-regression").code == 4
        project.run("--runs", 1, BROKEN=str(broken))
    result = project.cli("history", "trend", "--fail-on-regression")
    assert result.code == 1 and "Pass rate: FALLING over 5 runs, by about 17 points a run" in result.out

    run = read_run(project / ".agentgate/latest.json")
    run.trend = tuple(TrendPoint(str(n), "") for n in range(MAX_TREND_POINTS))
    assert [point.run for point in extend_trend(run, run)] == [*map(str, range(1, MAX_TREND_POINTS)), run.id]


def test_a_base_url_cannot_supply_the_locked_cases(project, serve):
    head, base = (serve(lambda request: {"output": request.input}) for _ in range(2))
    project.config(echo_cases(2), agent=head.settings, gate={"locked": True})
    assert (project.run("--base-url", base.url).code, head.requests, base.requests) == (2, [], [])
    project.baseline()
    assert project.run("--base-url", base.url).code == 0


def test_locked_fails_on_any_change_of_the_cases_but_not_of_their_form(project):
    cases = echo_cases(3)
    project.rows("cases.jsonl", cases)
    project.config("cases.jsonl", concurrency=1)
    project.agent("return text")
    assert project.run("--locked").code == 2
    project.baseline()
    project.write(
        "cases.jsonl", rows(case | {"tags": ["a"]} for case in cases[::-1]).replace("\n", "\r\n").encode()
    )
    assert project.run("--locked", "--out", "locked.json").code == 0
    # The flag applies only to the run that it is given to.
    assert project.run("--baseline", "locked.json").code == 0

    edited = cases[1] | {"checks": [{"equals": "c1"}, {"contains": "c"}]}
    project.rows("cases.jsonl", [cases[0], edited, echo_cases(4)[3]])
    result = project.run("--locked")
    assert (result.code, result.causes[0]) == (1, "dataset")
    assert result.json["reasons"][0]["details"] == [
        "1 case added: `c3`",
        "1 case edited: `c1`",
        "1 case removed: `c2`",
    ]
    assert project.cli("compare", "--json").json == result.json


def test_in_the_action_only_an_approval_overrides_a_lock(tmp_path):
    with Scenario(tmp_path) as scenario:
        scenario.run(scenario.commit(ECHO | {"agentgate.yaml": config(gate={"locked": True})}))
        more = {"cases.jsonl": rows(echo_cases(5))}
        pull = scenario.pull(more)
        assert scenario.run(pull).result == (1, "fail")
        assert "the locked dataset changed" in scenario.comment()
        scenario.comment_command(pull, "accept")
        assert scenario.status(pull) == "success"

        assert scenario.run(scenario.pull(more | {"agentgate.yaml": config()}, 2)).result == (5, "review")
        assert "`gate.locked` is turned off" in scenario.comment(2)
