"""Suites that are scored by their mean."""

import random

import pytest

from agentgate.gate.change_gate import ChangeGate
from agentgate.records.policy import Policy, SuitePolicy
from agentgate.records.reply import Usage
from agentgate.records.trial import Outcome, Trial
from tests.gate.built_runs import build_run

FILE = ".agentgate/baseline.json"
CHECK = {"fuzzy": "a b c d e f g h i j", "method": "words", "threshold": 0.5}


def test_a_fall_in_the_score_blocks_though_every_case_passes_and_stops_once_merged(project):
    project.agent("return 'a b c d e f g h i j'[: 2 * int(os.environ.get('WORDS', 10))]")
    cases = [{"input": f"q{n}", "checks": [CHECK]} for n in range(12)]
    project.config(cases, suite={"score": "mean"})
    project.baseline()
    result = project.run(WORDS="8")
    assert (result.causes, result.json["headline"]) == (
        ["score_drop"],
        "the score of `main` fell from 1.00 to 0.80",
    )
    project.config(cases, suite={"score": "mean", "checks": [{"not_contains": "As an AI"}]})
    assert (project.run().code, project.run(WORDS="8").json["headline"]) == (0, result.json["headline"])
    project.config(cases, suite={"score": "mean"})
    assert project.cli("baseline", "--baseline", FILE, WORDS="8").code == 1
    assert project.run(WORDS="8").code == 0
    assert project.cli("baseline", "--baseline", FILE).code == 0
    assert project.run(WORDS="9").causes == ["score_drop"]
    project.config(cases, suite={"score": "mean"}, gate={"max_score_drop": 0.3})
    assert project.run().causes == ["weakened"]


def is_blocked(rng, cases, shift):
    def trial(mean):
        return Trial(Outcome.PASSED, Usage(), score=min(1, max(0, rng.gauss(mean, 0.12))))

    means = [rng.uniform(0.6, 0.95) for _ in range(cases)]
    run, baseline = build_run(*[""] * cases), build_run(*[""] * cases)
    run.policy = baseline.policy = Policy((SuitePolicy("main", graded=True),), (), 0.01, False, 0.25)
    for case, mean in zip(baseline.cases, means, strict=True):
        case.trials = [trial(mean) for _ in range(10)]
    gate = ChangeGate(run, baseline)
    while (findings := gate.assess()).wanted:
        for (index, _), more in findings.wanted.items():
            run.cases[index].trials += [trial(means[index] - shift) for _ in range(more)]
    return gate.decide(findings).exit_code != 0


@pytest.mark.parametrize(
    ("cases", "shift", "fewest", "most"), [(5, 0, 0, 1), (30, 0, 0, 1), (30, 0.1, 90, 100)]
)
def test_noisy_scores_block_only_when_they_have_fallen(cases, shift, fewest, most):
    rng = random.Random(cases)
    assert fewest <= sum(is_blocked(rng, cases, shift) for _ in range(100)) <= most
