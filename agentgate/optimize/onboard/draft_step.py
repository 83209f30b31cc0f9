"""The first step of `pipeline onboard`: draft cases for the prompt, resuming from any earlier attempt."""

import os
from collections import Counter
from dataclasses import replace
from pathlib import Path

from agentgate import canonical
from agentgate.canonical import sha256
from agentgate.generate.agent_profile import AgentProfile
from agentgate.generate.case_file import find_unused_path, render_cases
from agentgate.generate.case_set import load_rows
from agentgate.generate.drafter import DraftResult, WriterModel, draft_cases, format_file_header, get_kind
from agentgate.generate.quotas import CaseQuota, plan_mixed_quotas
from agentgate.optimize.onboard.progress import ProgressStore
from agentgate.records.case_kinds import CaseKind
from agentgate.store.atomic_file import write_file


class DraftStep:
    """Decides whether cases need to be drafted, drafts those that are missing, and writes the case file."""

    path: Path
    """The case file."""
    prompt_changed: bool
    """Whether the prompt has changed since cases were last drafted."""
    needed: bool
    """Whether `draft` should be called. If not, the case file from an earlier attempt is used."""

    def __init__(self, store: ProgressStore, folder: Path, profile: AgentProfile, *, again: bool) -> None:
        """`folder` is the config's folder. With `again`, cases are drafted even if the file exists."""
        progress = store.progress
        self._store = store
        self._folder = folder
        self._prompt_digest = canonical.digest(profile.prompt.split())
        if progress.file:
            self.path = folder / progress.file
        else:
            self.path = find_unused_path(folder / "evals" / "generated.yaml")
        self.cases_written = 0

        has_file = bool(progress.file) and self.path.is_file()
        # Cases that someone has edited, or that a baseline rests on, belong to the user.
        may_replace = (
            has_file and not progress.baseline and sha256(self.path.read_bytes()) == progress.file_digest
        )
        self.prompt_changed = progress.drafted_from not in ("", self._prompt_digest)
        self.needed = again or not has_file or bool(progress.drafts) or (self.prompt_changed and may_replace)
        if self.prompt_changed and self.needed:
            progress.drafts = []

        # The cases in the file are about to be replaced, so their inputs may be used again.
        real_path = os.path.realpath(self.path)
        other_cases = [case for case in profile.existing if os.path.realpath(case.place.file) != real_path]
        self._profile = replace(profile, existing=other_cases)

    def plan_quotas(self, count: int) -> list[CaseQuota]:
        """Return the quotas for `count` cases, less those that an earlier attempt drafted."""
        drafted = Counter(map(get_kind, self._store.progress.drafts))
        kinds = list(filter(self._profile.allows, CaseKind))
        return [
            replace(quota, count=quota.count - drafted[quota.kind])
            for quota in plan_mixed_quotas(count, kinds)
            if quota.count > drafted[quota.kind]
        ]

    async def draft(self, count: int, writer: WriterModel) -> DraftResult:
        """Draft the missing cases, saving progress after each answer.

        The case file is written only if neither an outage nor a cancellation cut the drafting short.
        """
        progress = self._store.progress
        earlier_drafts = progress.drafts

        def save_progress(partial: DraftResult) -> None:
            if partial.cases:
                progress.drafts = [*earlier_drafts, *partial.cases]
                progress.drafted_from = self._prompt_digest
                self._store.save()

        profile = replace(self._profile, existing=[*self._profile.existing, *load_rows(earlier_drafts)])
        result = await draft_cases(profile, self.plan_quotas(count), writer, save_progress)
        if progress.drafts and not result.error and not result.interrupted:
            self._write_case_file(writer.model)
        return result

    def _write_case_file(self, model: str) -> None:
        store = self._store
        progress = store.progress
        data = render_cases(progress.drafts, header=format_file_header(model)).encode()
        if not progress.file:
            self.path = find_unused_path(self.path)
        elif self.path.is_file():
            store.write(find_unused_path(store.folder / "replaced.yaml"), self.path.read_bytes())
        # The path is saved first, so that an attempt that stops here does not choose another next time.
        progress.file = self.path.relative_to(self._folder).as_posix()
        store.save()
        write_file(self.path, data)
        self.cases_written = len(progress.drafts)
        progress.drafts = []
        progress.file_digest = sha256(data)
        progress.measured_with = ""
        store.save()
