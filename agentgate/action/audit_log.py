"""The audit log in CI, where no folder outlives a job.

Each stored baseline embeds the log and passes it to the next. Any other job writes a volume of its own,
which branches off the baseline's last entry.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import PurePath

from agentgate.action.approvals import PullRequestRun
from agentgate.action.job_log import JobLog
from agentgate.audit.chain import EntryBody, IntegrityError, LogTail, volume_name
from agentgate.audit.embedded import embed_log, extract_log, extract_volume
from agentgate.audit.entries import build_run_entries
from agentgate.audit.excerpt import LogExcerpt
from agentgate.record import record
from agentgate.records.provenance import EmbeddedAuditLog
from agentgate.records.run import Run
from agentgate.records.verdict import Decision


def needs_audit_log(run: Run, previous: Run | None) -> bool:
    """A log starts with the first contract or approval. It never stops, so it shows a contract's removal."""
    return bool(run.policy.contracts or run.waivers or (previous and previous.audit))


@record
class BaselineAuditLog:
    """Appends to the audit log that a stored baseline embeds."""

    previous: Run | None
    """The stored baseline that this job found."""
    log: JobLog

    def branch_off(self, decision: Decision, pull_request: int | None, *, include_past: bool) -> LogExcerpt:
        """Return a new volume with a change's entries, and with `include_past` the baseline's volume too."""
        if not needs_audit_log(decision.run, self.previous):
            return LogExcerpt()
        past = self._read_tail(extract=include_past)
        entries = build_run_entries(decision, pull_request=pull_request)
        return LogExcerpt.from_tails(past, replace(past, volume=b"").extended(entries))

    def extend(
        self,
        decision: Decision,
        merged: Iterable[PullRequestRun],
        accept: Sequence[str],
        *,
        baseline_ever_stored: bool,
    ) -> tuple[LogExcerpt, EmbeddedAuditLog]:
        """Append the runs of merged pull requests, and then a baseline's measurement.

        Return the log as files for this job's evidence, and in the form that the new baseline embeds.
        """
        past = self._read_tail(extract=True)
        if gap := self._explain_gap(baseline_ever_stored):
            self.log.warning(
                f"The audit log starts anew, as {gap}. Earlier entries stay in earlier artifacts."
            )
            past = replace(past, gap=f"this log starts anew, as {gap}")
        entries = [entry for item in merged for entry in _build_pull_request_entries(item)]
        tail = past.extended([*entries, *build_run_entries(decision, accept=accept)])
        embedded = embed_log(tail)
        if not embedded.packed:
            self.log.warning(
                f"The audit log's volume {volume_name(tail.head.volume)} is full, and later baselines carry"
                " only its last hash. Archive it from this job's evidence before that expires."
            )
        return LogExcerpt.from_tails(tail), embedded

    def _explain_gap(self, baseline_ever_stored: bool) -> str:
        """Return why there may be earlier entries that cannot be linked to, or an empty string."""
        if self.previous is None and baseline_ever_stored:
            return "the last baseline has expired or cannot be used"
        if self.previous and self.previous.audit is None and self.previous.policy.contracts:
            return "the last baseline has contracts and carries no log"
        return ""

    def _read_tail(self, *, extract: bool) -> LogTail:
        """Return the end of the baseline's log. Without `extract`, its volume is not decompressed."""
        if self.previous is None or self.previous.audit is None:
            return LogTail()
        embedded = self.previous.audit
        if not extract:
            return LogTail(embedded.head)
        try:
            return extract_log(embedded)
        except IntegrityError as error:
            self.log.warning(
                f"The baseline's audit log is damaged ({error.summary})."
                " It is not mended, and goes on in a new volume that records the damage."
            )
            return LogTail(embedded.head, damage=error.summary)


def collect_dropped_volumes(previous: Run | None, baseline: Run, audit: LogExcerpt) -> dict[str, bytes]:
    """Return, by file name, the volumes that the new baseline does not embed: a full or a damaged one."""
    old = previous.audit if previous else None
    new = baseline.audit
    files = {}
    if new and not new.packed:
        files = {PurePath(path).name: data for path, data in audit.files().items()}
    if old and new and old.packed and old.head.volume != new.head.volume:
        name = volume_name(old.head.volume)
        try:
            files[name] = extract_volume(old)
        except IntegrityError:
            files[f"{name}.gz.base64"] = old.packed.encode()
    return files


def _build_pull_request_entries(item: PullRequestRun) -> list[EntryBody]:
    if item.decision:
        return build_run_entries(item.decision, pull_request=item.number)
    return [{"type": "unrecorded", "pull_request": item.number, "why": item.problem}]
