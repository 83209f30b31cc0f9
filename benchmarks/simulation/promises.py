"""The tables of docs/method.md that are measured on the whole gate, with and without a base commit.

Every figure has its standard error, which allows for the pull requests that share a baseline.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from numpy.random import Generator

from agentgate.records.run import Run
from agentgate.records.trial import tally_trials
from agentgate.records.verdict import Verdict
from agentgate.stats.regression import RegressionTest
from agentgate.stats.rerun_schedule import WITH_BASE, WITHOUT_BASE
from agentgate.stats.sensitivity import estimate_sensitivity, is_protected
from benchmarks.simulation.agents import (
    AgentSampler,
    RateChange,
    break_cases,
    drop_in_some_cases,
    drop_logits,
    drop_points,
    drop_rates,
    leave_unchanged,
    resize_suite,
)
from benchmarks.simulation.history import measure_false_decay, measure_first_baselines, measure_found_decay
from benchmarks.simulation.pull_requests import FALSE_BLOCK_RATE
from benchmarks.simulation.tables import SYNTHETIC_AGENTS, Rows, Study
from benchmarks.simulation.whole_gate import (
    AgentChange,
    Estimate,
    Setup,
    SimulatedAgent,
    Simulation,
    change_pass_rates,
    keep_agent,
    load_escalation_rates,
    scale_tokens,
    shift_pass_rates,
    simulate_gate,
    turn_everything_on,
)

SHAPES_OF_DROP: dict[str, Callable[[float], RateChange]] = {
    "In proportion": drop_rates,
    "Logit shift": drop_logits,
    "Equal points": drop_points,
    "Some cases halve": partial(drop_in_some_cases, retention=0.5),
    "Some cases die": drop_in_some_cases,
}

_PLAIN = Setup()


def format_share(estimate: Estimate) -> str:
    digits = 2 if estimate.mean < 0.02 else 1
    return f"{100 * estimate.mean:.{digits}f}% ± {100 * estimate.standard_error:.{digits}f}"


def format_not_green(simulation: Simulation) -> str:
    return format_share(simulation.not_green)


def format_failed(simulation: Simulation) -> str:
    return format_share(simulation.failed)


def format_named(simulation: Simulation) -> str:
    return format_share(simulation.estimate(lambda outcome: outcome.names_changed_cases))


def format_calls(simulation: Simulation) -> str:
    return f"{simulation.calls_per_case:.2f}"


@dataclass(frozen=True)
class Experiment:
    """One row of a table: what is simulated, and the figure that is read from it."""

    label: str
    baselines: int
    read: Callable[[Simulation], str]
    setup: Setup = _PLAIN
    change: AgentChange = keep_agent
    shift: AgentChange = keep_agent
    choose_change: Callable[[Run, bool], AgentChange | None] | None = None
    """Picks the change from the baseline, and from whether there is a base."""
    cases: int | None = None

    def simulate(self, study: Study, name: str, agent: AgentSampler, *, base: bool) -> Simulation:
        choose = self.choose_change
        return simulate_gate(
            resize_suite(agent, self.cases) if self.cases else agent,
            replace(self.setup, base=base),
            study.make_rng(self.label, name, base),
            baselines=study.scale_count(self.baselines),
            change=self.change,
            shift=self.shift,
            choose_change=choose and (lambda baseline: choose(baseline, base)),
        )


def fit_test(baseline: Run, has_base: bool) -> RegressionTest:
    tallies = [tally_trials(case.completed_trials()) for case in baseline.cases]
    return RegressionTest(
        tallies, false_block_rate=FALSE_BLOCK_RATE, plan=WITH_BASE if has_base else WITHOUT_BASE
    )


def choose_protected_break(baseline: Run, has_base: bool) -> AgentChange | None:
    """Return a change after which one of the cases that a pass calls protected passes one time in ten."""
    test = fit_test(baseline, has_base)
    protected = [
        index
        for index, tally in enumerate(test.baseline)
        if tally.passes and is_protected(test, tally, has_base)
    ]

    def change(agent: SimulatedAgent, rng: Generator) -> SimulatedAgent:
        rates = agent.rates.copy()
        rates[rng.choice(protected)] = 0.1
        return replace(agent, rates=rates)

    return change if protected else None


def choose_stated_drop(
    shape: Callable[[float], RateChange], baseline: Run, has_base: bool
) -> AgentChange | None:
    drop = estimate_sensitivity(fit_test(baseline, has_base), has_base=has_base).drop
    return change_pass_rates(shape(drop)) if drop else None


def list_promises() -> list[Experiment]:
    everything = turn_everything_on(load_escalation_rates(), base=True)
    costs = Setup(cost_sigma=1.0, caching=True)
    return [
        Experiment("Unchanged, every rule on: not green", 300, format_not_green, everything),
        Experiment(
            "The same, with a run-level shift", 300, format_not_green, everything, shift=shift_pass_rates
        ),
        Experiment("Unchanged, half of repeats cached: blocked", 150, format_failed, Setup(copy_rate=0.5)),
        Experiment("Unchanged, all repeats cached: blocked", 150, format_failed, Setup(copy_rate=1.0)),
        Experiment(
            "A reliable case dies: named", 100, format_named, change=change_pass_rates(break_cases(1))
        ),
        Experiment(
            "A reliable case falls to 50%",
            300,
            format_failed,
            change=change_pass_rates(break_cases(1, to=0.5)),
        ),
        Experiment("A protected case falls to 10%", 200, format_failed, choose_change=choose_protected_break),
        Experiment("All cases 10% worse", 250, format_failed, change=change_pass_rates(drop_rates(0.1))),
        Experiment("All cases 20% worse", 150, format_failed, change=change_pass_rates(drop_rates(0.2))),
        Experiment(
            "One suite of four 30% worse",
            150,
            format_failed,
            Setup(suites=4),
            change_pass_rates(drop_rates(0.3, suites=4)),
        ),
        Experiment("Heavy-tailed cost rises 50%: not green", 50, format_not_green, costs, scale_tokens(1.5)),
        Experiment(
            "Calls a case to block a dead agent, 100 cases",
            100,
            format_calls,
            change=change_pass_rates(drop_rates(1.0)),
            cases=100,
        ),
        Experiment("Calls a case, unchanged", 500, format_calls),
        Experiment("The same, with heavy-tailed cost", 150, format_calls, costs),
    ]


def tabulate_experiments(study: Study, experiments: list[Experiment]) -> Rows:
    sides = {"with base": True, "without": False}
    yield ["", *(f"{name}, {side}" for name in study.published_agents for side in sides)]
    for experiment in experiments:
        simulations = (
            experiment.simulate(study, name, agent, base=base)
            for name, agent in study.published_agents.items()
            for base in sides.values()
        )
        yield [experiment.label, *map(experiment.read, simulations)]


def tabulate_promises(study: Study) -> Rows:
    """Shares of pull requests, from 200 to 2,000 for each figure, with four to a baseline."""
    yield from tabulate_experiments(study, list_promises())
    yield from _tabulate_default_branch(study)


def _tabulate_default_branch(study: Study) -> Iterator[list[str]]:
    """These figures do not depend on a base, so each is given once."""
    rows = [["Calls a case, first baseline"], ["Slow decay, falsely reported"], ["Slow decay of 15%, found"]]
    for name, agent in study.published_agents.items():
        rng = study.make_rng("default branch", name)
        first = measure_first_baselines(agent, study.scale_count(500), rng)
        rows[0] += [f"{Estimate(first.calls, first.calls_standard_error):.2f}", ""]
        for row, measure in zip(rows[1:], (measure_false_decay, measure_found_decay), strict=True):
            share = measure(agent, study.scale_count(500), rng)
            row += [format_share(Estimate(share.rate, share.standard_error)), ""]
    yield from rows


def tabulate_stated_drops(study: Study) -> Rows:
    """How often a drop of the size that a pass states is caught, in each shape: 120 pull requests each."""
    yield ["Agent", "Base", "Mean stated drop", "Cases protected", *SHAPES_OF_DROP]
    synthetic = ("10 cases at 80%", "100 cases at 95%", "50 cases, uniform")
    agents = {**study.published_agents, **{name: SYNTHETIC_AGENTS[name] for name in synthetic}}
    for name, agent in agents.items():
        for base in (True, False):
            unchanged = Experiment("stated", 30, format_failed).simulate(study, name, agent, base=base)
            stated = [
                outcome.sensitivity for group in unchanged.groups for outcome in group if outcome.sensitivity
            ]
            drops = [sensitivity.drop for sensitivity in stated if sensitivity.drop]
            protected = sum(sensitivity.protected for sensitivity in stated)
            unprotected = sum(sensitivity.unprotected for sensitivity in stated)
            row = [name, "yes" if base else "no", f"{sum(drops) / len(drops):.0%}"]
            row.append(f"{protected / (protected + unprotected):.0%}")
            for label, shape in SHAPES_OF_DROP.items():
                experiment = Experiment(
                    label, 30, format_failed, choose_change=partial(choose_stated_drop, shape)
                )
                row.append(f"{experiment.simulate(study, name, agent, base=base).failed.mean:.0%}")
            yield row


def format_detection(detect: float, simulation: Simulation) -> str:
    """Say how often a pass states that it met `gate.detect`, and what the runs cost."""
    met = simulation.estimate(
        lambda outcome: bool(outcome.sensitivity and (outcome.sensitivity.drop or 1) <= detect)
    )
    return f"{met.mean:.0%}; {simulation.calls_per_case.mean:.1f}"


def format_false_assurance(detect: float, simulation: Simulation) -> str:
    def is_misled(outcome) -> bool:
        sensitivity = outcome.sensitivity
        return outcome.verdict is Verdict.PASS and bool(sensitivity and (sensitivity.drop or 1) <= detect)

    return format_share(simulation.estimate(is_misled))


def tabulate_detect(study: Study) -> Rows:
    """With `gate.detect: 0.1`, on 100 pull requests for each figure."""
    setup = Setup(detect=0.1)
    experiments = [Experiment("Unchanged: met; calls a case", 25, partial(format_detection, 0.1), setup)]
    for label in ("In proportion", "Logit shift"):
        change = change_pass_rates(SHAPES_OF_DROP[label](0.1))
        text = f"10% worse ({label.lower()}): passes and claims that it is met"
        experiments.append(Experiment(text, 25, partial(format_false_assurance, 0.1), setup, change))
    yield from tabulate_experiments(study, experiments)


def tabulate_provider_drift(study: Study) -> Rows:
    """With a base: the share blocked of 200 pull requests, and their calls a case."""
    runs = {
        "No drift; the PR breaks a case": (leave_unchanged, break_cases(1)),
        "No drift; the PR is 20% worse": (leave_unchanged, drop_rates(0.2)),
        "Drift breaks 3 cases": (break_cases(3), leave_unchanged),
        "Drift breaks 3 cases, the PR another": (break_cases(3), break_cases(1, low=0.8)),
        "Drift of 20%": (drop_rates(0.2), leave_unchanged),
        "Drift of 20%; the PR breaks a case": (drop_rates(0.2), break_cases(1, low=0.72)),
        "Drift of 20%; the PR is 20% worse again": (drop_rates(0.2), drop_rates(0.2)),
    }
    columns = ("blocked", "calls")
    yield ["Scenario", *(f"{name}: {column}" for name in study.published_agents for column in columns)]
    for label, (drift, change) in runs.items():
        experiment = Experiment(
            label, 50, format_failed, change=change_pass_rates(change), shift=change_pass_rates(drift)
        )
        row = [label]
        for name, agent in study.published_agents.items():
            simulation = experiment.simulate(study, name, agent, base=True)
            row += [f"{simulation.failed.mean:.1%}", f"{simulation.calls_per_case.mean:.1f}"]
        yield row
