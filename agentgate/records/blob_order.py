"""The order in which a run's blobs are kept where there is no room for all: in an artifact, or on a page."""

from collections.abc import Collection, Iterable

from agentgate.records.blob import Blob
from agentgate.records.case import CaseKey
from agentgate.records.run import CaseRecord, Run
from agentgate.records.trial import Trial


def list_all_trials(case: CaseRecord) -> list[Trial]:
    """Return every trial of a case that may have replies, including those that played a tape."""
    return [*(replay.trial for replay in case.replays if replay.trial), *case.trials]


def find_failing_cases(run: Run) -> set[CaseKey]:
    """Return the cases that a reader is likeliest to open: some trial failed, or broke a contract."""
    return {case.key for case in run.cases if not all(trial.is_clean_pass for trial in list_all_trials(case))}


def rank_replies(run: Run, failing: Collection[CaseKey]) -> tuple[list[Blob], list[Blob]]:
    """Return the blobs of the replies that reports quote, and those of all others, most wanted first.

    Reports quote a failing case's first trial of each kind, and its newest pass. Among the others, every
    case has one reply before any has two.
    """
    quoted: list[Blob] = []
    others: list[tuple[int, Blob]] = []
    for case in run.cases:
        trials = [trial for trial in list_all_trials(case) if trial.kept_replies]
        if case.key in failing:
            quoted += (blob for trial in _select_quoted(trials) for blob in trial.shown_blobs)
        others += ((age, blob) for age, trial in enumerate(reversed(trials)) for blob in trial.shown_blobs)
    others.sort(key=lambda aged: aged[0])
    return quoted, [blob for _, blob in others]


def _select_quoted(trials: list[Trial]) -> Iterable[Trial]:
    first_of_kind = {(trial.outcome, trial.role, trial.is_clean_pass): trial for trial in reversed(trials)}
    newest_pass = [trial for trial in trials if trial.passed][-1:]
    return [*first_of_kind.values(), *newest_pass]
