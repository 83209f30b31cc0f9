"""Each measured table of docs/method.md, as rows of text under a heading row."""

import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from agentgate.stats.baseline_update import WINDOW
from agentgate.stats.sensitivity import sensitivity
from benchmarks.simulation.agents import (
    Agent,
    Change,
    alike,
    breaks,
    drops,
    nearly_steady,
    resized,
    spread,
    unchanged,
)
from benchmarks.simulation.history import Branch, eventful_history, quiet_history
from benchmarks.simulation.pulls import (
    PLAIN,
    Outcome,
    Setting,
    Trials,
    blame,
    first_baseline,
    judge,
    pull_requests,
    shared_baseline,
)
from benchmarks.simulation.rules import RULES

Rows = Iterator[list[str]]

MAY_BE_STEADY = Setting(same_replies=True)
SHAPES = {
    "10 cases at 80%": alike(10, 0.8),
    "20 cases at 80%": alike(20, 0.8),
    "30 cases near 80%": spread(30, 8, 2),
    "100 cases at 95%": alike(100, 0.95),
    "50 cases at 50%": alike(50, 0.5),
    "50 cases at 99%": alike(50, 0.99),
    "50 cases, uniform": spread(50, 1, 1),
    "50 cases, U-shaped": spread(50, 0.3, 0.3),
}


@dataclass(frozen=True)
class Study:
    data: Mapping[str, Agent]
    seed: int
    scale: float

    def rng(self, *labels: object) -> Generator:
        """A stream for each figure, so that it is the same whichever tables are made."""
        return np.random.default_rng([self.seed, zlib.crc32(repr(labels).encode())])

    def size(self, full: int) -> int:
        return max(2, round(full * self.scale))

    def pulls(
        self, label: str, agent: Agent, count: int, change: Change = unchanged, setting: Setting = PLAIN
    ) -> list[Outcome]:
        return list(pull_requests(agent, self.size(count), self.rng(label), change, setting))


def percent(values: Iterable[float], digits: int = 1) -> str:
    return f"{100 * np.mean(list(values)):.{digits}f}%"


def mean(values: Iterable[float], digits: int = 2) -> str:
    return f"{np.mean(list(values)):.{digits}f}"


def rule_blocks(study: Study, name: str, rule: str, change: Change, count: int) -> list[bool]:
    rng = study.rng(name, rule)
    draws = (study.data[name](rng) for _ in range(study.size(count)))
    return [RULES[rule].blocks(rates, change(rates, rng), rng) for rates in draws]


def against_fixed_rules(study: Study) -> Rows:
    """Pull requests blocked: 20,000 unchanged, and 4,000 for each regression."""
    changes = {
        "One case broken": breaks(1),
        "Three broken": breaks(3),
        "All 10% worse": drops(0.1),
        "All 20% worse": drops(0.2),
    }
    yield ["Data", "Rule", "Unchanged", *changes, "Calls a case"]
    for name, agent in study.data.items():
        same = study.pulls(name, agent, 20_000)
        worse = [study.pulls(name + label, agent, 4000, change) for label, change in changes.items()]
        cells = [
            percent((o.blocked for o in same), 2),
            *(percent(o.changed <= set(o.finding.regressed) for o in pulls) for pulls in worse[:2]),
            *(percent(o.blocked for o in pulls) for pulls in worse[2:]),
            mean(o.calls for o in same),
        ]
        yield [name, *(f"**{cell}**" for cell in ["agentgate", *cells])]
        for label, rule in RULES.items():
            runs = [(unchanged, 20_000), *((change, 4000) for change in changes.values())]
            yield ["", label, *(percent(rule_blocks(study, name, label, *r)) for r in runs), str(rule.calls)]


