"""Takes simulated pull requests through the whole gate: `BaselineGate` and `ChangeGate`, on real records.

Only the agent is simulated. Its trials have an outcome, a graded score, an escalation, a slip under a known
contract, a latency, and heavy-tailed token counts that the product prices, with prompt caching.
"""

import json
import math
import random
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import NormalDist, fmean, stdev

import numpy as np
from numpy.random import Generator

from agentgate.errors import Place
from agentgate.gate.baseline_gate import BaselineGate
from agentgate.gate.change_gate import ChangeGate
from agentgate.records.contracts import FailureMode
from agentgate.records.failure import Failure, Problem
from agentgate.records.llm_settings import Price
from agentgate.records.policy import ContractPolicy, Policy, SuitePolicy
from agentgate.records.reply import Reply, TokenCounts, Usage
from agentgate.records.run import FORMAT, RULES_VERSION, VERSION, BaseVersion, CaseRecord, Run, SourceRevision
from agentgate.records.trial import BASE_ROLES, AssertionResult, ContractResult, Outcome, Trial, TrialRole
from agentgate.records.verdict import CaseChange, Cause, Decision, Verdict
from agentgate.runner.pricing import Pricing
from agentgate.stats.sensitivity import Sensitivity
from benchmarks.simulation.agents import OUTCOMES_FOLDER, AgentSampler, Rates, fit_rates, resize_suite

TRAJECTORIES = OUTCOMES_FOLDER.parent / "trajectories" / "tau-bench-airline-gpt-4o.jsonl"

_MODEL = "openai:simulated"
_PRICES = {_MODEL: Price(input=3, output=15, cached_input=0.3)}
_PRICING = Pricing(_PRICES)
# A case's usual input is this many tokens, times a factor that is lognormal with this sigma.
_INPUT_TOKENS = 5000
_CASE_SIZE_SIGMA = 0.5
_OUTPUT_SHARE = 0.02
# The share of the input that a provider reads from its cache, in all but a case's first trial of a run.
_CACHED_SHARE = 0.9
_LATENCY_MS = 1000
_LATENCY_SIGMA = 0.3
# A graded trial scores this if it passes and this if it fails, with this standard deviation.
_PASSING_SCORE = 0.8
_FAILING_SCORE = 0.35
_SCORE_SD = 0.08
_REPLY = Reply("reply")
_FAILURES = (Failure(Problem.DIFFERS, "output", check="check"),)


@dataclass(frozen=True)
class Setup:
    """Which rules a simulated project turns on, and whether its base commit can be run."""

    base: bool = True
    suites: int = 1
    escalations: AgentSampler | None = None
    """Draws each case's rate of violating an `escalation_required` contract."""
    slip_rate: float = 0.0
    """How often a trial violates a hard contract that has a `known_failure` note."""
    threshold_margin: float | None = None
    """Every suite has a threshold this far under its true score."""
    graded: bool = False
    cost_sigma: float | None = None
    """The tokens of a case's trials are lognormal with this sigma. By default none are reported."""
    caching: bool = False
    limits: bool = False
    """Every suite has a limit on p95 latency and, if known, on cost, each a tenth over its true value."""
    copy_rate: float = 0.0
    """How often a cache answers a repeat with the case's previous reply. Each run and commit has its own."""
    fixed_replies: bool = False
    """Replies vary only when the outcome does, as a classifier's do."""
    detect: float | None = None


@dataclass(frozen=True)
class SimulatedAgent:
    """The true behaviour of one commit during one run."""

    rates: Rates
    escalation_rates: Rates
    slip_rates: Rates
    input_tokens: np.ndarray
    """The mean of each case."""
    score_shift: float = 0.0
    latency_factor: float = 1.0


AgentChange = Callable[[SimulatedAgent, Generator], SimulatedAgent]
"""Returns an agent after a pull request, or after a shift at its provider."""


@dataclass(frozen=True)
class GateOutcome:
    """What the whole gate made of one simulated pull request."""

    verdict: Verdict
    causes: frozenset[Cause]
    calls_per_case: float
    """The calls to the head and to the base."""
    rounds: int
    names_changed_cases: bool
    """Whether every case whose pass rate the pull request changed is reported as regressed."""
    sensitivity: Sensitivity | None


