"""The audit log in CI. Each baseline hands it on; every other job writes a branch of it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import PurePath

from agentgate.action.clearance import Merged
from agentgate.action.log import Log
from agentgate.audit import embedded
from agentgate.audit.chain import EntryBody, IntegrityError, LogTail, volume_name
from agentgate.audit.entries import build_run_entries
from agentgate.audit.excerpt import LogExcerpt
from agentgate.record import record
from agentgate.records.provenance import EmbeddedAuditLog
from agentgate.records.run import Run
from agentgate.records.verdict import Decision


def is_logged(run: Run, previous: Run | None) -> bool:
    """Once there is a log it goes on, so that it shows the last contract being removed."""
    return bool(run.policy.contracts or run.waivers or (previous and previous.audit))


@record
class Ledger:
    previous: Run | None
    """The stored baseline that this job found."""
    log: Log

    def branch(self, decision: Decision, pull_request: int | None, *, with_its_past: bool) -> LogExcerpt:
        """A volume of the job's own, which follows the baseline's last entry."""
        if not is_logged(decision.run, self.previous):
            return LogExcerpt()
        past = self._past(unpack=with_its_past)
        own = replace(past, volume=b"").extended(build_run_entries(decision, pull_request=pull_request))
        return LogExcerpt.from_tails(past, own)

    def extended(
        self, decision: Decision, merged: Iterable[Merged], accept: Sequence[str], *, lost: bool
    ) -> tuple[LogExcerpt, EmbeddedAuditLog]:
        """The log with the merged pull requests and this measurement. `lost`: a baseline once existed."""
        past = self._past(unpack=True)
        if gap := self._gap(lost):
            self.log.warning(
                f"The audit log starts anew, as {gap}. Earlier entries stay in earlier artifacts."
            )
            past = replace(past, gap=f"this log starts anew, as {gap}")
        bodies = [body for pull in merged for body in _entries_of_merged(pull)]
        tail = past.extended([*bodies, *build_run_entries(decision, accept=accept)])
        handed_on = embedded.embed_log(tail)
        if not handed_on.packed:
            self.log.warning(
                f"The audit log's volume {volume_name(tail.head.volume)} is full, and later baselines carry"
                " only its last hash. Archive it from this job's evidence before that expires."
            )
        return LogExcerpt.from_tails(tail), handed_on

    def _gap(self, lost: bool) -> str:
        if self.previous is None:
            return "the last baseline has expired or cannot be used" if lost else ""
        if self.previous.audit is None and self.previous.policy.contracts:
            return "the last baseline has contracts and carries no log"
        return ""

    def _past(self, *, unpack: bool) -> LogTail:
        found = self.previous.audit if self.previous else None
        if found is None:
            return LogTail()
        try:
            return embedded.extract_log(found) if unpack else LogTail(found.head)
        except IntegrityError as damage:
            self.log.warning(
                f"The baseline's audit log is damaged ({damage.summary})."
                " It is not mended, and goes on in a new volume that records the damage."
            )
            return LogTail(found.head, damage=damage.summary)


def left_behind(previous: Run | None, baseline: Run, audit: LogExcerpt) -> dict[str, bytes]:
    """What `baseline` does not carry on: a volume that is now full, or one that was found damaged."""
    old, new, files = previous.audit if previous else None, baseline.audit, {}
    if new and not new.packed:
        files = {PurePath(name).name: data for name, data in audit.files().items()}
    if old and new and old.packed and old.head.volume != new.head.volume:
        name = volume_name(old.head.volume)
        try:
            files[name] = embedded.extract_volume(old)
        except IntegrityError:
            files[f"{name}.gz.base64"] = old.packed.encode()
    return files


def _entries_of_merged(pull: Merged) -> list[EntryBody]:
    if pull.decision:
        return build_run_entries(pull.decision, pull_request=pull.number)
    return [{"type": "unrecorded", "pull_request": pull.number, "why": pull.problem}]
