"""An agent whose repeats come from a cache is not blamed for one unlucky reply."""

import numpy as np
import pytest

from agentgate.records.run import BaseVersion
from agentgate.records.trial import BASE_ROLES
from benchmarks.simulation.agents import make_beta_rates
from benchmarks.simulation.whole_gate import Setup, simulate_gate
from tests.gate.built_runs import build_run, repeat, run_change
from tests.project import echo_cases

# Each checkout has a cache of its own, which lasts for one run, as in a CI job.
AGENT = """
    import pathlib
    folder = pathlib.Path(".cache-" + os.environ["RUN"])
    folder.mkdir(exist_ok=True)
    with open(folder / f"{text}.calls", "a") as calls:
        calls.write("x")
        rng = random.Random(f"{os.environ['RUN']} {IS_HEAD} {text} {calls.tell()}")
    cached = folder / text
    if not (cached.exists() and cached.read_text() and rng.random() < COPY_RATE):
        passes = rng.random() < (1.0, 0.95, 0.8, 0.6)[int(text[1:]) % 4] and text not in BROKEN
        reply = f"{text if passes else 'wrong'} ({rng.random()})"
        (folder / f"{text}.{os.getpid()}").write_text(reply)
        os.replace(folder / f"{text}.{os.getpid()}", cached)
    return cached.read_text()
"""


def commit_agent(project, copy_rate, *, is_head, broken=()):
    project.agent(
        AGENT.replace("COPY_RATE", str(copy_rate))
        .replace("IS_HEAD", str(is_head))
        .replace("BROKEN", repr(broken))
    )
    return project.commit()


def measure_baseline(project, copy_rate):
    cases = [
        {"id": case["id"], "input": case["input"], "checks": [{"contains": case["id"] + " ("}]}
        for case in echo_cases(24)
    ]
    # Side by side, two trials of a case would race for its cache, and the seeded draws would differ.
    project.config(cases, concurrency=1)
    project.write(".gitignore", b".cache-*\n.agentgate\n__pycache__\n")
    base = commit_agent(project, copy_rate, is_head=False)
    project.baseline(RUN="baseline")
    return base


@pytest.mark.parametrize("has_base", [False, True])
def test_an_unchanged_agent_that_always_caches_is_not_blocked_as_a_regression(project, has_base):
    base = measure_baseline(project, 1)
    commit_agent(project, 1, is_head=True)
    result = project.run(*(["--base", base] * has_base), RUN="1")
    assert (result.json["verdict"], result.causes) == ("review", ["cached_replies"])
    assert "cache" in result.json["headline"]


def test_a_cache_that_sometimes_misses_hides_no_broken_case(project):
    measure_baseline(project, 0.5)
    commit_agent(project, 0.5, is_head=True, broken=("c4",))
    result = project.run(RUN="1")
    assert result.json["verdict"] == "fail"
    assert result.cases["c4"]["change"] == "regressed"


def test_the_same_wrong_reply_every_time_is_a_regression_if_other_replies_vary(project):
    measure_baseline(project, 0)
    project.agent(
        "    if text == 'c4':\n        return 'I cannot help'"
        + AGENT.replace("COPY_RATE", "0").replace("IS_HEAD", "1").replace("BROKEN", "()")
    )
    result = project.run(RUN="1")
    assert (result.causes, result.cases["c4"]["change"]) == (["regression"], "regressed")


@pytest.mark.parametrize("base", [False, True])
@pytest.mark.parametrize("copy_rate", [0.5, 1.0])
def test_a_cached_classifier_with_only_two_replies_is_seldom_blocked(copy_rate, base):
    setup = Setup(base=base, copy_rate=copy_rate, fixed_replies=True)
    simulation = simulate_gate(make_beta_rates(40, 1, 0.7), setup, np.random.default_rng(5), baselines=8)
    assert simulation.count_causes()["cached_replies"] > 0
    assert simulation.failed.mean <= 0.04


def test_a_deterministic_agent_that_mends_one_case_and_breaks_another_still_fails():
    baseline = build_run(*["PPP"] * 38, "FFF", "FFF", steady=True)
    assert run_change(build_run(*[""] * 40), baseline, repeat(c0="F", c39="F")) == "fail: regression"


def test_a_base_that_gives_the_baselines_replies_again_shows_that_there_is_no_cache():
    baseline = build_run(*["PPP"] * 36, *["FFF"] * 4, steady=True)

    def answer(case, role):
        number = int(case.id[1:])
        return "F" if (number >= 36 if role in BASE_ROLES else number < 2) else "P"

    assert run_change(build_run(*[""] * 40), baseline, answer) == "review: cached_replies"
    assert run_change(build_run(*[""] * 40, base=BaseVersion("main")), baseline, answer) == "fail: regression"