def false_blocks(study: Study) -> Rows:
    """Unchanged pull requests, each with its own first baseline."""
    runs = {}
    for name, agent in study.data.items():
        runs |= {
            f"{name}": (agent, 5000, PLAIN),
            f"{name}, 5 cases": (resized(agent, 5), 5000, PLAIN),
            f"{name}, 20 cases": (resized(agent, 20), 5000, PLAIN),
            f"{name}, 5,000 cases": (resized(agent, 5000), 1500, PLAIN),
            f"{name}, 4 suites": (agent, 5000, Setting(suites=4)),
            f"{name}, 4 suites with thresholds": (agent, 3000, Setting(suites=4, thresholds=True)),
            f"{name}, 10% of cases lost to an outage": (agent, 5000, Setting(lost=0.1)),
            f"{name}, baseline of 3 trials": (agent, 5000, Setting(depth=3)),
        }
    runs |= {name: (agent, 5000, PLAIN) for name, agent in SHAPES.items()}
    runs |= {
        # The hardest kinds found by a search over sizes, mean rates and spreads.
        "30 cases near 70%": (spread(30, 5.6, 2.4), 10_000, PLAIN),
        "40 cases spread widely around 70%": (spread(40, 3.5, 1.5), 10_000, PLAIN),
        "10 cases at 80% with a threshold": (alike(10, 0.8), 5000, Setting(thresholds=True)),
        "100 cases at 95% with a threshold": (alike(100, 0.95), 3000, Setting(thresholds=True)),
        "1 case, any rate": (spread(1, 1, 1), 5000, PLAIN),
        "5 cases at 70%": (alike(5, 0.7), 5000, PLAIN),
        "1,000 cases at 70%": (alike(1000, 0.7), 1500, PLAIN),
        "50 cases at 99%, may look steady": (alike(50, 0.99), 5000, MAY_BE_STEADY),
        "49 steady cases and 1 flaky": (nearly_steady(50, 1), 5000, MAY_BE_STEADY),
        "47 steady cases and 3 flaky": (nearly_steady(50, 3), 5000, MAY_BE_STEADY),
    }
    yield ["Agent", "PRs", "Blocked", "Thin", "Calls a case", "Rounds"]
    for name, (agent, count, setting) in runs.items():
        pulls = study.pulls("same " + name, agent, count, setting=setting)
        yield [
            name,
            f"{len(pulls):,}",
            percent((o.blocked for o in pulls), 2),
            percent(bool(o.finding.thin) for o in pulls),
            mean(o.calls for o in pulls),
            mean((o.rounds for o in pulls), 1),
        ]


def harder_regressions(study: Study) -> Rows:
    """Pull requests blocked, of 2,000; in brackets, blocked or listed as doubtful or thin."""
    agents = {name: (agent, False) for name, agent in study.data.items()}
    agents |= {"100 cases at 95%": (alike(100, 0.95), False), "50 steady cases": (alike(50, 1), True)}
    runs = {
        "A reliable case dies": (breaks(1), 1, None),
        "A 60 to 80% case dies": (breaks(1, 0.6, 0.8), 1, None),
        f"The same, baseline of {WINDOW} trials": (breaks(1, 0.6, 0.8), 1, WINDOW),
        "A reliable case falls to 50%": (breaks(1, to=0.5), 1, None),
        "A third of calls crash": (drops(1 / 3), 1, None),
        "One suite of four is 30% worse": (drops(0.3, every=4), 4, None),
    }
    yield ["Regression", *agents]
    for label, (change, suites, depth) in runs.items():
        row = [label]
        for name, (agent, steady) in agents.items():
            rates, rng = agent(study.rng(name)), study.rng(label)
            if name not in study.data and np.all(change(rates, rng) == rates):
                row.append("")
                continue
            pulls = study.pulls(name + label, agent, 2000, change, Setting(suites, depth, steady))
            noticed = (o.blocked or bool(o.changed & {*o.finding.doubtful, *o.finding.thin}) for o in pulls)
            row.append(f"{percent((o.blocked for o in pulls), 0)} ({percent(noticed, 0)})")
        yield row


def unlucky_baselines(study: Study) -> Rows:
    """False blocks among 100 unchanged pull requests that share a baseline, over 200 baselines."""
    yield ["Agent", "Baseline", "Mean", "95th percentile", "Worst"]
    for name, agent in {**study.data, "10 cases at 80%": alike(10, 0.8)}.items():
        for label, merges in {"first day": 0, "after 20 merges": 20}.items():
            rng, shares = study.rng("shared", name, label), []
            for _ in range(study.size(200)):
                rates = agent(rng)
                branch = Branch(rates, rng)
                for _ in range(merges):
                    branch.merge(rates)
                shares.append(shared_baseline(branch.test(), rates, rng))
            yield [name, label, percent(shares, 2), f"{np.percentile(shares, 95):.0%}", f"{max(shares):.0%}"]


