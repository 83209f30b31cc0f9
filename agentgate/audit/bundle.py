"""Making a bundle: a run with all that it rests on, listed in one signed manifest."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from datetime import UTC, datetime

from pydantic_core import to_json

from agentgate import limits
from agentgate.audit import archive
from agentgate.audit.bundle_inputs import Input
from agentgate.audit.embedded import with_head_only
from agentgate.audit.entries import scope_of
from agentgate.audit.excerpt import LogExcerpt
from agentgate.audit.manifest import FORMAT, MANIFEST, SIGNATURE, VERSION
from agentgate.audit.minisign import SecretKey
from agentgate.canonical import Json, sha256
from agentgate.errors import UsageError
from agentgate.gate.analysis.metrics import compute_metrics
from agentgate.record import keyword_record
from agentgate.records.verdict import Decision, Verdict
from agentgate.store.runs import encode_run
from agentgate.version import __version__


@keyword_record
class Bundle:
    decision: Decision
    run: bytes
    """As it was stored."""
    inputs: Sequence[Input]
    audit: LogExcerpt
    page: bytes
    judged_at_export: bool = False
    """The verdict is not one that was recorded when the run was made."""

    def sign_and_pack(self, key: SecretKey, file_name: str) -> bytes:
        members = self._members()
        if sum(map(len, members.values())) > archive.UNPACKED_BYTES or len(members) + 2 > archive.MEMBERS:
            most = f"{archive.UNPACKED_BYTES // limits.MB:,} MB or {archive.MEMBERS:,} files"
            raise UsageError(f"the bundle would hold more than {most}, which `verify` refuses")
        now = datetime.now(UTC)
        manifest = _document(self._manifest(members, now))
        comment = f"timestamp:{now.timestamp():.0f}\tfile:{MANIFEST}\thashed"
        return archive.pack_archive(
            {MANIFEST: manifest, SIGNATURE: key.sign(manifest, comment), **members}, file_name
        )

    def warnings(self) -> Iterator[str]:
        for one in self.inputs:
            if one.copy == "masked":
                yield f"`{one.file.path}` holds a secret, which is masked in the bundle's copy"
            elif one.copy == "withheld":
                yield f"the workbook `{one.file.path}` holds a secret, so the bundle has only its hash"
        if scope_of(self.decision.run)["uncommitted"]:
            yield "the code had uncommitted changes when it ran, and the manifest says so"
        if self.judged_at_export:
            against = f"the baseline {self.decision.baseline.id}" if self.decision.baseline else "no baseline"
            yield f"the verdict was worked out now, against {against}, and the manifest says so"
        if self.decision.run.policy.contracts and not self.audit.holds(self.decision.run):
            yield "the audit log does not tell of this run; `--audit FOLDER` names one that does"

    def _members(self) -> dict[str, bytes]:
        run, baseline = self.decision.run, self.decision.baseline
        assert run.environment is not None
        environment = {"agentgate": run.agentgate, **asdict(run.environment), "models": run.models}
        return {
            "report.html": self.page,
            "run.json": self.run,
            **({"baseline.json": encode_run(with_head_only(baseline))} if baseline else {}),
            "environment.json": _document({"format": "agentgate-environment", "version": 1, **environment}),
            "metrics.json": _document(compute_metrics([run]).to_json()),
            **{one.member: one.data for one in self.inputs if one.data is not None},
            **self.audit.files(),
        }

    def _manifest(self, members: Mapping[str, bytes], now: datetime) -> Json:
        run, baseline = self.decision.run, self.decision.baseline
        return {
            "format": FORMAT,
            "version": VERSION,
            "exported": now.isoformat(timespec="seconds"),
            "exported_by": f"agentgate {__version__}",
            "run": run.id,
            "commit": run.source.commit,
            **scope_of(run),
            "baseline": baseline.id if baseline else None,
            "verdict": self.decision.verdict,
            "judged_at_export": self.judged_at_export,
            "audit_holds_run": self.audit.holds(run),
            "logged_verdict": self.audit.verdict_of(run) or None,
            "inputs": [
                {"path": one.file.path, "role": one.file.role, "sha256": one.file.sha256, "copy": one.copy}
                | ({} if one.data is None else {"file": one.member})
                for one in self.inputs
            ],
            "files": [
                {"path": name, "size": len(data), "sha256": sha256(data)} for name, data in members.items()
            ],
        }


def _document(data: Json) -> bytes:
    return to_json(data, indent=2, inf_nan_mode="null") + b"\n"


def find_contradiction(decision: Decision, log: LogExcerpt) -> str:
    """Why a verdict that was worked out now cannot be the one that the run had."""
    run, verdict = decision.run, decision.verdict
    if logged := log.verdict_of(run):
        words = f"the audit log has the verdict `{logged}` for this run, and here it is `{verdict}`"
        return "" if logged == verdict else words
    if verdict is Verdict.PASS and any(c.broken and c.broken.commit == run.source.commit for c in run.cases):
        return "this baseline records a drop at its own commit, and alone it would be signed as `pass`"
    return ""
