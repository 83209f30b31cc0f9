"""The rule for a baseline that was graded without its tools' results, as earlier versions of agentgate did.

Such a baseline passed a trial whose tool raised, and its judges saw no result. If the agent does the same
now and fails, the change may have broken the tool, or it may have been broken all along. Only the base
commit or a new baseline can tell, so the run is neither red nor green.
"""

from collections.abc import Sequence

from agentgate.canonical import Json
from agentgate.gate.findings import Findings
from agentgate.gate.pairing import CasePair, list_case_ids, list_indices
from agentgate.phrase import pluralize, say
from agentgate.records.blob import BlobUnavailable
from agentgate.records.trial import Trial, TrialRole
from agentgate.records.verdict import CaseStatus, Cause, Reason, Verdict


def set_aside_unseen_results(regressed: Sequence[CasePair], findings: Findings) -> list[CasePair]:
    """Report the regressed cases that may only be graded more strictly now, and return the others."""
    unclear = [pair for pair in regressed if may_have_always_failed(pair)]
    if unclear:
        findings.set_status(unclear, CaseStatus.BLOCKING)
        subject = pluralize(len(unclear), "case fails", "cases fail")
        findings.reasons.append(
            Reason(
                Verdict.INCOMPLETE,
                Cause.BASELINE,
                say(f"{subject} on tool results, which the baseline does not have"),
                (list_case_ids(unclear),),
                cases=list_indices(unclear),
                advice=say("Run {} on the default branch, or add {}.", "agentgate baseline", "--base"),
            )
        )
    set_aside = list_indices(unclear)
    return [pair for pair in regressed if pair.index not in set_aside]


def may_have_always_failed(pair: CasePair) -> bool:
    """Return whether the case does what it did in a baseline that could not see its tools' results."""
    if pair.baseline is None or pair.tally_role(TrialRole.BASE).passes:
        return False
    passed = [trial for trial in pair.baseline.trials if trial.passed]
    with_replies = [trial for trial in passed if trial.reply]
    if not with_replies or not _lacks_results(with_replies[-1]):
        return False
    reply_ids = {trial.reply_id for trial in passed}
    failed = [trial for trial in pair.samples if not trial.passed]
    if len(reply_ids) == 1:
        return all(trial.reply_id in reply_ids for trial in failed)
    # Where the wording varies, a failure about tools is compared by its calls alone.
    changed = [trial for trial in failed if trial.reply_id not in reply_ids]
    if not all(map(_fails_only_on_tools, changed)):
        return False
    try:
        calls = [_list_calls(trial) for trial in with_replies]
        return all(_list_calls(trial) in calls for trial in changed)
    except BlobUnavailable:
        return True


def _lacks_results(trial: Trial) -> bool:
    """Return whether a trial is from such a version, which gave no batch to the calls that it saw."""
    return any(reply.has_unbatched_call for reply in trial.kept_replies)


def _fails_only_on_tools(trial: Trial) -> bool:
    return bool(trial.failures) and all(failure.scope for failure in trial.failures)


def _list_calls(trial: Trial) -> list[Json]:
    return [[call.name, call.args] for reply in trial.replies for call in reply.known_calls]
