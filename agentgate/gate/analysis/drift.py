"""A run against a frozen reference: outputs, tool calls, latency and model versions."""

import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from statistics import fmean

from agentgate.canonical import as_text, digest, to_json
from agentgate.errors import UsageError
from agentgate.gate.analysis.trend import models_of
from agentgate.gate.measures import LATENCY, values_of
from agentgate.phrase import Phrase, format_amount, list_names, pluralize, say
from agentgate.record import record
from agentgate.records.drift import Drift, DriftAspect, DriftedCase, DriftFinding
from agentgate.records.run import CaseRecord, Run
from agentgate.records.trial import Outcome, Trial, may_be_truncated
from agentgate.stats.drift import Features, ReplyDrift, measure_reply_drift
from agentgate.stats.increase import weigh_rise
from agentgate.stats.threshold import LimitStatus, case_means

CONFIRMING_TRIALS = 5
"""As in the gate: where no reply ever varied, this many trials, none like the old, are no chance."""

# Outputs, tool calls and latency share the rate of false alarms.
_TESTS = 3
# Below this, latency measures our own processes and not the agent.
_NOTICEABLE_MS = 20
_WORD = re.compile(r"\w+")
_CRASH: Features = frozenset({None})


@record
class DriftInput:
    run: Run
    every_trial: bool
    """All its trials were planned, as a baseline's are. A gate's further ones went to suspects."""

    def trials(self, case: CaseRecord) -> list[Trial]:
        trials = case.completed_trials()[: None if self.every_trial else self.run.fixed_runs or 1]
        if self.run.steady:
            # Its replies never varied by chance, so another one is that of older code.
            trials = [trial for trial in trials if trial.reply_id == trials[-1].reply_id]
        return _with_replies(trials)


@record
class _Shared:
    case: CaseRecord
    old: list[Trial]
    new: list[Trial]


@record
class _View:
    """One way to look at a trial."""

    name: str
    features: Callable[[Trial], Features | None]
    text: Callable[[Trial], str]

    def of_each(self, trials: Sequence[Trial]) -> list[Features]:
        """Of those that have any. Most trials of a case have the same reply, and share one set."""
        keys = [_sameness(trial) for trial in trials]
        features = {key: self.features(trial) for key, trial in dict(zip(keys, trials, strict=True)).items()}
        return list(filter(None, map(features.get, keys)))


def measure_drift(now: DriftInput, reference: DriftInput, *, latency_rise: float) -> Drift:
    run, frozen = now.run, reference.run
    if run.kind != frozen.kind:
        raise UsageError(f"the run is {run.kind} and the reference is {frozen.kind}; they cannot be compared")
    old = {(case.key, case.input_id): case for case in frozen.cases}
    asked = [(case, was) for case in run.cases if (was := old.get((case.key, case.input_id)))]
    every = [_Shared(case, reference.trials(was), now.trials(case)) for case, was in asked]
    shared = [one for one in every if one.old and one.new]
    if not shared:
        raise UsageError("no case has the same input, and a result, in both the run and the reference")
    whole = all(t.reply or t.outcome is Outcome.CRASHED for one in shared for t in (*one.old, *one.new))
    # Which older replies a baseline has dropped is not chance, so then only each case's newest is used.
    newest = shared if whole else [replace(one, old=one.old[-1:], new=one.new[-1:]) for one in shared]
    rate = run.policy.false_block_rate / _TESTS
    aspects = (
        _replies(_View("outputs", _words if whole else _identity, _output), shared, rate, frozen),
        _replies(_View("tool calls", _calls, _call_list), newest, rate, frozen),
        _latency(shared, latency_rise, rate, exact=run.is_deterministic),
        _models(run, frozen),
    )
    notes = tuple(_notes(run, frozen, len(asked), whole=whole))
    return Drift(aspects, len(shared), len(every) - len(shared), notes)


