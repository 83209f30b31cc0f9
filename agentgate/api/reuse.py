"""The step before any live trial: playing the baseline's tapes, and then those of an earlier push."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Protocol

from agentgate.gate.pairing import RunPairing
from agentgate.gate.reuse.deadlines import (
    PLAYS_TO_CONFIRM,
    choose_paced_plays,
    may_have_new_deadline,
    never_ends_the_same,
)
from agentgate.gate.reuse.outcomes import list_contracts_decided_by_one
from agentgate.gate.reuse.review import MAX_SECOND_PLAYS, ReplayReview
from agentgate.gate.reuse.tapes import find_tape_lifetime, list_new_violations, select_fresh
from agentgate.records.replay import Replay, ReplayRequest, ReplayRole
from agentgate.records.run import CaseRecord, Run
from agentgate.records.trial import BASE_ROLES, COMPLETED_OUTCOMES, Trial, TrialRole

EarlierPushLoader = Callable[[], Run | None]
"""Returns the run of the same pull request's previous push. It is called only if that could be of use."""

_ROLES_ON_THE_HEAD = (TrialRole.SAMPLE, TrialRole.RETRY, TrialRole.BESIDE)


class ReplaySession(Protocol):
    """What this step needs of the runner."""

    async def play_tapes(
        self, wanted: Sequence[ReplayRequest], run: Run
    ) -> list[tuple[ReplayRequest, Replay]]:
        """Return a replay for every request, or none at all if an agent could not be started."""


def has_tapes(baseline: Run | None) -> bool:
    return baseline is not None and any(case.tapes for case in baseline.cases)


def list_taped_keys(baseline: Run | None) -> frozenset[str]:
    """Return the variables that held the providers' keys, which a replay does not need."""
    tapes = (trial.tape for case in baseline.cases for trial in case.tapes) if baseline else ()
    return frozenset(name for tape in tapes if tape for name in tape.key_variables)


async def play_tapes(
    session: ReplaySession,
    run: Run,
    baseline: Run,
    *,
    is_merge: bool,
    share: Collection[int] | None = None,
    earlier_push: EarlierPushLoader | None = None,
) -> set[int]:
    """Fill the run with replays, and return the cases that need no live trial so far.

    A shard gives its `share` of the cases. What its replays only suspect is left to the merge of the shards.
    """
    review = await _play_baseline_tapes(session, run, baseline, is_merge=is_merge, share=share)
    undecided = review.regressed if share is None else review.suspects
    settled = {*review.unchanged, *(suspect.pair.index for suspect in undecided)}
    if earlier_push and not is_merge:
        indices = range(len(run.cases)) if share is None else share
        due = [index for index in indices if index not in settled and not run.cases[index].completed_trials()]
        lifetime = find_tape_lifetime(run, baseline)
        if due and lifetime and not run.stop and (earlier := earlier_push()):
            await _keep_earlier_trials(session, run, earlier, due, lifetime)
    return settled


async def _play_baseline_tapes(
    session: ReplaySession, run: Run, baseline: Run, *, is_merge: bool, share: Collection[int] | None
) -> ReplayReview:
    """Add replays to the run until the gate wants no more, and return what they show."""
    while True:
        review = ReplayReview(RunPairing(run, baseline), is_merge=is_merge, share=share)
        if not review.wanted or run.stop:
            return review
        for request, replay in await session.play_tapes(review.wanted, run):
            case = run.cases[request.case]
            if replay.trial and replay.role in (ReplayRole.HEAD, ReplayRole.BESIDE) and not is_merge:
                _keep_new_violations(run, case, request.taped, replay.trial)
            case.replays = (*case.replays, _compact(replay, request.taped))


async def _keep_earlier_trials(
    session: ReplaySession, run: Run, earlier: Run, due: Sequence[int], lifetime: timedelta
) -> None:
    """Give each case that would now run live the trials of the previous push, if they all play the same.

    It is all of a case's trials or none. Keeping only some would keep those that avoid what was changed, and
    would give a failure a second chance.
    """
    if earlier.kind != run.kind or earlier.policy.reuse != run.policy.reuse:
        return
    earlier_cases = {(case.key, case.input_id, case.checks): case for case in earlier.cases}
    keeps_base = _has_same_proved_base(run, earlier)
    offered: dict[int, list[Trial]] = {}
    for index in due:
        case = run.cases[index]
        earlier_case = earlier_cases.get((case.key, case.input_id, case.checks))
        trials = _select_evidence(earlier_case, keeps_base=keeps_base) if earlier_case else []
        on_head = [trial for trial in trials if trial.role in _ROLES_ON_THE_HEAD]
        if on_head and len(select_fresh(on_head, run, lifetime)) == len(on_head):
            offered[index] = trials

    replayed = await _play_offered_trials(session, run, offered)
    if not replayed:
        return
    if may_have_new_deadline(run, earlier) and await _misses_deadline(session, run, offered, replayed):
        return
    for index, trials in offered.items():
        run.cases[index].trials += [_adopt(trial, replayed.get(id(trial))) for trial in trials]
    if run.base and keeps_base and offered:
        run.base = replace(run.base, is_proved=True)


