"""What a job leaves for people: the workspace page, the audit log and the signed bundle.

None of it may cost the verdict, so whatever goes wrong here is a warning.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

from agentgate.action.files import keep_folder
from agentgate.action.ledger import Ledger
from agentgate.action.shelf import Shelf, is_cancelled
from agentgate.audit.embedded import with_head_only
from agentgate.audit.excerpt import LogExcerpt
from agentgate.config.project import Project
from agentgate.errors import AgentgateError
from agentgate.record import record
from agentgate.records.run import Run
from agentgate.records.verdict import Decision
from agentgate.report.page.render import render_page
from agentgate.store.runs import encode_run

if TYPE_CHECKING:
    from agentgate.audit.minisign import SecretKey

PAGE = "workspace.html"
BUNDLE = "bundle.zip"


@record
class Evidence:
    shelf: Shelf
    project: Project | None = None
    """None in the follow-up job, which has no files to sign and leaves none behind."""
    key: "SecretKey | None" = None

    def of_a_change(
        self, decision: Decision, stored: Run | None, pull_request: int | None
    ) -> dict[str, bytes]:
        """`stored` is the baseline that was found, and not one that was measured on the spot."""
        audit = LogExcerpt()
        with self.or_warn("audit log of this run"):
            audit = Ledger(stored, self.shelf.log).branch(
                decision, pull_request, with_its_past=bool(self.key)
            )
        return self.gather(decision, audit)

    def gather(self, decision: Decision, audit: LogExcerpt, record: Run | None = None) -> dict[str, bytes]:
        """The files, by name. `record` is the baseline that the decision led to."""
        files = audit.files()
        # A cancelled job has only seconds left.
        if not is_cancelled(decision.run):
            with self.or_warn("workspace page"):
                files[PAGE] = render_page(decision, name=self.shelf.job.name)
            if self.key and PAGE in files:
                with self.or_warn("signed bundle"):
                    files[BUNDLE] = self._bundle(decision, record or decision.run, audit, files[PAGE])
        if self.project:
            with self.or_warn("copy of the evidence in the workspace"):
                self._keep(files)
        return files

    def upload(self, files: Mapping[str, bytes], kind: str = "evidence") -> str:
        """The page's address; nothing if it got nowhere."""
        if files and self.shelf.job.server_takes_uploads:
            with self.or_warn("uploaded evidence"):
                return page_in(files, self.shelf.put_evidence(kind, files))
        return ""

    @contextmanager
    def or_warn(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            why = error if isinstance(error, AgentgateError) else f"a bug in agentgate: {error!r}"
            self.shelf.log.warning(f"There is no {what}: {why}")

    def _bundle(self, decision: Decision, record: Run, audit: LogExcerpt, page: bytes) -> bytes:
        from agentgate.audit.bundle import Bundle
        from agentgate.audit.bundle_inputs import collect_inputs

        assert self.project is not None and self.key is not None
        log = self.shelf.log
        # As they were read, whatever `setup` or the agent has done to the workspace since.
        read = {(file.path, file.role): [file.data] for file in self.project.files}
        inputs = collect_inputs(record, lambda file: read.get((file.path, file.role), []), log.mask)
        stored = encode_run(with_head_only(record))
        bundle = Bundle(decision=decision, run=stored, inputs=inputs, audit=audit, page=page)
        for warning in bundle.warnings():
            log.warning(warning)
        return bundle.sign_and_pack(self.key, BUNDLE)

    def _keep(self, files: Mapping[str, bytes]) -> None:
        log = self.shelf.log
        folder = keep_folder(self.shelf.inputs.config_file, f"evidence{self.shelf.job.suffix}", files)
        log.output("evidence-folder", str(folder))
        if BUNDLE in files:
            log.output("bundle-file", str(folder / BUNDLE))


def page_in(files: Mapping[str, bytes], artifact_url: str) -> str:
    return artifact_url if PAGE in files else ""
