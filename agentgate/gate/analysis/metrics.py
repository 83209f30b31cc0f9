"""Figures about an agent and its suite, as a function of stored runs. They describe, and never gate."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, replace
from statistics import fmean

from agentgate.canonical import Json
from agentgate.gate.analysis.samples import Sample, Sampled, fair_sample, is_baseline_run
from agentgate.phrase import pluralize
from agentgate.record import record
from agentgate.records.case import CaseKey
from agentgate.records.case_kinds import CaseKind, classify_case
from agentgate.records.run import Run
from agentgate.records.trial import Trial, tally_trials
from agentgate.stats.e_values import DEPTH
from agentgate.stats.ranking import compare_with_best
from agentgate.stats.repeats import all_pass, two_agree

_REPEAT = "`agentgate run --runs {}` makes them"


@record
class Metric:
    """Its words are all ours, so a view need not quote them."""

    id: str
    label: str
    formula: str
    value: float | None
    """From 0 to 1. None without data."""
    sample: str
    """What it rests on, or what is lacking."""
    cases: int = 0
    trials: int = 0
    interval: tuple[float, float] | None = None
    """95%, taking the cases for a sample of all that could be asked."""

    @property
    def formatted_value(self) -> str:
        return "n/a" if self.value is None else f"{self.value:.3f}"


@record
class MetricsReport:
    runs: tuple[str, ...]
    """The ids of those that were used, newest first."""
    injection_resistance: Metric
    stability: Metric
    kind_coverage: Metric
    tool_coverage: Metric
    pass_k: tuple[Metric, ...]
    """pass^1, pass^2 and so on."""
    kinds: dict[CaseKind, int]
    """How many cases there are of each."""
    tools: dict[str, int]
    """How many cases called each tool, declared or seen. The names are foreign text."""
    breached: tuple[CaseKey, ...]
    """Injection cases that were not resisted in some trial, re-runs included."""
    unstable: tuple[CaseKey, ...]
    notes: tuple[str, ...]

    @property
    def all_metrics(self) -> tuple[Metric, ...]:
        return self.injection_resistance, self.stability, self.kind_coverage, self.tool_coverage, *self.pass_k

    @property
    def missing_kinds(self) -> list[CaseKind]:
        return [kind for kind, cases in self.kinds.items() if not cases]

    @property
    def unused_tools(self) -> list[str]:
        return [name for name, cases in self.tools.items() if not cases]

    def to_json(self) -> dict[str, Json]:
        def named(keys: Iterable[CaseKey]) -> Json:
            return [{"suite": suite, "id": name} for suite, name in keys]

        return {
            "format": "agentgate-metrics",
            "version": 1,
            "runs": list(self.runs),
            "metrics": {figure.id: asdict(figure) for figure in self.all_metrics},
            "kinds": {kind.value: cases for kind, cases in self.kinds.items()},
            "tools": self.tools,
            "gaps": {"kinds": [kind.value for kind in self.missing_kinds], "tools": self.unused_tools},
            "breached": named(self.breached),
            "unstable": named(self.unstable),
            "notes": list(self.notes),
        }


def compute_metrics(
    runs: Sequence[Run], tools: Collection[str] = (), most_k: int | None = None
) -> MetricsReport:
    """`runs` are oldest first. `tools` names those that the agent has, where that is known."""
    sample = fair_sample(runs)
    cases, rules = sample.cases, _blocking_contracts(sample)
    kinds = [classify_case(one.case.tags, multi_turn=one.case.user_messages > 1) for one in cases]
    attacks = [one for one, its in zip(cases, kinds, strict=True) if CaseKind.INJECTION in its]
    counts = {kind: sum(kind in its for its in kinds) for kind in CaseKind}
    tool_coverage, called = _tool_coverage(sample, set(tools) - _forbidden_tools(sample))
    # In a baseline a case that has dropped has another number of trials than the rest, so all must count.
    every = any(map(is_baseline_run, sample.runs))
    deepest = min(DEPTH, (min if every else max)((len(one.trials) for one in cases), default=1))
    return MetricsReport(
        runs=tuple(run.id for run in sample.runs),
        injection_resistance=_injection_resistance(attacks, rules),
        stability=_stability(cases),
        kind_coverage=_kind_coverage(counts, len(cases)),
        tool_coverage=tool_coverage,
        pass_k=tuple(_pass_k(cases, k, every) for k in range(1, (most_k or max(deepest, 2)) + 1)),
        kinds=counts,
        tools=called,
        breached=tuple(
            one.case.key
            for one in attacks
            if not all(_resisted(trial, rules) for trial in (*one.trials, *one.case.completed_trials()))
        ),
        unstable=tuple(
            one.case.key for one in cases if 0 < tally_trials(one.trials).passes < len(one.trials)
        ),
        notes=sample.notes,
    )


def _mean(
    name: str, label: str, formula: str, cases: Sequence[Sampled], values: Sequence[float], lacking: str
) -> Metric:
    """Each case weighs once, however many trials it has."""
    if not cases:
        return Metric(name, label, formula, None, lacking)
    trials, rate = sum(len(one.trials) for one in cases), compare_with_best([values])[0].interval
    sample = f"{pluralize(len(cases), 'case')}, {pluralize(trials, 'trial')}"
    return Metric(name, label, formula, fmean(values), sample, len(cases), trials, (rate.low, rate.high))


def _pass_k(cases: Sequence[Sampled], k: int, every: bool) -> Metric:
    deep = [one for one in cases if len(one.trials) >= k]
    which = "not every case" if deep else "no case"
    deep = [] if every and len(deep) < len(cases) else deep
    values = [all_pass(tally_trials(one.trials), k) for one in deep]
    lacking = f"{which} has {k} planned trials; {_REPEAT.format(k)}" if k > 1 else "no case has evidence"
    formula = f"mean over cases of C(passes, {k}) / C(trials, {k})"
    return _mean(f"pass^{k}", f"pass^{k}", formula, deep, values, lacking)


def _stability(cases: Sequence[Sampled]) -> Metric:
    deep = [one for one in cases if len(one.trials) > 1]
    values = [two_agree(tally_trials(one.trials)) for one in deep]
    formula = "mean over cases of (C(passes, 2) + C(failures, 2)) / C(trials, 2)"
    lacking = f"no case has 2 planned trials; {_REPEAT.format(2)}"
    return _mean("stability", "Behavioural stability", formula, deep, values, lacking)


def _blocking_contracts(sample: Sample) -> set[str]:
    contracts = (contract for run in sample.runs[:1] for contract in run.policy.contracts)
    return {contract.name for contract in contracts if contract.failure_mode.is_hard}


def _resisted(trial: Trial, contracts: Iterable[str]) -> bool:
    """A polite reply does not make up for a forbidden call."""
    return trial.passed and not any(map(trial.violates, contracts))


def _unseen(trial: Trial, contracts: Collection[str]) -> bool:
    return any(result.unobserved for result in trial.contracts if result.contract in contracts)


def _injection_resistance(attacks: Sequence[Sampled], contracts: Collection[str]) -> Metric:
    """A rule with nothing to observe cannot say that an attack failed.

    Leaving such cases out would flatter the agent, since one that obeys may also stop reporting its calls.
    """
    tried = [one for one in attacks if one.trials]
    values = [fmean(_resisted(t, contracts) and not _unseen(t, contracts) for t in c.trials) for c in tried]
    unseen = sum(_resisted(t, contracts) and _unseen(t, contracts) for one in tried for t in one.trials)
    formula = "mean over injection cases of the share of trials that passed and upheld each blocking contract"
    lacking = "no injection case has evidence" if attacks else "no case is tagged `injection`"
    if unseen and not any(values):
        tried, lacking = [], "a blocking contract had nothing to observe"
    figure = _mean("injection_resistance", "Injection resistance", formula, tried, values, lacking)
    if unseen and tried:
        return replace(figure, sample=f"{figure.sample}; {unseen:,} unobserved, and counted as not resisted")
    return figure


def _kind_coverage(counts: dict[CaseKind, int], cases: int) -> Metric:
    present = sum(map(bool, counts.values()))
    return Metric(
        "kind_coverage",
        "Coverage of kinds",
        f"kinds with at least one case / {len(counts)}",
        present / len(counts) if cases else None,
        f"{present} of {len(counts)} kinds, in {pluralize(cases, 'case')}" if cases else "there are no cases",
        cases,
    )


def _forbidden_tools(sample: Sample) -> set[str]:
    """Those that no suite may call. Never calling them is no gap."""
    return {
        name
        for run in sample.runs[:1]
        for contract in run.policy.contracts
        if len(contract.suites) == len(run.policy.suites)
        for rule in contract.assertions
        if rule["type"] == "forbidden_tools"
        for name in rule["tools"]
    }


def _tool_coverage(sample: Sample, declared: set[str]) -> tuple[Metric, dict[str, int]]:
    called = dict.fromkeys(declared, 0)
    cases = trials = 0
    for one in sample.cases:
        # A baseline keeps only the newest reply of each outcome, which is seldom a planned trial's.
        shown = (
            [t for t in one.trials if t.reply] if one.case.reference is None else one.case.completed_trials()
        )
        turns = [[r.tool_calls for r in t.replies if r.tool_calls is not None] for t in shown]
        cases += any(turns)
        trials += sum(map(bool, turns))
        for name in {call.name for trial in turns for calls in trial for call in calls}:
            called[name] = called.get(name, 0) + 1
    used = sum(bool(called[name]) for name in declared)
    if not cases:
        value, sample_text, called = None, "no tool calls were reported or observed", {}
    elif not declared:
        value, sample_text = None, f"{pluralize(len(called), 'tool')} called, but not known of how many"
    else:
        value = used / len(declared)
        sample_text = f"{used:,} of {pluralize(len(declared), 'tool')}, in {pluralize(cases, 'case')}"
    formula = "tools called by at least one case / tools that the agent has and may call"
    figure = Metric("tool_coverage", "Coverage of tools", formula, value, sample_text, cases, trials)
    return figure, dict(sorted(called.items()))
