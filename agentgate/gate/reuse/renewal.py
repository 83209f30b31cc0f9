"""Keeps a baseline's tapes up to date: a merge drops the stale ones, and adds those of its live trials."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta

from agentgate.gate.findings import Findings
from agentgate.gate.pairing import CasePair
from agentgate.gate.reuse.review import ReplayReview
from agentgate.gate.reuse.tapes import choose_tapes, get_tape, lacks_passing_tape, select_fresh
from agentgate.records.run import CaseRecord
from agentgate.records.trial import Trial

# The most live trials that a merge makes of a case to visit its lost paths again, and to tape a pass.
_MAX_TRIALS_FOR_PATHS = 2
_MAX_TRIALS_FOR_A_PASS = 4
# A case has no tapes while one of its newest trials, up to this many, took a path that cannot be taped.
_RECENT_TRIALS = 10


def request_trials_for_tapes(review: ReplayReview, findings: Findings) -> None:
    """Ask for another live trial of each case whose new tapes visit less than its old ones did."""
    limit_for_paths = min(_MAX_TRIALS_FOR_PATHS, review.pairing.run.policy.reuse.trials)
    with_contracts = {suite for contract in review.pairing.run.policy.contracts for suite in contract.suites}
    for pair in review.pairing.pairs:
        if pair.baseline is None or not any(trial.tape for trial in pair.samples):
            continue
        divergence = review.divergences.get(pair.index)
        if divergence and any(part.name in review.unstable_parts for part in divergence.changed):
            # Its new tapes will not play either.
            continue
        taped = _list_candidates(review, pair)
        if not taped:
            continue
        needs_pass = lacks_passing_tape(pair.baseline, taped) and len(pair.samples) < _MAX_TRIALS_FOR_A_PASS
        needs_path = len(pair.samples) < limit_for_paths and _has_lost_a_path(
            pair.baseline.tapes, taped, has_contracts=pair.current.suite in with_contracts
        )
        if needs_pass or needs_path:
            findings.request_trials(pair, 1)


def store_tapes(review: ReplayReview, pair: CasePair, case: CaseRecord) -> None:
    """Give a case of the next baseline its chosen tapes, and drop the others and this run's replays."""
    policy = review.pairing.run.policy.reuse
    case.replays = ()
    if _has_other_hosts(review) and any(trial.has_untaped_path for trial in case.trials):
        new = {id(trial) for trial in pair.current.trials}
        case.trials = [it if id(it) in new else replace(it, has_untaped_path=False) for it in case.trials]
    if any(trial.tape or trial.similarities for trial in case.trials):
        case.trials = [replace(trial, tape=None, similarities=None) for trial in case.trials]
    if policy.enabled and (candidates := _list_candidates(review, pair)):
        case.tapes = tuple(map(_summarize, choose_tapes(candidates, policy)))
        case.no_tape = None
    elif pair.previous:
        case.no_tape = case.no_tape or pair.previous.no_tape


def _list_candidates(review: ReplayReview, pair: CasePair) -> list[Trial]:
    """Return the tapes that are known to describe this commit, oldest first."""
    history = pair.baseline.completed_trials() if pair.baseline and not _has_other_hosts(review) else []
    if any(trial.has_untaped_path for trial in (*history[-_RECENT_TRIALS:], *pair.samples)):
        # Replays would never visit that path, while live trials sometimes do.
        return []
    run = review.pairing.run
    previous = review.pairing.baseline
    old = review.confirmed_tapes.get(pair.index, [])
    is_same_code = previous is not None and run.fingerprint != "" and previous.fingerprint == run.fingerprint
    if is_same_code and pair.baseline and not pair.added_checks and not pair.current.replays:
        # A scheduled run plays nothing, and has nothing to doubt.
        old = select_fresh(pair.baseline.tapes, run, timedelta(days=run.policy.reuse.days))
    return [*reversed(old), *(trial for trial in pair.samples if trial.tape)]


def _has_other_hosts(review: ReplayReview) -> bool:
    """With other hosts listed, the paths that could not be taped before may be now."""
    previous = review.pairing.baseline
    return previous is not None and previous.policy.reuse.hosts != review.pairing.run.policy.reuse.hosts


def _has_lost_a_path(before: Sequence[Trial], now: Sequence[Trial], *, has_contracts: bool) -> bool:
    """Without contracts, only the paths of passes can show a regression.

    A changed prompt has a new digest, so the sets of prompts are only counted.
    """
    old, new = ([get_tape(it) for it in taped if it.passed or has_contracts] for taped in (before, now))
    old_tools, new_tools = ({name for tape in tapes for name in tape.tools} for tapes in (old, new))
    return not old_tools <= new_tools or len({it.setup for it in new}) < len({it.setup for it in old})


def _summarize(trial: Trial) -> Trial:
    """Keep only what a replay is compared with."""
    violated = tuple(result for result in trial.contracts if result.violated)
    return replace(
        trial,
        reply=None,
        earlier=(),
        dialogue=None,
        end_state=None,
        marks=(),
        failures=(),
        contracts=violated,
        error="",
        stderr="",
    )
