"""Produces each measured table of docs/method.md, as a heading row followed by rows of text.

A table's docstring is printed as its caption. The labels of rows and columns also seed the random numbers, so
rewording a label changes its figures.
"""

import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from agentgate.stats.baseline_update import WINDOW_TRIALS
from benchmarks.simulation.agents import (
    AgentSampler,
    RateChange,
    break_cases,
    drop_rates,
    leave_unchanged,
    make_beta_rates,
    make_equal_rates,
    make_nearly_deterministic,
    resize_suite,
)
from benchmarks.simulation.fixed_rules import FIXED_RULES
from benchmarks.simulation.history import SimulatedBranch, simulate_eventful_history, simulate_quiet_history
from benchmarks.simulation.pull_requests import (
    DEFAULT_SCENARIO,
    PullRequestOutcome,
    Scenario,
    measure_false_blocks,
    simulate_pull_requests,
)

Rows = Iterator[list[str]]

FIXED_REPLIES = Scenario(fixed_replies=True)
SYNTHETIC_AGENTS = {
    "10 cases at 80%": make_equal_rates(10, 0.8),
    "20 cases at 80%": make_equal_rates(20, 0.8),
    "30 cases near 80%": make_beta_rates(30, 8, 2),
    "100 cases at 95%": make_equal_rates(100, 0.95),
    "50 cases at 50%": make_equal_rates(50, 0.5),
    "50 cases at 99%": make_equal_rates(50, 0.99),
    "50 cases, uniform": make_beta_rates(50, 1, 1),
    "50 cases, U-shaped": make_beta_rates(50, 0.3, 0.3),
}


@dataclass(frozen=True)
class Study:
    """The inputs that all tables share. `scale` multiplies every number of simulations."""

    published_agents: Mapping[str, AgentSampler]
    seed: int
    scale: float

    def make_rng(self, *labels: object) -> Generator:
        """Return a separate random stream for each figure, so that it does not depend on the other tables."""
        return np.random.default_rng([self.seed, zlib.crc32(repr(labels).encode())])

    def scale_count(self, full: int) -> int:
        return max(2, round(full * self.scale))

    def simulate(
        self,
        label: str,
        agent: AgentSampler,
        count: int,
        change: RateChange = leave_unchanged,
        scenario: Scenario = DEFAULT_SCENARIO,
    ) -> list[PullRequestOutcome]:
        return list(
            simulate_pull_requests(agent, self.scale_count(count), self.make_rng(label), change, scenario)
        )


def format_percent(values: Iterable[float], digits: int = 1) -> str:
    return f"{100 * np.mean(list(values)):.{digits}f}%"


def format_mean(values: Iterable[float], digits: int = 2) -> str:
    return f"{np.mean(list(values)):.{digits}f}"


def simulate_fixed_rule(study: Study, name: str, rule: str, change: RateChange, count: int) -> list[bool]:
    """Return whether a fixed rule blocks each of `count` pull requests to the published agent `name`."""
    rng = study.make_rng(name, rule)
    draws = (study.published_agents[name](rng) for _ in range(study.scale_count(count)))
    return [FIXED_RULES[rule].blocks(rates, change(rates, rng), rng) for rates in draws]


