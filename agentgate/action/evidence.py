"""Builds and uploads a job's evidence files: the HTML report, the audit log and the signed bundle.

The verdict does not depend on any of them, so every failure here is only a warning.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from agentgate import limits
from agentgate.action.artifacts import EVIDENCE_ARTIFACT, ArtifactStore, was_cancelled
from agentgate.action.audit_log import BaselineAuditLog
from agentgate.action.job import JobContext
from agentgate.action.workspace import save_folder
from agentgate.audit.excerpt import LogExcerpt
from agentgate.config.project import Project
from agentgate.files.spooled import Content
from agentgate.record import record
from agentgate.records.run import Run
from agentgate.records.verdict import Decision
from agentgate.report.page.render import render_page

if TYPE_CHECKING:
    from agentgate.audit.minisign import SecretKey

PAGE_FILE = "workspace.html"
BUNDLE_FILE = "bundle.zip"
# Every job writes a page, so it holds less of each run than one that somebody asks for.
_MAX_PAGE_REPLY_BYTES = 32 * limits.MB


@record
class EvidenceBuilder:
    """Builds the evidence files, as a mapping from name to content, and saves a copy in the workspace."""

    context: JobContext
    project: Project | None = None
    """None in the follow-up job, which has no files to sign and leaves nothing in the workspace."""
    signing_key: "SecretKey | None" = None

    def build_for_change(
        self, decision: Decision, stored_baseline: Run | None, pull_request: int | None
    ) -> dict[str, Content]:
        """Build the files for a change. `stored_baseline` is never one that was measured on demand."""
        log = self.context.log
        audit = LogExcerpt()
        with log.optional("audit log of this run"):
            audit_log = BaselineAuditLog(stored_baseline, log)
            audit = audit_log.branch_off(decision, pull_request, include_past=bool(self.signing_key))
        return self.build(decision, audit)

    def build(
        self, decision: Decision, audit: LogExcerpt, new_baseline: Run | None = None
    ) -> dict[str, Content]:
        """Build the files. If there is a `new_baseline`, the bundle holds that instead of the run."""
        log = self.context.log
        files: dict[str, Content] = dict(audit.files())
        # A cancelled job has only seconds left.
        if not was_cancelled(decision.run):
            with log.optional("workspace page"):
                files[PAGE_FILE] = render_page(
                    decision, name=self.context.job.name, max_reply_bytes=_MAX_PAGE_REPLY_BYTES
                )
            if self.signing_key and PAGE_FILE in files:
                with log.optional("signed bundle"):
                    run = new_baseline or decision.run
                    files[BUNDLE_FILE] = self._build_bundle(decision, run, audit, files[PAGE_FILE])
        if self.project:
            with log.optional("copy of the evidence in the workspace"):
                self._save_in_workspace(files)
        return files

    def upload(self, files: Mapping[str, Content], kind: str = EVIDENCE_ARTIFACT) -> str:
        """Upload the files as an artifact. Return the URL of the HTML report, or an empty string."""
        if files and self.context.job.supports_uploads:
            with self.context.log.optional("uploaded evidence"):
                return find_page_url(files, ArtifactStore(self.context).upload_evidence(kind, files))
        return ""

    def _build_bundle(self, decision: Decision, run: Run, audit: LogExcerpt, page: Content) -> Content:
        from agentgate.audit.bundle import Bundle, encode_for_bundle
        from agentgate.audit.bundle_inputs import collect_inputs

        assert self.project is not None and self.signing_key is not None
        log = self.context.log
        # The files go in as they were loaded, whatever `setup` or the agent has done to the workspace since.
        loaded = {(file.path, file.role): [file.data] for file in self.project.files}
        inputs = collect_inputs(run, lambda file: loaded.get((file.path, file.role), []), log.redactor)
        run_file = encode_for_bundle(run)
        bundle = Bundle(decision=decision, run=run_file, inputs=inputs, audit=audit, page=page)
        for warning in bundle.warnings():
            log.warning(warning)
        return bundle.sign_and_pack(self.signing_key, BUNDLE_FILE)

    def _save_in_workspace(self, files: Mapping[str, Content]) -> None:
        folder = save_folder(self.context, f"evidence{self.context.job.name_suffix}", files)
        self.context.log.set_output("evidence-folder", str(folder))
        if BUNDLE_FILE in files:
            self.context.log.set_output("bundle-file", str(folder / BUNDLE_FILE))


def find_page_url(files: Mapping[str, Content], artifact_url: str) -> str:
    """Return the URL of the artifact that holds these files if the HTML report is among them."""
    return artifact_url if PAGE_FILE in files else ""
