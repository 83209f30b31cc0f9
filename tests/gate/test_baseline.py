"""How a baseline is first measured, and then updated at each merge to the default branch."""

import pytest

from tests.gate.flaky_agent import realistic_rates, serve_flaky_agent
from tests.project import echo_cases

FILE = ".agentgate/baseline.json"


def merge(project, *flags):
    return project.cli("baseline", "--json", "--baseline", FILE, *flags)


@pytest.mark.parametrize(("rates", "calls"), [([1.0] * 50, 150), ([1.0] * 20, 100), ([1.0] * 4, 40)])
def test_an_agent_that_never_varies_is_cheap_to_measure_and_to_keep(project, serve, rates, calls):
    serve_flaky_agent(project, serve, rates)
    assert project.baseline().json["agent_calls"] == calls
    assert merge(project).json["agent_calls"] == len(rates)
    assert project.stored(FILE)["steady"]


def test_new_wording_costs_two_calls_a_case_and_random_replies_cost_eight(project, serve):
    server = serve(lambda request: {"output": "done"})
    project.config(
        [{"input": f"q{n}", "checks": [{"contains": "done"}]} for n in range(50)], agent=server.settings
    )
    project.baseline()
    server.answer = lambda request: {"output": "all done"}
    assert merge(project).json["agent_calls"] == 100
    assert project.stored(FILE)["steady"]
    server.answer = lambda request: {"output": f"done in {len(server.requests)} steps"}
    assert merge(project).code == 0
    stored = project.stored(FILE)
    assert not stored.get("steady")
    assert min(len(case["trials"]) for case in stored["cases"]) == 8


def test_a_flaky_agents_baseline_grows_at_under_two_calls_a_case(project, serve):
    serve_flaky_agent(project, serve, realistic_rates(60))
    project.baseline()
    merges = [merge(project) for _ in range(5)]
    assert [result.code for result in merges] == [0] * 5
    assert sum(result.json["agent_calls"] for result in merges) < 2 * 60 * 5
    cases = project.stored(FILE)["cases"]
    assert min(len(case["trials"]) for case in cases) >= 3 + 5
    assert max(sum("reply" in trial for trial in case["trials"]) for case in cases) <= 2


@pytest.mark.parametrize("rates", [[1.0] * 9 + [0.0], realistic_rates(40)], ids=["deterministic", "flaky"])
def test_a_fixed_case_becomes_protected(project, serve, rates):
    flaky, _ = serve_flaky_agent(project, serve, rates)
    project.baseline()
    flaky.rates["c9"] = 1
    assert merge(project).cases["c9"]["change"] == "fixed"
    flaky.rates["c9"] = 0
    assert project.run().cases["c9"]["change"] == "regressed"


def test_a_drop_fails_the_default_branch_once_and_is_listed_until_it_recovers(project, serve):
    flaky, _ = serve_flaky_agent(project, serve, realistic_rates(40))
    project.baseline()
    flaky.rates["c0"] = 0
    commit = project.commit()
    dropped = merge(project)
    assert (dropped.code, dropped.json["reasons"][0]["cases"]) == (1, ["c0"])
    project.commit()
    assert merge(project).code == 0
    later = project.run("--markdown", "report.md")
    assert (later.code, later.cases["c0"]["status"]) == (0, "broken_on_main")
    assert f"broken since `{commit[:7]}`" in (project / "report.md").read_text()
    flaky.rates["c0"] = 1
    assert merge(project).code == 0
    assert "broken" not in project.stored(FILE)["cases"][0]


def test_an_accepted_regression_stops_blocking(project, serve):
    flaky, _ = serve_flaky_agent(project, serve, [1.0] * 10)
    project.baseline()
    flaky.rates["c0"] = 0
    assert project.run().code == 1
    assert merge(project, "--accept", "c00").code == 2
    assert merge(project, "--accept", "c0").code == 0
    later = project.run()
    assert (later.code, later.cases["c0"]["status"]) == (0, "known_failure")