def _replies(view: _View, shared: Sequence[_Shared], rate: float, frozen: Run) -> DriftAspect:
    known, before, after = [], [], []
    for one in shared:
        old, new = view.of_each(one.old), view.of_each(one.new)
        if old and new:
            known.append(one)
            before.append(old)
            after.append(new)
    if not known:
        return DriftAspect(view.name, DriftFinding.UNKNOWN, say("not reported on both sides"))
    moved = measure_reply_drift(before, after)
    novel = [at for at in range(len(known)) if not set(after[at]) <= set(before[at])]
    finding = _finding(moved, bool(novel), rate, exact=frozen.is_deterministic)
    if finding is not DriftFinding.DRIFTED and frozen.steady and _confirmed(view, known):
        finding = DriftFinding.DRIFTED
    usual = "" if moved.usual is None else f"; the reference's own trials are {_percent(moved.usual)} alike"
    message = f"{_percent(moved.likeness)} like the reference{usual}"
    if finding is DriftFinding.SAME:
        message = f"identical in {pluralize(len(known), 'case')}"
    furthest = sorted(
        (at for at in range(len(known)) if moved.excess[at] > 0), key=lambda i: -moved.excess[i]
    )
    cases = () if finding is DriftFinding.NOISE else tuple(_example(view, known[at]) for at in furthest)
    return DriftAspect(view.name, finding, say(message), moved.usual, moved.likeness, moved.chance, cases)


def _finding(moved: ReplyDrift, novel: bool, rate: float, *, exact: bool) -> DriftFinding:
    if moved.likeness == 1:
        return DriftFinding.SAME
    if exact or moved.chance <= rate:
        return DriftFinding.DRIFTED
    blind = moved.usual in (None, 1) or moved.least_chance > rate
    return DriftFinding.UNSURE if novel and blind else DriftFinding.NOISE


def _confirmed(view: _View, shared: Sequence[_Shared]) -> bool:
    """On every trial that a case had, so those that the gate added to confirm a suspect count."""
    for one in shared:
        new = _with_replies(one.case.completed_trials())
        seen = view.of_each(new) if len(new) >= CONFIRMING_TRIALS else []
        if len(seen) >= CONFIRMING_TRIALS and set(seen).isdisjoint(map(view.features, one.old)):
            return True
    return False


def _example(view: _View, one: _Shared) -> DriftedCase:
    known = set(map(view.features, one.old))
    new = next((trial for trial in one.new if view.features(trial) not in known), one.new[0])
    old = next((trial for trial in reversed(one.old) if view.features(trial) != view.features(new)), None)
    return DriftedCase(one.case.suite, one.case.id, view.text(old or one.old[-1]), view.text(new))


def _latency(shared: Sequence[_Shared], limit: float, rate: float, *, exact: bool) -> DriftAspect:
    both = ((values_of(one.old, LATENCY), values_of(one.new, LATENCY)) for one in shared)
    pairs = [(old, new) for old, new in both if old and new]
    if exact or not pairs:
        return DriftAspect("latency", DriftFinding.UNKNOWN, say("not measured live on both sides"))
    before, after = [old for old, _ in pairs], [new for _, new in pairs]
    old, new = fmean(case_means(before)), fmean(case_means(after))
    finding = DriftFinding.NOISE
    if new - old >= max(_NOTICEABLE_MS, limit * old):
        proved = weigh_rise(before, after, limit, rate=rate).standing is LimitStatus.MISSED
        finding = DriftFinding.DRIFTED if proved else DriftFinding.UNSURE
    words = f"a mean of {format_amount('ms', new)}, was {format_amount('ms', old)}"
    return DriftAspect("latency", finding, say(words), old, new)


