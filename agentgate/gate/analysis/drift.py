"""Compares a run with a fixed reference run for `agentgate drift`: outputs, tool calls, latency and models.

Unlike the gate, it ignores whether cases pass, and asks whether the agent behaves differently. Outputs and
tool calls are tested by `agentgate.stats.drift`, and latency by `agentgate.stats.increase`.
"""

import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from statistics import fmean

from agentgate import canonical
from agentgate.errors import UsageError
from agentgate.gate.analysis.trend import list_model_versions
from agentgate.gate.measures import LATENCY, read_values
from agentgate.phrase import Phrase, format_amount, list_names, pluralize, say
from agentgate.record import record
from agentgate.records.drift import Drift, DriftAspect, DriftedCase, DriftFinding
from agentgate.records.run import CaseRecord, Run
from agentgate.records.stored_reply import StoredReply, load_without_results
from agentgate.records.trial import Outcome, Trial, may_be_truncated
from agentgate.stats.drift import Features, ReplyDrift, measure_reply_drift
from agentgate.stats.increase import evaluate_increase
from agentgate.stats.threshold import LimitStatus, compute_case_means

# As in the gate, if no reply ever varied in the reference, this many differing trials prove drift.
CONFIRMING_TRIALS = 5
# The tests of outputs, tool calls and latency share the false-alarm rate evenly.
_TEST_COUNT = 3
# A smaller increase in latency measures our own processes and not the agent.
_MIN_LATENCY_INCREASE_MS = 20
_WORD = re.compile(r"\w+")
_CRASH_FEATURES: Features = frozenset({None})


@record
class DriftInput:
    """One of the two runs that are compared."""

    run: Run
    every_trial: bool
    """All its trials were planned, as a baseline's are. A gate's further trials went to suspect cases."""

    def select_trials(self, case: CaseRecord) -> list[Trial]:
        """Return the trials of a case that are an unbiased sample of this run's code."""
        trials = case.completed_trials()
        if not self.every_trial:
            trials = trials[: self.run.fixed_runs or 1]
        if self.run.steady:
            # This baseline's replies never varied by chance, so a different reply came from older code.
            trials = [trial for trial in trials if trial.reply_id == trials[-1].reply_id]
        return _restore_replies(trials)


@record
class _MatchedCase:
    """A case that both runs have, with its trials in the reference (`old`) and in the run (`new`)."""

    case: CaseRecord
    old: list[Trial]
    new: list[Trial]


_FeatureNumbers = tuple[int, ...]
"""A trial's features in little memory: the sorted numbers that they were given within its case."""


@record
class _ReplyAspect:
    """One aspect of replies to compare: how to extract its features from a trial, and how to show it."""

    name: str
    extract: Callable[[Trial], Features | None]
    format: Callable[[Trial], str]


@record
class _CaseFeatures:
    """The features of a case's trials in one aspect. Trials that have none are left out."""

    trials: _MatchedCase
    old: list[_FeatureNumbers]
    new: list[_FeatureNumbers]