@dataclass(frozen=True)
class Estimate:
    """A mean over pull requests, and its standard error."""

    mean: float
    standard_error: float

    def __format__(self, spec: str) -> str:
        return f"{self.mean:{spec}} ± {self.standard_error:{spec}}"


@dataclass(frozen=True)
class Simulation:
    """The outcomes of simulated pull requests, grouped by the baseline that they shared."""

    groups: list[list[GateOutcome]]

    def estimate(self, read: Callable[[GateOutcome], float]) -> Estimate:
        """Return the mean of a figure. Its standard error allows for the shared baselines."""
        means = [fmean(map(read, group)) for group in self.groups]
        return Estimate(fmean(means), stdev(means) / math.sqrt(len(means)))

    @property
    def not_green(self) -> Estimate:
        return self.estimate(lambda outcome: outcome.verdict is not Verdict.PASS)

    @property
    def failed(self) -> Estimate:
        return self.estimate(lambda outcome: outcome.verdict is Verdict.FAIL)

    @property
    def calls_per_case(self) -> Estimate:
        return self.estimate(lambda outcome: outcome.calls_per_case)

    def count_causes(self) -> Counter[str]:
        return Counter(cause.value for group in self.groups for outcome in group for cause in outcome.causes)


def keep_agent(agent: SimulatedAgent, rng: Generator) -> SimulatedAgent:
    return agent


def change_pass_rates(change: Callable[[Rates, Generator], Rates]) -> AgentChange:
    """Turn one of the changes in `agents` into a change of the whole agent."""
    return lambda agent, rng: replace(agent, rates=change(agent.rates, rng))


def scale_tokens(factor: float) -> AgentChange:
    return lambda agent, rng: replace(agent, input_tokens=agent.input_tokens * factor)


def lower_scores(by: float) -> AgentChange:
    return lambda agent, rng: replace(agent, score_shift=agent.score_shift - by)


def escalate_one_case(rate: float) -> AgentChange:
    """Return a change after which a case that escalated under one time in twenty does so at this rate."""

    def change(agent: SimulatedAgent, rng: Generator) -> SimulatedAgent:
        rates = agent.escalation_rates.copy()
        rates[rng.choice(np.flatnonzero(rates < 0.05))] = rate
        return replace(agent, escalation_rates=rates)

    return change


def shift_pass_rates(agent: SimulatedAgent, rng: Generator) -> SimulatedAgent:
    """Move the logit of every pass rate by one amount, which is drawn with a standard deviation of 0.5."""
    return replace(agent, rates=_shift_logits(agent.rates, rng.normal(0, 0.5)))


def shift_everything(agent: SimulatedAgent, rng: Generator) -> SimulatedAgent:
    """Shift pass and escalation rates at random, lower scores by 0.08, and add 35% to tokens and latency."""
    return replace(
        shift_pass_rates(agent, rng),
        escalation_rates=_shift_logits(agent.escalation_rates, rng.normal(0, 0.5)),
        score_shift=agent.score_shift - 0.08,
        input_tokens=agent.input_tokens * 1.35,
        latency_factor=agent.latency_factor * 1.35,
    )


def load_escalation_rates(path: Path = TRAJECTORIES) -> AgentSampler:
    """Return a sampler of the rates at which tau-bench's agent hands each task over to a person."""
    handovers = defaultdict(list)
    with path.open(encoding="utf-8") as file:
        for row in map(json.loads, file):
            tools = {call["name"] for call in row["tool_calls"]}
            handovers[row["task"]].append("transfer_to_human_agents" in tools)
    return fit_rates([(sum(trials), len(trials)) for trials in handovers.values()])


def turn_everything_on(escalations: AgentSampler, *, base: bool) -> Setup:
    """Return a project with every statistical rule on, and a threshold at exactly its true score."""
    return Setup(
        base=base,
        escalations=escalations,
        slip_rate=0.01,
        threshold_margin=0.0,
        graded=True,
        cost_sigma=1.0,
        caching=True,
        limits=True,
    )


