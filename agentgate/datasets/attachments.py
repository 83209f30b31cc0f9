"""Loads the files that cases attach, and refuses those that could not reach the agent or its judges."""

import re
from collections.abc import Iterable, Sequence

from agentgate import limits
from agentgate.canonical import sha256
from agentgate.checks.base import walk_check
from agentgate.config.settings import Config
from agentgate.errors import Place, UsageError
from agentgate.files.folder import Folder
from agentgate.files.text import read_bytes
from agentgate.records.attachment import PDF_TYPE, Attachment
from agentgate.records.case import Case

# A file's first bytes say what it is. Providers refuse one whose stated type is not its real one.
_SIGNATURES = {
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
    PDF_TYPE: re.compile(rb"(?:\xef\xbb\xbf)?\s*%PDF-"),
}


class AttachmentLoader:
    """Reads each attached file of a project once, to learn its type and its digest."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._loaded: dict[str, Attachment] = {}

    def load(self, files: Sequence[str], place: Place) -> tuple[Attachment, ...]:
        """Return the attachments of the case at `place`. Raises `UsageError`."""
        if len(set(files)) < len(files):
            raise UsageError("`attachments` names a file twice", place=place, hint="Remove one.")
        size = sum(self._folder.require_file(file, place).stat().st_size for file in files)
        if size > limits.MAX_ATTACHMENT_BYTES:
            message = (
                f"its attachments are larger than {limits.MAX_ATTACHMENT_BYTES // limits.MB} MB together"
            )
            raise UsageError(message, place=place, hint="Attach fewer or smaller files.")
        return tuple(self._loaded.get(file) or self._read(file, place) for file in files)

    def _read(self, file: str, place: Place) -> Attachment:
        path = (self._folder.path / file).absolute()
        data = read_bytes(path, self._folder.display_name(file))
        media_type = next((name for name, start in _SIGNATURES.items() if start.match(data)), None)
        if media_type is None:
            hint = "Convert it, or put its text in the case's `input`."
            raise UsageError(f"`{file}` is not a PNG, JPEG, GIF, WebP or PDF file", place=place, hint=hint)
        self._loaded[file] = Attachment(file, path, media_type, sha256(data))
        return self._loaded[file]


def reject_undeliverable_attachments(cases: Iterable[Case], config: Config) -> None:
    """Raise `UsageError` for a case whose files its agent's request, or a provider, has no place for."""
    for case in cases:
        if not case.attachments:
            continue
        agent = config.agent_for_suite(case.suite)
        if not agent.sends_attachments:
            hint = "Put {{attachments}} or {{messages}} in the agent's `body`."
            raise UsageError("this case's attachments would not be sent", place=case.place, hint=hint)
        if any(attachment.media_type == PDF_TYPE for attachment in case.attachments):
            _require_pdf_support([*agent.list_called_models(), *_list_judges(case, config)], case, config)


def _list_judges(case: Case, config: Config) -> list[str]:
    assertions = [rule for it in config.contracts if it.covers(case.suite) for rule in it.assertions]
    parts = (part for check in (*case.checks.values(), *assertions) for part in walk_check(check))
    needs = (part.model_requirement for part in parts if part.model_requirement)
    return [model for need in needs if need.setting == "judge" for model in need.models or config.judge.model]


def _require_pdf_support(models: Iterable[str], case: Case, config: Config) -> None:
    # This is imported late, so that a project without PDFs does not wait for it.
    from agentgate.llm.providers.registry import ProviderDirectory, split_model_name

    directory = ProviderDirectory({}, config.providers, False)
    for model in models:
        if not directory.find_provider(split_model_name(model)[0]).reads_pdfs:
            hint = "Choose a model of another provider, or attach the pages as images."
            raise UsageError(f"`{model}` cannot be sent this case's PDF", place=case.place, hint=hint)
