"""Recording cases."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from agentgate.api import evaluation
from agentgate.capture.cassette import RequestMatcher
from agentgate.capture.recording import RecordedStep, RecordingStore
from agentgate.capture.redaction import redact_step
from agentgate.capture.replay_coverage import NEVER_REACHED
from agentgate.capture.session import RecordingSink
from agentgate.datasets.selection import select_cases
from agentgate.errors import UsageError
from agentgate.records.case import CaseKey
from agentgate.records.run import Run
from agentgate.redact import Redactor
from agentgate.runner.request import RunRequest


@dataclass(slots=True)
class RecordingResult:
    run: Run
    written: list[Path] = field(default_factory=list)
    unchanged: list[Path] = field(default_factory=list)
    empty: list[str] = field(default_factory=list)
    """Cases in which the agent called nothing."""
    skipped: dict[str, str] = field(default_factory=dict)
    """Cases that were not recorded, each with the reason."""
    redacted_late: list[Path] = field(default_factory=list)
    """Recordings with a credential that was not known as one until later."""
    orphans: list[Path] = field(default_factory=list)
    """Recordings of cases that no longer exist."""


async def record_cases(request: RunRequest, *, fresh: bool) -> RecordingResult:
    project, recorder = request.project, RecordingSink(fresh)
    shelf, cases = RecordingStore(project), select_cases(project.cases, request.selection)
    done = RecordingResult(await evaluation.run_without_checks(replace(request, recorder=recorder), cases))
    others = {shelf.path(case.key) for case in project.cases} - {shelf.path(case.key) for case in cases}
    # An empty recording is believed only of an agent that is known to use the proxy.
    reached = any(recorder.cases.values()) or any(path.is_file() for path in others)
    sent = Redactor(recorder.sent)
    for case in done.run.cases:
        steps = recorder.cases.get(case.key)
        if steps is None:
            done.skipped[case.id] = evaluation.explain_missing_reply(case, done.run)
        elif not steps and not reached:
            done.skipped[case.id] = NEVER_REACHED
        else:
            done.empty += [case.id] * (not steps)
            _store(shelf, case.key, steps, sent, done)
    if recorder.shared:
        matcher = RequestMatcher(project.config.replay.masks)
        # Other cases may need what these did not.
        old = (_old(shelf, None) or ()) if request.selection or done.skipped else ()
        both = (redact_step(step, sent) for step in (*old, *recorder.shared.values()))
        by_key = {matcher.key(step.kind, step.name, step.request): step for step in both}
        _store(shelf, None, [by_key[key] for key in sorted(by_key)], sent, done)
    if recorder.sent:
        _mask_the_others(shelf, [None, *(case.key for case in project.cases)], sent, done)
    done.orphans = sorted(set(shelf.files()) - {shelf.path(case.key) for case in project.cases})
    return done


def _old(shelf: RecordingStore, case: CaseKey | None) -> Sequence[RecordedStep] | None:
    try:
        return shelf.read(case)
    except UsageError:
        return None  # Only with `fresh`, which replaces it.


def _mask_the_others(
    shelf: RecordingStore, cases: Sequence[CaseKey | None], sent: Redactor, done: RecordingResult
) -> None:
    """An earlier `record` of other cases may never have seen the credential being sent."""
    fresh = {*done.written, *done.unchanged}
    for case in cases:
        old = None if shelf.path(case) in fresh else _old(shelf, case)
        if old and any(redact_step(step, sent) != step for step in old):
            _store(shelf, case, old, sent, done)


def _store(
    shelf: RecordingStore,
    case: CaseKey | None,
    taken: Sequence[RecordedStep],
    sent: Redactor,
    done: RecordingResult,
) -> None:
    old, steps = _old(shelf, case), [redact_step(step, sent) for step in taken]
    done.redacted_late += [shelf.path(case)] * (steps != list(taken))
    if old is not None and shelf.digest(old) == shelf.digest(steps):
        done.unchanged.append(shelf.path(case))
        return
    try:
        shelf.write(case, steps)
        done.written.append(shelf.path(case))
    except UsageError as error:
        done.skipped[case[1] if case else shelf.path(None).name] = error.message