def measure_drift(now: DriftInput, reference: DriftInput, *, latency_rise: float) -> Drift:
    """Compare a run with the reference. `latency_rise` is the relative increase that counts as drift.

    Raises `UsageError` if the runs are of different kinds, or have no case with a result in common.
    """
    run = now.run
    reference_run = reference.run
    if run.kind != reference_run.kind:
        raise UsageError(
            f"the run is {run.kind} and the reference is {reference_run.kind}; they cannot be compared"
        )
    reference_cases = {(case.key, case.input_id): case for case in reference_run.cases}
    matched = []
    for case in run.cases:
        if old_case := reference_cases.get((case.key, case.input_id)):
            matched.append(_MatchedCase(case, reference.select_trials(old_case), now.select_trials(case)))
    cases = [trials for trials in matched if trials.old and trials.new]
    if not cases:
        raise UsageError("no case has the same input, and a result, in both the run and the reference")

    has_all_replies = all(
        trial.reply or trial.outcome is Outcome.CRASHED
        for trials in cases
        for trial in (*trials.old, *trials.new)
    )
    if has_all_replies:
        outputs = _ReplyAspect("outputs", _extract_words, _format_output)
    else:
        outputs = _ReplyAspect("outputs", _extract_reply_id, _format_output)
    tool_calls = _ReplyAspect("tool calls", _extract_tool_calls, _format_tool_calls)
    output_features = []
    tool_call_features = []
    for trials in cases:
        # Long replies are in memory for one case at a time.
        loaded = replace(trials, old=_load_replies(trials.old), new=_load_replies(trials.new))
        output_features.append(_CaseFeatures(trials, *_number_features(outputs, loaded)))
        if not has_all_replies:
            # A baseline does not discard older replies at random, so only the newest trial is unbiased.
            trials, loaded = _keep_newest(trials), _keep_newest(loaded)
        tool_call_features.append(_CaseFeatures(trials, *_number_features(tool_calls, loaded)))

    alpha = run.policy.false_block_rate / _TEST_COUNT
    aspects = (
        _compare_replies(outputs, output_features, alpha, reference_run),
        _compare_replies(tool_calls, tool_call_features, alpha, reference_run),
        _compare_latency(cases, latency_rise, alpha, deterministic=run.is_deterministic),
        _compare_models(run, reference_run),
    )
    notes = tuple(_list_notes(run, reference_run, len(matched), has_all_replies=has_all_replies))
    return Drift(aspects, len(cases), len(matched) - len(cases), notes)


def _keep_newest(trials: _MatchedCase) -> _MatchedCase:
    return replace(trials, old=trials.old[-1:], new=trials.new[-1:])


def _load_replies(trials: list[Trial]) -> list[Trial]:
    """Return the trials with their long replies in memory, each read once. Raises `BlobUnavailable`."""
    if not any(trial.reply_blobs for trial in trials):
        return trials
    load_stored = cache(load_without_results)
    return [
        trial.map_replies(lambda reply: load_stored(reply) if isinstance(reply, StoredReply) else reply)
        for trial in trials
    ]


def _extract_all(aspect: _ReplyAspect, trials: Sequence[Trial]) -> list[Features]:
    """Return the features of each trial that has any. Equal replies are common, and share one set."""
    keys = [_identify_reply(trial) for trial in trials]
    distinct = dict(zip(keys, trials, strict=True))
    features = {key: aspect.extract(trial) for key, trial in distinct.items()}
    return list(filter(None, map(features.get, keys)))


def _number_features(aspect: _ReplyAspect, trials: _MatchedCase) -> Iterator[list[_FeatureNumbers]]:
    """Yield the features of the old trials, and then those of the new ones."""
    numbers: dict[Hashable, int] = {}
    numbered: dict[Features, _FeatureNumbers] = {}
    for side in (trials.old, trials.new):
        extracted = _extract_all(aspect, side)
        for features in extracted:
            if features not in numbered:
                numbered[features] = tuple(sorted(numbers.setdefault(one, len(numbers)) for one in features))
        yield [numbered[features] for features in extracted]


def _compare_replies(
    aspect: _ReplyAspect, cases: Sequence[_CaseFeatures], alpha: float, reference: Run
) -> DriftAspect:
    cases = [case for case in cases if case.old and case.new]
    compared = [case.trials for case in cases]
    if not compared:
        return DriftAspect(aspect.name, DriftFinding.UNKNOWN, say("not reported on both sides"))

    drift = measure_reply_drift(
        (list(map(frozenset, case.old)) for case in cases), (list(map(frozenset, case.new)) for case in cases)
    )
    has_novel_reply = any(not set(case.new) <= set(case.old) for case in cases)
    finding = _classify_drift(drift, has_novel_reply, alpha, deterministic=reference.is_deterministic)
    if finding is not DriftFinding.DRIFTED and reference.steady and _has_confirmed_change(aspect, compared):
        finding = DriftFinding.DRIFTED

    if finding is DriftFinding.SAME:
        message = f"identical in {pluralize(len(compared), 'case')}"
    else:
        message = f"{_format_percent(drift.similarity)} like the reference"
        if drift.reference_similarity is not None:
            message += f"; the reference's own trials are {_format_percent(drift.reference_similarity)} alike"
    examples: tuple[DriftedCase, ...] = ()
    if finding is not DriftFinding.NOISE:
        moved = [index for index, excess in enumerate(drift.excess_distances) if excess > 0]
        moved.sort(key=lambda index: -drift.excess_distances[index])
        examples = tuple(_build_example(aspect, compared[index]) for index in moved)
    return DriftAspect(
        aspect.name,
        finding,
        say(message),
        drift.reference_similarity,
        drift.similarity,
        drift.p_value,
        examples,
    )


