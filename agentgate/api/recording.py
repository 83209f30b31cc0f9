"""`record`: running each case once, and writing its model and tool calls to a recording."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from agentgate.api.evaluation import explain_missing_reply, run_without_checks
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
    """What `record_cases` did to each file."""

    run: Run
    written: list[Path] = field(default_factory=list)
    unchanged: list[Path] = field(default_factory=list)
    empty: list[str] = field(default_factory=list)
    """Cases in which the agent called nothing."""
    skipped: dict[str, str] = field(default_factory=dict)
    """Cases that were not recorded, each with the reason."""
    redacted_late: list[Path] = field(default_factory=list)
    """Recordings with a credential that was only recognised as one after they were made."""
    orphans: list[Path] = field(default_factory=list)
    """Recordings of cases that no longer exist."""


async def record_cases(request: RunRequest, *, fresh: bool) -> RecordingResult:
    """Record the selected cases. Unless `fresh`, unchanged calls are answered from the old recordings."""
    project = request.project
    sink = RecordingSink(fresh)
    store = RecordingStore(project)
    cases = select_cases(project.cases, request.selection)
    run = await run_without_checks(replace(request, recording_sink=sink), cases)
    result = RecordingResult(run)
    writer = _RecordingWriter(store, Redactor(sink.credentials), result)

    all_paths = {store.path(case.key) for case in project.cases}
    other_paths = all_paths - {store.path(case.key) for case in cases}
    # An empty recording is believed only of an agent whose calls are known to reach us.
    is_observed = any(sink.cases.values()) or any(path.is_file() for path in other_paths)
    for case in run.cases:
        steps = sink.cases.get(case.key)
        if steps is None:
            result.skipped[case.id] = explain_missing_reply(case, run)
        elif not steps and not is_observed:
            result.skipped[case.id] = NEVER_REACHED
        else:
            if not steps:
                result.empty.append(case.id)
            writer.write(case.key, steps)

    if sink.shared:
        # Cases that were not recorded now may need shared calls that these did not make.
        keep_old = bool(request.selection or result.skipped)
        writer.write_shared(list(sink.shared.values()), project.config.replay.masks, keep_old=keep_old)
    if sink.credentials:
        writer.redact_untouched([None, *(case.key for case in project.cases)])
    result.orphans = sorted(set(store.files()) - all_paths)
    return result


@dataclass(slots=True)
class _RecordingWriter:
    """Writes recordings without the credentials that the agent sent. A case of None is the shared file."""

    store: RecordingStore
    redactor: Redactor
    result: RecordingResult

    def write(self, case: CaseKey | None, steps: Sequence[RecordedStep]) -> None:
        path = self.store.path(case)
        old = self._read(case)
        redacted = [redact_step(step, self.redactor) for step in steps]
        if redacted != list(steps):
            self.result.redacted_late.append(path)
        if old is not None and self.store.digest(old) == self.store.digest(redacted):
            self.result.unchanged.append(path)
            return
        try:
            self.store.write(case, redacted)
            self.result.written.append(path)
        except UsageError as error:
            self.result.skipped[case[1] if case else path.name] = error.message

    def write_shared(self, steps: Sequence[RecordedStep], masks: Sequence[str], *, keep_old: bool) -> None:
        if keep_old:
            steps = [*(self._read(None) or ()), *steps]
        matcher = RequestMatcher(masks)
        redacted = [redact_step(step, self.redactor) for step in steps]
        by_request = {matcher.key(step.kind, step.name, step.request): step for step in redacted}
        self.write(None, [by_request[key] for key in sorted(by_request)])

    def redact_untouched(self, cases: Sequence[CaseKey | None]) -> None:
        """An earlier `record` of other cases may never have seen the credential being sent."""
        handled = {*self.result.written, *self.result.unchanged}
        for case in cases:
            if self.store.path(case) in handled:
                continue
            old = self._read(case)
            if old and any(redact_step(step, self.redactor) != step for step in old):
                self.write(case, old)

    def _read(self, case: CaseKey | None) -> Sequence[RecordedStep] | None:
        try:
            return self.store.read(case)
        except UsageError:
            return None  # A damaged recording gets this far only with `fresh`, which replaces it.