async def _play_offered_trials(
    session: ReplaySession, run: Run, offered: dict[int, list[Trial]]
) -> dict[int, Trial]:
    """Take the cases that play differently out of `offered`, and return each replay by its trial's `id`.

    The result is empty if no trial may be kept.
    """
    replayed: dict[int, Trial] = {}
    differing: list[ReplayRequest] = []
    # As with the baseline's tapes, each case's first one is played alone, since it spares the others.
    for batch in (slice(1), slice(1, None)):
        requests = [
            ReplayRequest(index, trial)
            for index, trials in offered.items()
            for trial in [it for it in trials if it.role in _ROLES_ON_THE_HEAD][batch]
        ]
        results = await session.play_tapes(requests, run) if requests else []
        if len(results) < len(requests):
            return {}
        for request, replay in results:
            if replay.trial and replay.trial.has_same_result(request.taped):
                replayed[id(request.taped)] = replay.trial
            elif offered.pop(request.case, None):
                differing.append(request)
    return replayed if offered and not await _differs_by_chance(session, run, differing) else {}


async def _differs_by_chance(session: ReplaySession, run: Run, differing: Sequence[ReplayRequest]) -> bool:
    """Return whether a tape that played differently plays the same at the next attempt.

    The change may then fail at random. Keeping the trials that it spared, and repeating only the others,
    would hide most of its failures.
    """
    results = await session.play_tapes(differing[:MAX_SECOND_PLAYS], run) if differing else []
    return any(replay.trial and replay.trial.has_same_result(request.taped) for request, replay in results)


async def _misses_deadline(
    session: ReplaySession, run: Run, offered: Mapping[int, Sequence[Trial]], replayed: Mapping[int, Trial]
) -> bool:
    """Return whether one of the slowest offered trials ends otherwise at its recorded speed."""
    tapes = ((index, trial) for index, trials in offered.items() for trial in trials if id(trial) in replayed)
    plays = choose_paced_plays(run, tapes)
    for _ in range(PLAYS_TO_CONFIRM):
        results = await session.play_tapes(plays, run) if plays else []
        if len(results) < len(plays):
            return True
        plays = [
            play
            for play, replay in results
            if never_ends_the_same(play.taped, replayed[id(play.taped)], [replay])
        ]
    return bool(plays)


def _keep_new_violations(run: Run, case: CaseRecord, taped: Trial, replayed: Trial) -> None:
    """Put a replay among the case's trials, where the rule for contracts sees it, if it broke one anew."""
    decided_by_one = list_contracts_decided_by_one(run.policy)
    reported = {result.contract for trial in case.trials for result in trial.contracts if result.violated}
    violations = tuple(
        result
        for result in list_new_violations(taped, replayed)
        if result.contract in decided_by_one - reported
    )
    if violations:
        case.trials.append(
            replace(replayed, role=TrialRole.REPLAY, contracts=violations, grading=None, is_reused=True)
        )


def _compact(replay: Replay, taped: Trial) -> Replay:
    """A replay that passed as its tape did is never shown, so its text is not kept."""
    if replay.trial is None or not (replay.trial.passed and taped.passed):
        return replay
    return replace(
        replay,
        trial=replace(
            replay.trial, reply=None, earlier=(), dialogue=None, end_state=None, marks=(), opinions=()
        ),
    )


def _has_same_proved_base(run: Run, earlier: Run) -> bool:
    return bool(run.base and earlier.base and earlier.base.is_proved and run.base.label == earlier.base.label)


def _select_evidence(case: CaseRecord, *, keeps_base: bool) -> list[Trial]:
    """Return the trials that still count. Those that compare with the base need the same base."""
    roles: Sequence[TrialRole] = (TrialRole.SAMPLE, TrialRole.RETRY)
    if keeps_base:
        roles = (*_ROLES_ON_THE_HEAD, *BASE_ROLES)
    return [trial for trial in case.trials if trial.role in roles and trial.outcome in COMPLETED_OUTCOMES]


def _adopt(trial: Trial, replayed: Trial | None) -> Trial:
    """The replay takes the trial's place, so that its score and usage are those of this commit."""
    if replayed is None:
        return replace(trial, grading=None, simulation=None, is_reused=True)
    return replace(replayed, role=trial.role, tape=trial.tape, is_reused=True)
