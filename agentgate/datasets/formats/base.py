"""`CaseSource`, the argument that the `read_cases` function of every case-file format takes."""

from agentgate.datasets.columns import ColumnMapping
from agentgate.errors import Place, UsageError
from agentgate.files.folder import Folder
from agentgate.record import record


@record
class CaseSource:
    """One case file to read, with the suite's settings for reading it."""

    folder: Folder
    path: str
    """Relative to `folder`."""
    sheet: str | None
    """The only sheet to read from a workbook, if the suite names one."""
    columns: ColumnMapping
    named_at: Place
    """Where the config names this file."""

    @property
    def name(self) -> str:
        """The path by which messages refer to the file."""
        return self.folder.display_name(self.path)

    def read_bytes(self) -> bytes:
        return self.folder.read_bytes(self.path, self.named_at)

    def read_text(self) -> str:
        """Return the file's text, after refusing the mistakes that every text format shares."""
        text = self.folder.read_text(self.path, self.named_at)
        top = Place(self.name, 1)
        # UTF-16 without a byte-order mark decodes as UTF-8 with a NUL beside each letter.
        if "\0" in text[:2]:
            raise UsageError("it is not UTF-8 text", place=top, hint="Save the file as UTF-8.")
        if text.startswith("```"):
            hint = "Remove the lines with ```."
            raise UsageError("it starts with a Markdown code fence", place=top, hint=hint)
        return text
