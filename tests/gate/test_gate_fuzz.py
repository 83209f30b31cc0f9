"""What must hold for every run, whatever the agent, the base commit and the provider do."""

import random
from dataclasses import dataclass, field, replace

import pytest

from agentgate.gate.change_gate import ChangeGate, compare_runs
from agentgate.records.run import BaseVersion, EarlyStop
from agentgate.records.trial import BASE_ROLES, Outcome, TrialRole
from agentgate.records.verdict import Cause, Verdict
from agentgate.runner.wanted_trials import select_possible
from tests.gate.built_runs import build_case, build_policy, build_run, build_trials, summarize

MAX_ROUNDS = 120
MISHAPS = ("cap", "outage", "case outage", "base stops", "base doubted", "base outage", "base crashes")


@dataclass
class World:
    """An agent on two commits, and one thing that may go wrong after some calls."""

    rng: random.Random
    head: list[float]
    base: list[float]
    has_fixed_replies: bool
    copy_rate: float = 0.0
    mishap: str = ""
    calls_before_mishap: int = 0
    calls: int = 0
    cache: dict = field(default_factory=dict)

    def make_trial(self, run, index, role):
        on_base = role in BASE_ROLES
        self.calls += 1
        mishap = self.mishap if self.calls > self.calls_before_mishap else ""
        if mishap in ("cap", "outage"):
            run.stop = EarlyStop(Outcome.INCOMPLETE if mishap == "cap" else Outcome.OUTAGE, "It stopped.")
            return []
        if on_base and mishap == "base stops":
            run.base = replace(run.base, problem="It stopped.")
            return []
        if on_base and mishap == "base doubted":
            run.base = replace(run.base, doubt="It loaded the change's files.")
        if mishap == ("base outage" if on_base else "case outage") and self.rng.random() < 0.3:
            return build_trials("O", role)
        if on_base and mishap == "base crashes":
            return build_trials("C", role)
        key = (index, on_base)
        if key not in self.cache or self.rng.random() >= self.copy_rate:
            letter = "P" if self.rng.random() < (self.base if on_base else self.head)[index] else "F"
            self.cache[key] = letter, letter if self.has_fixed_replies else str(self.rng.random())
        letter, reply_id = self.cache[key]
        return build_trials(letter, role, reply_id=reply_id)


def drive_like_the_runner(run, baseline, world):
    gate = ChangeGate(run, baseline)
    for number in range(MAX_ROUNDS):
        findings = gate.assess()
        wanted = select_possible(findings.wanted, run, is_first_round=not number)
        if not wanted:
            return gate.decide(findings)
        for step in range(max(wanted.values())):
            for (index, role), count in sorted(wanted.items()):
                if step < count:
                    run.cases[index].trials += world.make_trial(run, index, role)
    raise AssertionError("The gate never stops asking for trials.")


def build_cases(trials):
    return [build_case(made, suite=("main", "other")[index % 3 == 2]) for index, made in enumerate(trials)]


def draw_baseline(rng):
    """Return a baseline whose first case never failed, with the world that it was measured in."""
    usual = rng.choice([(1, 1, 0.98), (1, 0.95, 0.9, 0.7, 0), (0.9, 0.7, 0.5, 0.2)])
    rates = [1.0] + [rng.choice(usual) for _ in range(rng.choice([2, 11, 35]))]
    world = World(rng, rates, rates, rng.random() < 0.5, rng.choice([0, 0, 0, 0.5, 1]))
    length = rng.choice([10, 10, 30])
    trials = [
        [trial for _ in range(length) for trial in world.make_trial(None, index, TrialRole.SAMPLE)]
        for index in range(len(rates))
    ]
    policy = build_policy({"threshold": rng.choice([None, None, 0.5])}, detect=rng.choice([None, None, 0.3]))
    return build_run(*build_cases(trials), policy=policy), world


def check_one_change(baseline, measured, rng):
    rates = measured.head
    change = rng.choice(["none", "one dies", "one dies", "all fall", "all die"])
    drift = rng.choice([1, 1, 0.8])
    base = rates[:1] + [rate * drift for rate in rates[1:]]
    head = [rate * {"all fall": 0.7, "all die": 0}.get(change, 1) for rate in base]
    if change == "one dies":
        head[0] = 0
    mishap = rng.choice(MISHAPS) if rng.random() < 0.5 else ""
    world = World(
        rng, head, base, measured.has_fixed_replies, measured.copy_rate, mishap, rng.randrange(4 * len(rates))
    )
    run = build_run(*build_cases([""] * len(rates)), policy=baseline.policy)
    if rng.random() < 0.1:
        run.fixed_runs = rng.choice([1, 3, 12])
    elif rng.random() < 0.7:
        run.base = BaseVersion("main", is_past_baseline=rng.random() < 0.2)

    decision = drive_like_the_runner(run, baseline, world)
    story = f"{change}, {mishap or 'no mishap'}, {run.base}, copies {world.copy_rate}: {summarize(decision)}"
    stored = compare_runs(run, baseline)
    assert (stored.reasons, stored.notes) == (decision.reasons, decision.notes), story
    assert stored.sensitivity == decision.sensitivity, story
    if decision.verdict is Verdict.PASS:
        assert all(case.completed_trials() for case in run.cases), story
        base_answers = run.base and not mishap.startswith("base")
        assert not (base_answers and change in ("one dies", "all die")), story
    if not mishap and not run.fixed_runs:
        assert Cause.UNFINISHED not in [reason.cause for reason in decision.reasons], story
    return change, decision


@pytest.mark.parametrize("seed", range(20))
def test_a_run_ends_is_decided_alike_when_stored_and_never_passes_a_dead_case(seed):
    rng = random.Random(seed)
    baseline, world = draw_baseline(rng)
    for _ in range(12):
        check_one_change(baseline, world, rng)
