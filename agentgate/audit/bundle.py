"""Builds a bundle: an archive of one run with its baseline, inputs and audit log, and a signed manifest."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from datetime import UTC, datetime

from pydantic_core import to_json

from agentgate import limits
from agentgate.audit.archive import MAX_MEMBERS, MAX_UNPACKED_BYTES, pack_archive
from agentgate.audit.bundle_inputs import BundleInput
from agentgate.audit.embedded import with_head_only
from agentgate.audit.entries import describe_scope
from agentgate.audit.excerpt import LogExcerpt
from agentgate.audit.manifest import FORMAT, MANIFEST_FILE, SIGNATURE_FILE, VERSION
from agentgate.audit.minisign import SecretKey
from agentgate.canonical import Json
from agentgate.errors import UsageError
from agentgate.files.spooled import Content, SpooledFile, digest_content
from agentgate.gate.analysis.metrics import compute_metrics
from agentgate.record import keyword_record
from agentgate.records.run import Run
from agentgate.records.verdict import Decision, Verdict
from agentgate.store.runs import stream_readable_run
from agentgate.version import __version__


@keyword_record
class Bundle:
    """The contents of a bundle, before it is signed."""

    decision: Decision
    run: Content
    """The run file as it was stored."""
    inputs: Sequence[BundleInput]
    audit: LogExcerpt
    page: Content
    """The HTML report."""
    judged_at_export: bool = False
    """Whether the verdict was worked out during the export, instead of being recorded when the run ended."""

    def sign_and_pack(self, key: SecretKey, file_name: str) -> SpooledFile:
        """Return the signed archive, in the format that the extension of `file_name` asks for.

        Raises `UsageError` if it would be too large to verify.
        """
        members = self._build_members()
        member_count = len(members) + len((MANIFEST_FILE, SIGNATURE_FILE))
        if sum(map(len, members.values())) > MAX_UNPACKED_BYTES or member_count > MAX_MEMBERS:
            maximum = f"{MAX_UNPACKED_BYTES // limits.MB:,} MB or {MAX_MEMBERS:,} files"
            raise UsageError(f"the bundle would hold more than {maximum}, which `verify` refuses")
        now = datetime.now(UTC)
        manifest = _encode_json(self._build_manifest(members, now))
        signature = key.sign(manifest, f"timestamp:{now.timestamp():.0f}\tfile:{MANIFEST_FILE}\thashed")
        return pack_archive({MANIFEST_FILE: manifest, SIGNATURE_FILE: signature, **members}, file_name)

    def warnings(self) -> Iterator[str]:
        """Yield a warning for each way in which the bundle shows less than its reader may expect."""
        run = self.decision.run
        for item in self.inputs:
            if item.copy == "masked":
                yield f"`{item.file.path}` holds a secret, which is masked in the bundle's copy"
            elif item.copy == "withheld":
                yield f"the workbook `{item.file.path}` holds a secret, so the bundle has only its hash"
        if describe_scope(run)["uncommitted"]:
            yield "the code had uncommitted changes when it ran, and the manifest says so"
        if self.judged_at_export:
            against = f"the baseline {self.decision.baseline.id}" if self.decision.baseline else "no baseline"
            yield f"the verdict was worked out now, against {against}, and the manifest says so"
        if run.policy.contracts and not self.audit.contains_run(run):
            yield "the audit log does not tell of this run; `--audit FOLDER` names one that does"

    def _build_members(self) -> dict[str, Content]:
        run = self.decision.run
        assert run.environment is not None
        members = {"report.html": self.page, "run.json": self.run}
        if self.decision.baseline:
            members["baseline.json"] = encode_for_bundle(self.decision.baseline)
        members["environment.json"] = _encode_json(
            {
                "format": "agentgate-environment",
                "version": 1,
                "agentgate": run.agentgate,
                **asdict(run.environment),
                "models": run.models,
            }
        )
        members["metrics.json"] = _encode_json(compute_metrics([run]).to_json())
        members |= {item.member_name: item.data for item in self.inputs if item.data is not None}
        return members | self.audit.files()

    def _build_manifest(self, members: Mapping[str, Content], now: datetime) -> Json:
        run = self.decision.run
        baseline = self.decision.baseline
        return {
            "format": FORMAT,
            "version": VERSION,
            "exported": now.isoformat(timespec="seconds"),
            "exported_by": f"agentgate {__version__}",
            "run": run.id,
            "commit": run.source.commit,
            **describe_scope(run),
            "baseline": baseline.id if baseline else None,
            "verdict": self.decision.verdict,
            "judged_at_export": self.judged_at_export,
            "audit_holds_run": self.audit.contains_run(run),
            "logged_verdict": self.audit.find_verdict(run) or None,
            "inputs": [_describe_input(item) for item in self.inputs],
            "files": [
                {"path": name, "size": len(data), "sha256": digest_content(data)}
                for name, data in members.items()
            ],
        }


def encode_for_bundle(run: Run) -> SpooledFile:
    """Return a run's file with its replies in plain JSON, which an auditor can read without agentgate."""
    return SpooledFile(stream_readable_run(with_head_only(run)))


def find_contradiction(decision: Decision, log: LogExcerpt) -> str:
    """Explain why a verdict that was just worked out cannot be the one that the run had.

    Return an empty string if nothing contradicts it.
    """
    run = decision.run
    verdict = decision.verdict
    if logged := log.find_verdict(run):
        if logged == verdict:
            return ""
        return f"the audit log has the verdict `{logged}` for this run, and here it is `{verdict}`"
    records_own_drop = any(case.broken and case.broken.commit == run.source.commit for case in run.cases)
    if verdict is Verdict.PASS and records_own_drop:
        return "this baseline records a drop at its own commit, and alone it would be signed as `pass`"
    return ""


def _describe_input(item: BundleInput) -> Json:
    listing = {"path": item.file.path, "role": item.file.role, "sha256": item.file.sha256, "copy": item.copy}
    if item.data is not None:
        listing["file"] = item.member_name
    return listing


def _encode_json(data: Json) -> bytes:
    return to_json(data, indent=2, inf_nan_mode="null") + b"\n"
