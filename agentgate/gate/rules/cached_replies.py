"""The rule for an agent or a gateway that caches replies, whose repeats are not independent trials.

One unlucky reply, repeated, looks like a broken case. So before a regression blocks or is cleared, some cases
that passed are run again to see whether their replies are copies (see `agentgate.stats.caching`). If they
are, identical replies count once, and a failing case that gives no new reply needs review.
"""

import math
from collections.abc import Iterable, Iterator, Sequence

from agentgate.gate.confirmation import is_base_available, list_paired_trials, request_on_base
from agentgate.gate.findings import Findings
from agentgate.gate.pairing import CasePair, RunPairing, list_case_ids, list_indices
from agentgate.gate.retries import can_get_samples
from agentgate.gate.rules.base_commit import compare_outcomes
from agentgate.phrase import pluralize, say
from agentgate.records.trial import BASE_ROLES, COMPLETED_OUTCOMES, Trial, TrialRole
from agentgate.records.verdict import CaseStatus, Cause, Reason, Verdict
from agentgate.stats.caching import Replies, compute_log_cache_ratio, estimate_repeat_chance, has_streaks

# The bounds on the likelihood ratio for a cache, between which more repeats are made.
_LOG_RATIO_FOR_CACHE = math.log(100)
_LOG_RATIO_FOR_NO_CACHE = -math.log(100)
# The base commit only has to agree, since a change that rewords the replies looks like a cache on the head.
_LOG_RATIO_TO_AGREE = math.log(1.5)
# This many cases are repeated in a round, up to this many trials each, and this many on the base.
_REPEATED_CASES = 10
_MAX_TRIALS = 10
_BASE_TRIALS = 4
_MIN_FLIPPED_CASES = 4
# A case that repeats its reply more often than this anyway says too little.
_MAX_REPEAT_CHANCE = 0.85
# A case is taken to give no new reply after this many repeats in a row.
_REPEATS_TO_GIVE_UP = 6


def detect_cache(pairing: RunPairing, pairs: Sequence[CasePair], findings: Findings) -> bool:
    """Return whether repeats are shown to come from a cache. While that is open, ask for more of them."""
    if has_streaks(_list_outcome_sequences(pairs)):
        return True
    log_ratio = compute_log_cache_ratio(
        (_list_baseline_digests(pair), _list_replies(pair.samples)) for pair in pairs if len(pair.samples) > 1
    )
    repeatable = _select_repeatable(pairs)
    flipped = _select_flipped(pairs) if pairing.baseline_is_deterministic else []
    if log_ratio < _LOG_RATIO_FOR_CACHE and not flipped:
        run = pairing.run
        if log_ratio > _LOG_RATIO_FOR_NO_CACHE and not run.fixed_runs and run.rules_version >= 3:
            unfinished = [pair for pair in repeatable if len(pair.samples) < _MAX_TRIALS]
            for pair in [pair for pair in unfinished if can_get_samples(run, pair)][:_REPEATED_CASES]:
                findings.request_trials(pair, min(len(pair.samples), _MAX_TRIALS - len(pair.samples)))
        return False
    if not is_base_available(pairing.run):
        return True
    return _detect_cache_on_base(
        pairing, flipped[: 2 * _REPEATED_CASES] or repeatable[:_REPEATED_CASES], findings
    )


def count_once(trials: Iterable[Trial]) -> list[Trial]:
    """Leave out each trial whose reply an earlier one had. A crash has no reply, and always counts."""
    seen: set[str] = set()
    distinct = []
    for trial in trials:
        if not trial.reply_id or trial.reply_id not in seen:
            distinct.append(trial)
        seen.add(trial.reply_id)
    return distinct


def list_fresh_differences(pairs: Iterable[CasePair]) -> list[float]:
    """Return the differences of the pairs in which neither commit repeated an earlier reply of its own."""
    differences = []
    for pair in pairs:
        on_base = [trial for trial in pair.current.trials if trial.role in BASE_ROLES]
        fresh = {id(trial) for side in (on_base, pair.current.head_trials()) for trial in count_once(side)}
        differences += [
            compare_outcomes(pair, base, head)
            for base, head in list_paired_trials(pair)
            if id(base) in fresh and id(head) in fresh
        ]
    return differences


def select_stuck(pairs: Sequence[CasePair]) -> list[CasePair]:
    """Return the failing cases that give no new reply."""
    return [
        pair for pair in pairs if gives_no_new_reply(pair) and pair.tally_old_checks(pair.samples).failures
    ]


