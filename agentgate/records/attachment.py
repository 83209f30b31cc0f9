"""An image or a PDF that is part of a case. Its content stays on disk until it is sent."""

import base64
from pathlib import Path, PurePosixPath

from agentgate.canonical import Json, sha256
from agentgate.record import record

PDF_TYPE = "application/pdf"


class AttachmentChanged(Exception):
    """A file is no longer what it was when its case was loaded."""


@record
class Attachment:
    """A file that goes with a case's first message."""

    file: str
    """Its path as the case gives it, from the config's folder."""
    path: Path
    """Its absolute path."""
    media_type: str
    sha256: str

    @property
    def name(self) -> str:
        return PurePosixPath(self.file).name

    def read_base64(self) -> str:
        """Raises `AttachmentChanged`, since an agent that is given the path may have written to it."""
        try:
            data = self.path.read_bytes()
        except OSError as error:
            raise AttachmentChanged(
                f"the attachment `{self.file}` cannot be read: {error.strerror}"
            ) from None
        if sha256(data) != self.sha256:
            raise AttachmentChanged(f"the attachment `{self.file}` was changed during the run")
        return base64.b64encode(data).decode()

    def describe(self) -> dict[str, Json]:
        """Return it as an agent is given it. Raises `AttachmentChanged`."""
        return {
            "name": self.name,
            "media_type": self.media_type,
            "path": str(self.path),
            "data": self.read_base64(),
        }