def stated_drops(study: Study) -> Rows:
    """Whether the drop that a pass states is caught, over 1,000 baselines each."""
    yield ["Agent", "Median stated drop", "Caught at the stated drop", "Cases protected"]
    agents = {**study.data, **SHAPES, "5 cases that always pass": alike(5, 1)}
    for name, agent in agents.items():
        rng, stated, caught, protected = study.rng("stated", name), [], [], []
        for _ in range(study.size(1000)):
            rates = agent(rng)
            test = first_baseline(rates, rng)
            claim = sensitivity(test)
            protected.append(claim.protected / max(test.tested, 1))
            if claim.drop:
                stated.append(claim.drop)
                caught.append(judge(test, Trials(rates * (1 - claim.drop), rng).once())[0].worse)
        yield [name, f"{np.median(stated):.0%}", percent(caught), percent(protected, 0)]


def provider_drift(study: Study) -> Rows:
    """Of the pull requests found worse among 500: those still blocked, and the calls a case to decide."""
    runs = {
        "No drift; the PR breaks a case": (unchanged, breaks(1)),
        "No drift; the PR is 20% worse": (unchanged, drops(0.2)),
        "Drift breaks 3 cases": (breaks(3), unchanged),
        "Drift breaks 3 cases, the PR another": (breaks(3), breaks(1)),
        "Drift breaks 3 cases; the PR is 20% worse": (breaks(3), drops(0.2)),
        "Drift of 20%": (drops(0.2), unchanged),
        "Drift of 20%; the PR breaks a case": (drops(0.2), breaks(1, low=0.72)),
        "Drift of 20%; the PR is 20% worse again": (drops(0.2), drops(0.2)),
    }
    yield ["Scenario", *(f"{name}: {column}" for name in study.data for column in ("blocked", "calls"))]
    for label, (drift, change) in runs.items():
        row = [label]
        for name, agent in study.data.items():
            rng, results = study.rng(name, label), []
            for _ in range(study.size(500)):
                rates = agent(rng)
                base = drift(rates, rng)
                head = change(base, rng)
                if change is not unchanged and np.all(head == base):
                    continue
                attribution, calls = blame(first_baseline(rates, rng), base, head, rng)
                results += [(attribution.stands, calls / len(rates))] if attribution else []
            row += [percent(stands for stands, _ in results), mean(calls for _, calls in results)]
        yield row


def histories(study: Study) -> Rows:
    """30 histories of 200 merges in which nothing changes, and 30 with a fix, a break and a 15% decay."""
    columns = {}
    for name, agent in study.data.items():
        rng = study.rng("history", name)
        quiet = [quiet_history(agent(rng), rng) for _ in range(study.size(30))]
        eventful = [eventful_history(agent(rng), rng) for _ in range(study.size(30))]
        columns[name] = {
            "Calls a case and merge, nothing changes": mean(h.calls for h in quiet),
            "Calls a case and merge, eventful": mean(h.calls for h in eventful),
            "Unchanged merges that fail": percent((h.false_drops for h in quiet), 2),
            "Unchanged histories that ever report decay": percent((h.false_decay for h in quiet), 0),
            "Fixed case protected three merges later": percent((h.fix_protected for h in eventful), 0),
            "Break reported at its merge": percent((h.break_reported for h in eventful), 0),
            "Accepted break no longer blocks": percent((h.break_forgiven for h in eventful), 0),
            "Slow decay reported by the end": percent((h.decay_reported for h in eventful), 0),
        }
    yield ["", *columns]
    for label in next(iter(columns.values())):
        yield [label, *(column[label] for column in columns.values())]


TABLES = {
    "rules": against_fixed_rules,
    "false-blocks": false_blocks,
    "harder": harder_regressions,
    "unlucky": unlucky_baselines,
    "stated": stated_drops,
    "drift": provider_drift,
    "history": histories,
}
