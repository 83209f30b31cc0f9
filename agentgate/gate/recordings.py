"""What a run says about its recordings and its models, beside its baseline."""

from collections.abc import Iterator

from agentgate.gate.pairing import Pairing
from agentgate.phrase import Phrase, list_names, pluralize, say
from agentgate.records.run import Run
from agentgate.records.verdict import Cause, Reason, Verdict


def changed_recordings(pairing: Pairing) -> Iterator[Phrase]:
    """A recording decides what its case sees, so a new one could make any code pass."""
    if pairing.baseline is None or not pairing.comparable:
        return
    changed = [
        pair.now.id
        for pair in pairing.pairs
        if pair.old and pair.old.recording and pair.now.recording not in ("", pair.old.recording)
    ]
    if changed:
        yield say(f"{pluralize(len(changed), 'case')} with a changed recording or mask: ") + list_names(
            changed, most=10
        )
    if not set(pairing.baseline.shared_recordings) <= set(pairing.run.shared_recordings):
        yield say("A recording in {} is changed or removed", "shared.json")


def changed_models(pairing: Pairing) -> Iterator[Reason]:
    """A provider may move a name to another version between two runs."""
    now, before = _models(pairing.run), _models(pairing.baseline) if pairing.baseline else set()
    if before and now - before:
        headline = say("The agent's calls were answered by ") + list_names(sorted(now))
        yield Reason(
            Verdict.PASS, Cause.CONFIG, headline + say(", the baseline's by ") + list_names(sorted(before))
        )


def _models(run: Run) -> set[str]:
    return {model for case in run.cases for trial in case.head_trials() for model in trial.usage.models}