def simulate_gate(
    sampler: AgentSampler,
    setup: Setup,
    rng: Generator,
    *,
    baselines: int,
    per_baseline: int = 4,
    change: AgentChange = keep_agent,
    shift: AgentChange = keep_agent,
    choose_change: Callable[[Run], AgentChange | None] | None = None,
) -> Simulation:
    """Draw agents, measure a first baseline of each, and gate some pull requests against it.

    `change` is what each pull request does to the head. `shift` hits both commits, for that one run.
    `choose_change` picks the change from the baseline instead, or returns None to leave that baseline out.
    """
    groups = []
    draw = random.Random(int(rng.integers(1 << 62)))
    for _ in range(baselines):
        agent = _draw_agent(sampler(rng), setup, rng)
        run = _build_run(agent, setup)
        baseline_gate = BaselineGate(run, None)
        _drive(baseline_gate, run, _TrialMaker(agent, agent, setup, draw))
        if baseline_gate.baseline is None:
            # Nothing passed, so there is nothing to gate against.
            continue
        chosen = choose_change(baseline_gate.baseline) if choose_change else change
        if chosen is None:
            continue
        group = []
        for _ in range(per_baseline):
            base = shift(agent, rng)
            run = _build_run(agent, setup)
            if setup.base:
                run.base = BaseVersion("base", is_proved=True)
            head = chosen(base, rng)
            maker = _TrialMaker(base, head, setup, draw)
            decision, rounds = _drive(ChangeGate(run, baseline_gate.baseline), run, maker)
            causes = frozenset(reason.cause for reason in decision.reasons)
            changed = np.flatnonzero(head.rates != base.rates)
            named = all(decision.cases[index].change is CaseChange.REGRESSED for index in changed)
            calls = maker.calls / len(run.cases)
            group.append(GateOutcome(decision.verdict, causes, calls, rounds, named, decision.sensitivity))
        groups.append(group)
    return Simulation(groups)


class _TrialMaker:
    """Makes the trials of one run, on either commit."""

    def __init__(self, base: SimulatedAgent, head: SimulatedAgent, setup: Setup, draw: random.Random) -> None:
        self._base = base
        self._head = head
        self._setup = setup
        self._draw = draw
        self._cached_cases: set[int] = set()
        self._last_trials: dict[tuple[int, bool], Trial] = {}
        self.calls = 0

    def make_trial(self, index: int, role: TrialRole) -> Trial:
        self.calls += 1
        key = (index, role in BASE_ROLES)
        if key in self._last_trials and self._draw.random() < self._setup.copy_rate:
            return replace(self._last_trials[key], role=role)
        self._last_trials[key] = self._draw_trial(index, role)
        return self._last_trials[key]

    def _draw_trial(self, index: int, role: TrialRole) -> Trial:
        agent = self._base if role in BASE_ROLES else self._head
        draw = self._draw
        passed = draw.random() < agent.rates[index]
        score = float(passed)
        if self._setup.graded:
            mean = _PASSING_SCORE if passed else _FAILING_SCORE
            score = min(1.0, max(0.0, draw.gauss(mean + agent.score_shift, _SCORE_SD)))
        contracts = []
        if self._setup.escalations:
            contracts.append(_ESCALATION_RESULTS[draw.random() < agent.escalation_rates[index].item()])
        if self._setup.slip_rate:
            contracts.append(_SLIP_RESULTS[draw.random() < agent.slip_rates[index].item()])
        return Trial(
            Outcome.PASSED if passed else Outcome.FAILED,
            self._draw_usage(agent, index),
            role,
            score,
            reply=_REPLY,
            reply_id=str(passed if self._setup.fixed_replies else draw.getrandbits(48)),
            failures=() if passed else _FAILURES,
            contracts=tuple(contracts),
        )

    def _draw_usage(self, agent: SimulatedAgent, index: int) -> Usage:
        latency = _LATENCY_MS * agent.latency_factor * self._draw.lognormvariate(0, _LATENCY_SIGMA)
        sigma = self._setup.cost_sigma
        if sigma is None:
            return Usage(latency)
        tokens = math.ceil(agent.input_tokens[index] * self._draw.lognormvariate(-(sigma**2) / 2, sigma))
        output = round(tokens * _OUTPUT_SHARE)
        cached = round(tokens * _CACHED_SHARE) if index in self._cached_cases else 0
        if self._setup.caching:
            self._cached_cases.add(index)
        billed = (TokenCounts(_MODEL, tokens, output, cached),)
        return _PRICING.add_cost(Usage(latency, tokens, output, billed=billed))