def _models(run: Run, frozen: Run) -> DriftAspect:
    """The versions that answered where both sides know them, else the names in the config."""
    now, before = models_of(run), models_of(frozen)
    if not (now and before):
        now, before = set(run.models), set(frozen.models)
    if not (now and before):
        return DriftAspect("models", DriftFinding.UNKNOWN, say("not reported on both sides"))
    new, old = tuple(sorted(now)), tuple(sorted(before))
    if now <= before:
        return DriftAspect("models", DriftFinding.SAME, list_names(new), old, new)
    return DriftAspect(
        "models",
        DriftFinding.DRIFTED,
        say("now ") + list_names(new) + say(", was ") + list_names(old),
        old,
        new,
    )


def _notes(run: Run, frozen: Run, shared: int, *, whole: bool) -> Iterator[Phrase]:
    if shared < len(run.cases):
        yield say(f"Left out, as new or with another input: {pluralize(len(run.cases) - shared, 'case')}")
    if shared < len(frozen.cases):
        yield say(f"Not asked again: {pluralize(len(frozen.cases) - shared, 'case')} of the reference")
    was = {file.path: file.sha256 for file in frozen.files}
    if edited := [file.path for file in run.files if was.get(file.path, file.sha256) != file.sha256]:
        yield say("Changed since the reference: ") + list_names(edited)
    if len(frozen.trend) > 1 and not (frozen.steady or frozen.is_deterministic):
        yield say("The reference is a baseline that was brought up to date, and has trials of older code too")
    if not whole:
        yield say(
            "A baseline file keeps few of its replies, so outputs count only as equal or not, and tool calls"
            " are compared on one trial. A tagged run of {} keeps them all.",
            "agentgate baseline",
        )


def _with_replies(trials: list[Trial]) -> list[Trial]:
    """A baseline keeps one of several equal replies."""
    if all(trial.reply for trial in trials):
        return trials
    kept = {trial.reply_id: trial for trial in trials if trial.reply and trial.reply_id}
    return [
        replace(trial, reply=twin.reply, earlier=twin.earlier)
        if (twin := kept.get(trial.reply_id))
        else trial
        for trial in trials
    ]


def _sameness(trial: Trial) -> Hashable:
    reply = trial.reply
    kept = None if reply is None else reply.tool_calls is not None
    return trial.reply_id or id(trial), trial.outcome is Outcome.CRASHED, kept, len(trial.earlier)


def _words(trial: Trial) -> Features:
    """The whole text is a feature too, so that no change of order or punctuation is missed."""
    if trial.outcome is Outcome.CRASHED or trial.reply is None:
        return _CRASH
    outputs = [reply.output for reply in trial.replies]
    # Of a reply that was cut short, only its digest can show that the rest differs.
    whole = trial.reply_id if may_be_truncated(outputs) else digest(outputs)
    return frozenset([*_WORD.findall(" ".join(map(as_text, outputs)).lower()), (whole,)])


def _identity(trial: Trial) -> Features:
    return _CRASH if trial.outcome is Outcome.CRASHED else frozenset({trial.reply_id})


def _calls(trial: Trial) -> Features | None:
    """Each tool, each call with its arguments, and the whole sequence."""
    if trial.outcome is Outcome.CRASHED or trial.reply is None or trial.reply.tool_calls is None:
        return None
    made = [call for reply in trial.replies for call in reply.tool_calls or ()]
    calls = [(call.name, digest(call.args)) for call in made]
    whole = (trial.reply_id,) if may_be_truncated([call.args for call in made]) else tuple(calls)
    return frozenset([*(name for name, _ in calls), *calls, whole])


def _output(trial: Trial) -> str:
    if trial.outcome is Outcome.CRASHED:
        return "(a crash)"
    return " → ".join(to_json(r.output) for r in trial.replies) if trial.reply else "(not kept)"


def _call_list(trial: Trial) -> str:
    calls = (
        f"{call.name}({to_json(call.args)})" for reply in trial.replies for call in reply.tool_calls or ()
    )
    return ", ".join(calls) or "(no calls)"


def _percent(share: float) -> str:
    return ">99%" if 0.99 < share < 1 else f"{share:.0%}"