def tabulate_fixed_rules(study: Study) -> Rows:
    """Pull requests blocked: without a base, 10,000 unchanged, and 1,000 for each regression."""
    changes = {
        "One case broken": break_cases(1),
        "Three broken": break_cases(3),
        "All 10% worse": drop_rates(0.1),
        "All 20% worse": drop_rates(0.2),
    }
    yield ["Data", "Rule", "Unchanged", *changes, "Calls a case"]
    for name, agent in study.published_agents.items():
        unchanged = study.simulate(name, agent, 10_000)
        worse = [study.simulate(name + label, agent, 1000, change) for label, change in changes.items()]
        cells = [
            format_percent((outcome.blocked for outcome in unchanged), 2),
            *(
                format_percent(outcome.changed <= set(outcome.result.regressed) for outcome in outcomes)
                for outcomes in worse[:2]
            ),
            *(format_percent(outcome.blocked for outcome in outcomes) for outcomes in worse[2:]),
            format_mean(outcome.calls_per_case for outcome in unchanged),
        ]
        yield [name, *(f"**{cell}**" for cell in ["agentgate", *cells])]
        for label, rule in FIXED_RULES.items():
            runs = [(leave_unchanged, 10_000), *((change, 1000) for change in changes.values())]
            yield [
                "",
                label,
                *(format_percent(simulate_fixed_rule(study, name, label, *run)) for run in runs),
                str(rule.calls_per_case),
            ]


def tabulate_false_blocks(study: Study) -> Rows:
    """Unchanged pull requests, each with its own first baseline, without a base."""
    runs = {}
    for name, agent in study.published_agents.items():
        runs |= {
            f"{name}": (agent, 2000, DEFAULT_SCENARIO),
            f"{name}, 5 cases": (resize_suite(agent, 5), 2000, DEFAULT_SCENARIO),
            f"{name}, 20 cases": (resize_suite(agent, 20), 2000, DEFAULT_SCENARIO),
            f"{name}, 5,000 cases": (resize_suite(agent, 5000), 300, DEFAULT_SCENARIO),
            f"{name}, 4 suites": (agent, 2000, Scenario(suites=4)),
            f"{name}, 4 suites with thresholds": (agent, 1000, Scenario(suites=4, thresholds=True)),
            f"{name}, 10% of cases lost to an outage": (agent, 2000, Scenario(outage_share=0.1)),
            f"{name}, baseline of 3 trials": (agent, 2000, Scenario(baseline_trials=3)),
        }
    runs |= {name: (agent, 2000, DEFAULT_SCENARIO) for name, agent in SYNTHETIC_AGENTS.items()}
    runs |= {
        # These two are the hardest kinds of agent that a search over sizes, mean rates and spreads found.
        "30 cases near 70%": (make_beta_rates(30, 5.6, 2.4), 5000, DEFAULT_SCENARIO),
        "40 cases spread widely around 70%": (make_beta_rates(40, 3.5, 1.5), 5000, DEFAULT_SCENARIO),
        "10 cases at 80% with a threshold": (make_equal_rates(10, 0.8), 2000, Scenario(thresholds=True)),
        "100 cases at 95% with a threshold": (make_equal_rates(100, 0.95), 1000, Scenario(thresholds=True)),
        "1 case, any rate": (make_beta_rates(1, 1, 1), 2000, DEFAULT_SCENARIO),
        "5 cases at 70%": (make_equal_rates(5, 0.7), 2000, DEFAULT_SCENARIO),
        "1,000 cases at 70%": (make_equal_rates(1000, 0.7), 300, DEFAULT_SCENARIO),
        "50 cases at 99%, may look steady": (make_equal_rates(50, 0.99), 2000, FIXED_REPLIES),
        "49 steady cases and 1 flaky": (make_nearly_deterministic(50, 1), 2000, FIXED_REPLIES),
        "47 steady cases and 3 flaky": (make_nearly_deterministic(50, 3), 2000, FIXED_REPLIES),
    }
    yield ["Agent", "PRs", "Blocked", "Thin", "Calls a case", "Rounds"]
    for name, (agent, count, scenario) in runs.items():
        outcomes = study.simulate("same " + name, agent, count, scenario=scenario)
        yield [
            name,
            f"{len(outcomes):,}",
            format_percent((outcome.blocked for outcome in outcomes), 2),
            format_percent(bool(outcome.result.under_sampled) for outcome in outcomes),
            format_mean(outcome.calls_per_case for outcome in outcomes),
            format_mean((outcome.rounds for outcome in outcomes), 1),
        ]