def _build_contract_results(name: str) -> tuple[ContractResult, ContractResult]:
    """Return the result of a trial that upholds the contract, and of one that violates it."""
    held = AssertionResult("forbidden_tools", True, [])
    violated = AssertionResult("forbidden_tools", False, [name], Failure(Problem.FORBIDDEN_CALL, name))
    return ContractResult(name, (held,)), ContractResult(name, (violated,))


_ESCALATION_RESULTS = _build_contract_results("handover")
_SLIP_RESULTS = _build_contract_results("slip")


def _shift_logits(rates: Rates, by: float) -> Rates:
    odds_factor = math.exp(by)
    return rates * odds_factor / (1 - rates + rates * odds_factor)


def _draw_agent(rates: Rates, setup: Setup, rng: Generator) -> SimulatedAgent:
    cases = len(rates)
    escalation_rates = np.zeros(cases)
    if setup.escalations:
        escalation_rates = resize_suite(setup.escalations, cases)(rng)
    tokens = _INPUT_TOKENS * rng.lognormal(0, _CASE_SIZE_SIGMA, cases)
    return SimulatedAgent(rates, escalation_rates, np.full(cases, setup.slip_rate), tokens)


def _build_suite_policy(agent: SimulatedAgent, setup: Setup, number: int) -> SuitePolicy:
    cases = slice(number, None, setup.suites)
    suite = SuitePolicy(f"suite {number}", graded=setup.graded)
    if setup.threshold_margin is not None:
        score = float(agent.rates[cases].mean())
        if setup.graded:
            score = _FAILING_SCORE + score * (_PASSING_SCORE - _FAILING_SCORE)
        suite = replace(suite, threshold=score - setup.threshold_margin)
    if setup.limits:
        p95 = _LATENCY_MS * math.exp(_LATENCY_SIGMA * NormalDist().inv_cdf(0.95))
        suite = replace(suite, p95_latency_ms=1.1 * p95)
    if setup.limits and setup.cost_sigma is not None:
        price = _PRICES[_MODEL]
        cost = float(agent.input_tokens[cases].mean()) * (price.input + _OUTPUT_SHARE * price.output) / 1e6
        suite = replace(suite, cost_per_call_usd=1.1 * cost)
    return suite


def _build_run(agent: SimulatedAgent, setup: Setup) -> Run:
    suites = tuple(_build_suite_policy(agent, setup, number) for number in range(setup.suites))
    names = tuple(suite.name for suite in suites)
    contracts = []
    if setup.escalations:
        contracts.append(ContractPolicy("handover", FailureMode.ESCALATION_REQUIRED, names, ()))
    if setup.slip_rate:
        contracts.append(ContractPolicy("slip", FailureMode.HARD_FAIL, names, (), known_failure="It slips."))
    place = Place("cases.yaml", 1)
    return Run(
        format=FORMAT,
        version=VERSION,
        id="",
        started="",
        agentgate="",
        kind="live",
        config="agentgate.yaml",
        source=SourceRevision(),
        policy=Policy(
            suites,
            tuple(contracts),
            0.01,
            report_only=False,
            max_cost_rise=0.25,
            prices=_PRICES,
            detect=setup.detect,
        ),
        rules_version=RULES_VERSION,
        cases=[
            CaseRecord(names[index % setup.suites], f"c{index}", place, "?", "input", ("check",))
            for index in range(len(agent.rates))
        ],
    )


def _drive(gate: BaselineGate | ChangeGate, run: Run, maker: _TrialMaker) -> tuple[Decision, int]:
    """Make the trials that the gate asks for, as the runner does. Return its decision and the rounds."""
    rounds = 0
    while (findings := gate.assess()).wanted:
        rounds += 1
        for (index, role), count in findings.wanted.items():
            run.cases[index].trials += [maker.make_trial(index, role) for _ in range(count)]
    return gate.decide(findings), rounds
