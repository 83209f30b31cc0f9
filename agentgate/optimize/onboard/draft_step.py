"""The first step: cases for the prompt, of which none is paid for twice."""

import os
from collections import Counter
from dataclasses import replace
from pathlib import Path

from agentgate import canonical
from agentgate.canonical import sha256
from agentgate.generate.agent_profile import AgentProfile, CaseQuota, plan_mixed_quotas
from agentgate.generate.case_file import find_unused_path, render_cases
from agentgate.generate.case_set import load_rows
from agentgate.generate.drafter import DraftResult, WriterModel, draft_cases, format_file_header
from agentgate.optimize.onboard.progress import ProgressStore
from agentgate.records.case_kinds import CaseKind
from agentgate.store.atomic_file import write_file


class DraftStep:
    def __init__(self, notebook: ProgressStore, folder: Path, brief: AgentProfile, *, again: bool) -> None:
        self._notebook, self._progress, self._folder = notebook, notebook.progress, folder
        progress, self._digest = self._progress, canonical.digest(brief.prompt.split())
        self.path = (
            folder / progress.file if progress.file else find_unused_path(folder / "evals" / "generated.yaml")
        )
        written = bool(progress.file) and self.path.is_file()
        self.prompt_changed = progress.drafted_from not in ("", self._digest)
        # Cases that someone has edited, or that a baseline rests on, are the user's own.
        ours = written and not progress.baseline and sha256(self.path.read_bytes()) == progress.file_digest
        self.needed = again or not written or bool(progress.drafts) or (self.prompt_changed and ours)
        if self.prompt_changed and self.needed:
            progress.drafts = []
        self.cases_written = 0
        here = os.path.realpath(self.path)
        others = [case for case in brief.existing if os.path.realpath(case.place.file) != here]
        self._brief = replace(brief, existing=others)

    def plan_quotas(self, count: int) -> list[CaseQuota]:
        """Without what an earlier attempt drafted."""
        done = Counter(row["tags"][0] for row in self._progress.drafts)
        kinds = list(filter(self._brief.allows, CaseKind))
        left = (
            replace(order, count=order.count - done[order.kind]) for order in plan_mixed_quotas(count, kinds)
        )
        return [order for order in left if order.count > 0]

    def draft(self, count: int, author: WriterModel) -> DraftResult:
        """Each answer is stored as it comes. The case file is written when all have been asked for."""
        progress, earlier = self._progress, self._progress.drafts

        def keep(drafted: DraftResult) -> None:
            if drafted.cases:
                progress.drafts, progress.drafted_from = [*earlier, *drafted.cases], self._digest
                self._notebook.save()

        brief = replace(self._brief, existing=[*self._brief.existing, *load_rows(earlier)])
        drafted = draft_cases(brief, self.plan_quotas(count), author, keep)
        if progress.drafts and not (drafted.error or drafted.interrupted):
            self._write(author.model)
        return drafted

    def _write(self, model: str) -> None:
        progress = self._progress
        data = render_cases(progress.drafts, remark=format_file_header(model)).encode()
        if not progress.file:
            self.path = find_unused_path(self.path)
        elif self.path.is_file():
            self._notebook.write(
                find_unused_path(self._notebook.folder / "replaced.yaml"), self.path.read_bytes()
            )
        progress.file = self.path.relative_to(self._folder).as_posix()
        self._notebook.save()
        write_file(self.path, data)
        self.cases_written = len(progress.drafts)
        progress.drafts, progress.file_digest, progress.measured_with = [], sha256(data), ""
        self._notebook.save()