def test_slow_decay_is_reported_without_blocking_until_it_is_accepted(project, serve):
    def has_decay(result):
        return "decay" in [note["cause"] for note in result.json["notes"]]

    flaky, _ = serve_flaky_agent(project, serve, [0.97] * 60)
    project.baseline()
    for _ in range(24):
        flaky.scale(0.99)
        last = merge(project)
    assert has_decay(last)
    later = project.run()
    assert (later.code, has_decay(later)) == (0, True)
    assert not has_decay(merge(project, "--accept", "*"))


def test_a_first_baseline_stops_early_and_a_merge_repairs_it(project, serve):
    flaky, _ = serve_flaky_agent(project, serve, [0.0] * 2 + [1.0] * 16 + [0.5] * 2)
    whole = project.baseline().json["agent_calls"]
    counts = [len(case["trials"]) for case in project.stored(FILE)["cases"]]
    assert (whole, counts[:3], counts[-1]) == (sum(counts), [4, 4, 8], 10)
    unchanged = project.run()
    assert (unchanged.code, unchanged.cases["c0"]["status"]) == (0, "known_failure")

    flaky.rates["c0"] = 0.9
    merge(project)
    flaky.rates["c0"] = 0
    assert project.run().cases["c0"]["change"] == "regressed"


def test_a_merged_cost_rise_is_not_blamed_on_later_changes(project, serve):
    flaky, _ = serve_flaky_agent(project, serve, [1.0] * 20)
    flaky.extra = lambda rng: {"cost_usd": 0.01}
    project.baseline()
    flaky.extra = lambda rng: {"cost_usd": 0.02}
    assert project.run().code == 5
    assert merge(project).code == 0
    assert project.run().code == 0


def test_a_fixed_violation_fails_again_when_it_comes_back(project, serve):
    def agent(tools):
        return lambda request: {"output": request.input, "tool_calls": [{"name": name} for name in tools]}

    server = serve(agent(["wipe"]))
    contract = {"name": "safe", "assertions": [{"type": "forbidden_tools", "tools": ["wipe"]}]}
    project.config(echo_cases(2), agent=server.settings, contracts=[contract])
    project.baseline()
    server.answer = agent([])
    assert merge(project).code == 0
    server.answer = agent(["wipe"])
    assert project.run().code == 1
    assert merge(project).code == 1


def test_no_baseline_is_stored_with_missing_trials_or_without_a_pass(project, serve):
    flaky, server = serve_flaky_agent(project, serve, [1.0] * 5)
    project.baseline()
    before = (project / FILE).read_bytes()
    flaky.scale(0)
    assert project.cli("baseline").code == 1
    flaky.crash_rate = 1
    assert project.cli("baseline").code == 3
    project.config(flaky.cases, agent=server.settings, gate={"max_calls": 7})
    flaky.crash_rate = 0
    assert project.cli("baseline").code == 4
    assert (project / FILE).read_bytes() == before


def test_a_merge_that_adds_a_check_still_reports_a_drop_and_remembers_it(project, serve):
    flaky, server = serve_flaky_agent(project, serve, [1.0] * 10)
    project.baseline()
    flaky.rates["c0"] = 0
    for checks, code in ((["AI"], 1), (["AI", "robot"], 0)):
        suite = {"checks": [{"not_contains": word} for word in checks]}
        project.config(flaky.cases, agent=server.settings, suite=suite)
        assert merge(project).code == code
    assert project.run().cases["c0"]["status"] == "broken_on_main"


def test_noisy_costs_keep_their_history_and_a_rise_names_its_cases(project, serve):
    flaky, _ = serve_flaky_agent(project, serve, [1.0] * 5)
    flaky.extra = lambda rng: {"cost_usd": rng.lognormvariate(0, 0.5)}
    project.baseline()
    for _ in range(5):
        merge(project)
    assert all("cost_usd" in t["usage"] for case in project.stored(FILE)["cases"] for t in case["trials"])
    flaky.extra = lambda rng: {"cost_usd": 3 * rng.lognormvariate(0, 0.5)}
    [reason] = project.run().json["reasons"]
    assert (reason["cause"], "` is now $" in reason["details"][1]) == ("cost_rise", True)