def _classify_drift(
    drift: ReplyDrift, has_novel_reply: bool, alpha: float, *, deterministic: bool
) -> DriftFinding:
    if drift.similarity == 1:
        return DriftFinding.SAME
    if deterministic or drift.p_value <= alpha:
        return DriftFinding.DRIFTED
    # A difference is called noise only if the reference shows noise and the test could have been significant.
    is_underpowered = drift.reference_similarity in (None, 1) or drift.min_p_value > alpha
    if has_novel_reply and is_underpowered:
        return DriftFinding.UNSURE
    return DriftFinding.NOISE


def _has_confirmed_change(aspect: _ReplyAspect, cases: Sequence[_MatchedCase]) -> bool:
    """Return whether some case has enough trials, all unlike the reference. The gate's reruns count here."""
    for trials in cases:
        all_new = _restore_replies(trials.case.completed_trials())
        if len(all_new) < CONFIRMING_TRIALS:
            continue
        features = _extract_all(aspect, _load_replies(all_new))
        if len(features) >= CONFIRMING_TRIALS and set(features).isdisjoint(
            _extract_all(aspect, _load_replies(trials.old))
        ):
            return True
    return False


def _build_example(aspect: _ReplyAspect, trials: _MatchedCase) -> DriftedCase:
    """Show a new trial that the reference lacks, beside the newest old trial that differs from it."""
    trials = replace(trials, old=_load_replies(trials.old), new=_load_replies(trials.new))
    old_features = set(map(aspect.extract, trials.old))
    new = next((trial for trial in trials.new if aspect.extract(trial) not in old_features), trials.new[0])
    new_features = aspect.extract(new)
    old = next(
        (trial for trial in reversed(trials.old) if aspect.extract(trial) != new_features), trials.old[-1]
    )
    return DriftedCase(trials.case.suite, trials.case.id, aspect.format(old), aspect.format(new))


def _compare_latency(
    cases: Sequence[_MatchedCase], limit: float, alpha: float, *, deterministic: bool
) -> DriftAspect:
    before = []
    after = []
    for trials in cases:
        old = read_values(trials.old, LATENCY)
        new = read_values(trials.new, LATENCY)
        if old and new:
            before.append(old)
            after.append(new)
    if deterministic or not before:
        return DriftAspect("latency", DriftFinding.UNKNOWN, say("not measured live on both sides"))
    old_mean = fmean(compute_case_means(before))
    new_mean = fmean(compute_case_means(after))
    finding = DriftFinding.NOISE
    if new_mean - old_mean >= max(_MIN_LATENCY_INCREASE_MS, limit * old_mean):
        proved = evaluate_increase(before, after, limit, alpha=alpha).status is LimitStatus.VIOLATED
        finding = DriftFinding.DRIFTED if proved else DriftFinding.UNSURE
    message = say(f"a mean of {format_amount('ms', new_mean)}, was {format_amount('ms', old_mean)}")
    return DriftAspect("latency", finding, message, old_mean, new_mean)


def _compare_models(run: Run, reference: Run) -> DriftAspect:
    """Compare the model versions that answered if both runs know them, and otherwise the configured names."""
    now = list_model_versions(run)
    before = list_model_versions(reference)
    if not (now and before):
        now = set(run.models)
        before = set(reference.models)
    if not (now and before):
        return DriftAspect("models", DriftFinding.UNKNOWN, say("not reported on both sides"))
    new = tuple(sorted(now))
    old = tuple(sorted(before))
    if now <= before:
        return DriftAspect("models", DriftFinding.SAME, list_names(new), old, new)
    message = say("now ") + list_names(new) + say(", was ") + list_names(old)
    return DriftAspect("models", DriftFinding.DRIFTED, message, old, new)


