"""Notes the passes whose conversation with a simulated user ended in a way that a person should know of.

Checks decide a trial, however it ends. But one that only forbids things passes more easily if it is short.
"""

from agentgate.gate.findings import Findings
from agentgate.gate.pairing import CasePair, RunPairing, list_case_ids
from agentgate.phrase import say
from agentgate.records.trial import UserEnding
from agentgate.records.verdict import Cause


def note_unusual_endings(pairing: RunPairing, findings: Findings) -> None:
    """Name the cases that passed in far fewer turns than before, and those that ran out of turns."""
    simulated = [pair for pair in pairing.pairs if any(it.dialogue and it.passed for it in pair.samples)]
    if short := list(filter(_ends_early, simulated)):
        text = say("The simulated user stopped after at most half as many turns as ever in the baseline: ")
        findings.add_note(Cause.SIMULATED_USER, text + list_case_ids(short))
    if cut_off := list(filter(_runs_out_of_turns, simulated)):
        text = say("The simulated user had not finished at {}: ", "max_turns")
        findings.add_note(Cause.SIMULATED_USER, text + list_case_ids(cut_off))


def _ends_early(pair: CasePair) -> bool:
    before = [it.usage.calls for it in pair.baseline.completed_trials() if it.passed] if pair.baseline else []
    return 2 * min(it.usage.calls for it in pair.samples if it.passed) <= min(before, default=0)


def _runs_out_of_turns(pair: CasePair) -> bool:
    return any(
        it.passed and it.dialogue and it.dialogue.ending is UserEnding.OUT_OF_TURNS for it in pair.samples
    )