def report_repeated_failures(stuck: Sequence[CasePair], findings: Findings) -> None:
    """Ask for review of these failing cases, if there are any."""
    if stuck:
        findings.set_status(stuck, CaseStatus.BLOCKING)
        subject = pluralize(len(stuck), "case fails", "cases fail")
        findings.reasons.append(
            Reason(
                Verdict.REVIEW,
                Cause.CACHED_REPLIES,
                say(f"{subject} with replies that may come from a cache"),
                (
                    say("Repeats give the same reply, so they cannot tell a break from bad luck: ")
                    + list_case_ids(stuck),
                ),
                cases=list_indices(stuck),
                advice=say(
                    "Turn the agent's or the gateway's cache of replies off for evals. If there is none,"
                    " the cases are broken, which a run with {} can confirm.",
                    "--base",
                ),
            )
        )


def gives_no_new_reply(pair: CasePair) -> bool:
    earlier = pair.samples[:-_REPEATS_TO_GIVE_UP]
    return bool(earlier) and len(count_once(earlier)) == len(count_once(pair.samples))


def _list_outcome_sequences(pairs: Sequence[CasePair]) -> Iterator[list[bool]]:
    """Yield each case's outcomes in the baseline and in the pairs. Samples end on a streak by design.

    A provider's bad hour makes streaks too. So crashes are left out, as are cases whose replies never repeat.
    """
    for pair in pairs:
        sequences = [pair.current.completed_trials(role) for role in (TrialRole.BASE, TrialRole.BESIDE)]
        if pair.baseline:
            sequences.append(pair.baseline.completed_trials())
        for trials in sequences:
            if len(count_once(trials)) < len(trials):
                yield [trial.passed for trial in trials if trial.reply_id]


def _select_flipped(pairs: Sequence[CasePair]) -> list[CasePair]:
    """Return the cases of a deterministic baseline whose outcome changed, if several did and some are fixed.

    That is what a flaky agent looks like when its cache is filled afresh.
    """
    flipped = [
        pair
        for pair in pairs
        if pair.samples
        and pair.baseline_tally
        and pair.passes_old_checks(pair.samples[0]) != bool(pair.baseline_tally.passes)
    ]
    if len(flipped) >= _MIN_FLIPPED_CASES and any(pair.samples[0].passed for pair in flipped):
        return flipped
    return []


def _select_repeatable(pairs: Sequence[CasePair]) -> list[CasePair]:
    """Return the cases whose next reply would say something about a cache, the most telling first."""
    chances = []
    for position, pair in enumerate(pairs):
        chance = estimate_repeat_chance(_list_baseline_digests(pair), _list_replies(pair.samples))
        if chance is not None and chance <= _MAX_REPEAT_CHANCE:
            chances.append((len(pair.samples) > 1, chance, position))
    return [pairs[position] for _, _, position in sorted(chances)]


def _detect_cache_on_base(pairing: RunPairing, pairs: Sequence[CasePair], findings: Findings) -> bool:
    on_base = [
        [
            trial
            for trial in pair.current.trials
            if trial.role in BASE_ROLES and trial.outcome in COMPLETED_OUTCOMES
        ]
        for pair in pairs
    ]
    wanted = [
        (pair, TrialRole.CONTROL, _BASE_TRIALS - len(trials))
        for pair, trials in zip(pairs, on_base, strict=True)
        if len(trials) < _BASE_TRIALS
    ]
    if wanted:
        # If the base cannot answer, the head's evidence stands.
        return not request_on_base(pairing.run, findings, wanted)
    if pairing.baseline_is_deterministic:
        # An agent that is really deterministic gives the baseline's replies again.
        cases = zip(pairs, on_base, strict=True)
        return any(
            trial.reply_id not in _list_baseline_digests(pair) for pair, trials in cases for trial in trials
        )
    log_ratio = compute_log_cache_ratio(
        (_list_baseline_digests(pair), _list_replies(trials))
        for pair, trials in zip(pairs, on_base, strict=True)
    )
    return not pairs or log_ratio >= _LOG_RATIO_TO_AGREE


def _list_baseline_digests(pair: CasePair) -> list[str]:
    if pair.baseline is None:
        return []
    return [trial.reply_id for trial in pair.baseline.completed_trials()]


def _list_replies(trials: Iterable[Trial]) -> Replies:
    return [(trial.reply_id, trial.passed and bool(trial.reply_id)) for trial in trials]