def _list_notes(run: Run, reference: Run, matched: int, *, has_all_replies: bool) -> Iterator[Phrase]:
    if matched < len(run.cases):
        yield say(f"Left out, as new or with another input: {pluralize(len(run.cases) - matched, 'case')}")
    if matched < len(reference.cases):
        yield say(f"Not asked again: {pluralize(len(reference.cases) - matched, 'case')} of the reference")
    old_digests = {file.path: file.sha256 for file in reference.files}
    edited = [file.path for file in run.files if old_digests.get(file.path, file.sha256) != file.sha256]
    if edited:
        yield say("Changed since the reference: ") + list_names(edited)
    if len(reference.trend) > 1 and not (reference.steady or reference.is_deterministic):
        yield say("The reference is a baseline that was brought up to date, and has trials of older code too")
    if not has_all_replies:
        yield say(
            "A baseline file keeps few of its replies, so outputs count only as equal or not, and tool calls"
            " are compared on one trial. A tagged run of {} keeps them all.",
            "agentgate baseline",
        )


def _restore_replies(trials: list[Trial]) -> list[Trial]:
    """Give trials back the replies that a baseline stored only once for several equal ones."""
    if all(trial.reply for trial in trials):
        return trials
    with_reply = {trial.reply_id: trial for trial in trials if trial.reply and trial.reply_id}
    restored = []
    for trial in trials:
        if source := with_reply.get(trial.reply_id):
            restored.append(replace(trial, reply=source.reply, earlier=source.earlier))
        else:
            restored.append(trial)
    return restored


def _identify_reply(trial: Trial) -> Hashable:
    """Return a key that is equal only for trials with the same features."""
    reports_tool_calls = None
    if trial.reply is not None:
        reports_tool_calls = trial.reply.tool_calls is not None
    return (
        trial.reply_id or id(trial),
        trial.outcome is Outcome.CRASHED,
        reports_tool_calls,
        len(trial.earlier),
    )


def _extract_words(trial: Trial) -> Features:
    """Return the output's words, and a digest of all of it so that order and punctuation count too."""
    if trial.outcome is Outcome.CRASHED or trial.reply is None:
        return _CRASH_FEATURES
    outputs = [reply.output for reply in trial.replies]
    # If the stored output was truncated, only the digest of the full reply can show that the rest differs.
    digest = trial.reply_id if may_be_truncated(outputs) else canonical.digest(outputs)
    words = _WORD.findall(" ".join(map(canonical.as_text, outputs)).lower())
    return frozenset([*words, (digest,)])


def _extract_reply_id(trial: Trial) -> Features:
    if trial.outcome is Outcome.CRASHED:
        return _CRASH_FEATURES
    return frozenset({trial.reply_id})


def _extract_tool_calls(trial: Trial) -> Features | None:
    """Return each tool's name, each call with its arguments, and the whole sequence; or None if unknown."""
    if trial.outcome is Outcome.CRASHED or trial.reply is None or trial.reply.tool_calls is None:
        return None
    calls = [call for reply in trial.replies for call in reply.tool_calls or ()]
    signatures = [(call.name, canonical.digest(call.args)) for call in calls]
    sequence: Hashable = tuple(signatures)
    if may_be_truncated([call.args for call in calls]):
        sequence = (trial.reply_id,)
    return frozenset([*(call.name for call in calls), *signatures, sequence])


def _format_output(trial: Trial) -> str:
    if trial.outcome is Outcome.CRASHED:
        return "(a crash)"
    if not trial.reply:
        return "(not kept)"
    return " → ".join(canonical.to_json(reply.output) for reply in trial.replies)


def _format_tool_calls(trial: Trial) -> str:
    calls = (call for reply in trial.replies for call in reply.tool_calls or ())
    return ", ".join(f"{call.name}({canonical.to_json(call.args)})" for call in calls) or "(no calls)"


def _format_percent(share: float) -> str:
    if 0.99 < share < 1:
        return ">99%"
    return f"{share:.0%}"