def tabulate_harder_regressions(study: Study) -> Rows:
    """Blocked without a base, of 500; in brackets, blocked or listed as doubtful or thin."""
    agents = {name: (agent, False) for name, agent in study.published_agents.items()}
    agents |= {
        "100 cases at 95%": (make_equal_rates(100, 0.95), False),
        "50 steady cases": (make_equal_rates(50, 1), True),
    }
    runs = {
        "A reliable case dies": (break_cases(1), 1, None),
        "A 60 to 80% case dies": (break_cases(1, 0.6, 0.8), 1, None),
        f"The same, baseline of {WINDOW_TRIALS} trials": (break_cases(1, 0.6, 0.8), 1, WINDOW_TRIALS),
        "A reliable case falls to 50%": (break_cases(1, to=0.5), 1, None),
        "A third of calls crash": (drop_rates(1 / 3), 1, None),
        "One suite of four is 30% worse": (drop_rates(0.3, suites=4), 4, None),
    }
    yield ["Regression", *agents]
    for label, (change, suites, baseline_trials) in runs.items():
        row = [label]
        for name, (agent, fixed_replies) in agents.items():
            rates = agent(study.make_rng(name))
            rng = study.make_rng(label)
            if name not in study.published_agents and np.all(change(rates, rng) == rates):
                row.append("")
                continue
            outcomes = study.simulate(
                name + label, agent, 500, change, Scenario(suites, baseline_trials, fixed_replies)
            )
            blocked = (outcome.blocked for outcome in outcomes)
            noticed = (
                outcome.blocked
                or bool(outcome.changed & {*outcome.result.doubtful, *outcome.result.under_sampled})
                for outcome in outcomes
            )
            row.append(f"{format_percent(blocked, 0)} ({format_percent(noticed, 0)})")
        yield row


def tabulate_unlucky_baselines(study: Study) -> Rows:
    """False blocks without a base, among 100 unchanged pull requests on each of 60 baselines."""
    yield ["Agent", "Baseline", "Mean", "95th percentile", "Worst"]
    for name, agent in {**study.published_agents, "10 cases at 80%": make_equal_rates(10, 0.8)}.items():
        for label, merges in {"first day": 0, "after 20 merges": 20}.items():
            rng = study.make_rng("shared", name, label)
            shares = []
            for _ in range(study.scale_count(60)):
                rates = agent(rng)
                branch = SimulatedBranch(rates, rng)
                for _ in range(merges):
                    branch.merge(rates)
                shares.append(measure_false_blocks(branch.fit_test(), rates, rng))
            yield [
                name,
                label,
                format_percent(shares, 2),
                f"{np.percentile(shares, 95):.0%}",
                f"{max(shares):.0%}",
            ]


def tabulate_histories(study: Study) -> Rows:
    """10 histories of 200 merges in which nothing changes, and 10 with a fix, a break and a 15% decay."""
    columns = {}
    for name, agent in study.published_agents.items():
        rng = study.make_rng("history", name)
        quiet = [simulate_quiet_history(agent(rng), rng) for _ in range(study.scale_count(10))]
        eventful = [simulate_eventful_history(agent(rng), rng) for _ in range(study.scale_count(10))]
        columns[name] = {
            "Calls a case and merge, nothing changes": format_mean(history.calls for history in quiet),
            "Calls a case and merge, eventful": format_mean(history.calls for history in eventful),
            "Unchanged merges that fail": format_percent((history.false_drops for history in quiet), 2),
            "Fixed case protected three merges later": format_percent(
                (history.fix_protected for history in eventful), 0
            ),
            "Break reported at its merge": format_percent(
                (history.break_reported for history in eventful), 0
            ),
            "Accepted break no longer blocks": format_percent(
                (history.break_forgiven for history in eventful), 0
            ),
        }
    yield ["", *columns]
    for label in next(iter(columns.values())):
        yield [label, *(column[label] for column in columns.values())]
