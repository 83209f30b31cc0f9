"""Writes generated cases to disk: into a new case file, or at the end of an existing one."""

import os
import re
import textwrap
from collections.abc import Sequence
from pathlib import Path

import yaml

from agentgate import canonical
from agentgate.canonical import Json
from agentgate.errors import AgentgateError, Place, UsageError
from agentgate.files.text import read_bytes, read_text
from agentgate.files.yaml import parse_yaml
from agentgate.logs import get_logger
from agentgate.phrase import escape_controls
from agentgate.records.spec import to_plain_json
from agentgate.store.atomic_file import write_file

logger = get_logger(__name__)

_NEW_FILE_SUFFIXES = (".yaml", ".yml", ".jsonl", ".json")
_PASTE_HINT = "Leave out `--to`, and paste the case where it belongs."
_UNQUOTED_TEXT = re.compile(r"[^\W\d][\w .,?$-]*")


class _CaseDumper(yaml.SafeDumper):
    """Writes YAML without aliases, and with double quotes around any text that is not plain words."""

    def ignore_aliases(self, data: Json) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        # Only double quotes can express every text, and YAML versions disagree about bare ones such as 1e3.
        style = None if _UNQUOTED_TEXT.fullmatch(text) else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_CaseDumper.add_representer(str, _CaseDumper.represent_text)


class CaseFileWriter:
    """Saves a growing list of cases to a new file. It never overwrites a file that someone else wrote."""

    def __init__(self, path: Path, header: str = "") -> None:
        """`header` becomes a YAML comment. Raises `UsageError` for a taken path or an unknown format."""
        if path.suffix.lower() not in _NEW_FILE_SUFFIXES:
            hint = f"End its name with one of: {', '.join(_NEW_FILE_SUFFIXES)}."
            raise UsageError("cannot write cases in this format", place=Place(str(path)), hint=hint)
        if os.path.lexists(path):
            hint = f"Nothing is overwritten. Name a new file, such as `{find_unused_path(path)}`."
            raise UsageError("it already exists", place=Place(str(path)), hint=hint)
        self.path = path
        self.saved = 0
        """How many cases the file holds. With none there is no file, because an empty one would not load."""
        self._header = header
        self._last_written: bytes | None = None

    def save(self, cases: Sequence[dict[str, Json]]) -> None:
        """Write all the cases so far. Raises `AgentgateError`.

        If someone else has created or edited the file meanwhile, `path` changes to a new file.
        """
        if len(cases) == self.saved:
            return
        data = render_cases(cases, self.path.suffix, self._header).encode()
        try:
            if self._owns_file():
                write_file(self.path, data)
            else:
                self._create_file(data)
        except OSError as error:
            raise AgentgateError(f"cannot write it: {error.strerror}", place=Place(str(self.path))) from None
        self._last_written = data
        self.saved = len(cases)

    def _owns_file(self) -> bool:
        if self._last_written is None or not self.path.is_file():
            return False
        return self.path.read_bytes() == self._last_written

    def _create_file(self, data: bytes) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        while True:
            try:
                self.path.touch(exist_ok=False)
                break
            except FileExistsError:
                self.path = find_unused_path(self.path)
        logger.debug("Writing cases to %s", self.path)
        try:
            write_file(self.path, data)
        except AgentgateError:
            self.path.unlink()
            raise


def find_unused_path(path: Path) -> Path:
    """Return `path` if nothing is there, or else the first free one of `name-2`, `name-3` and so on."""
    candidate = path
    number = 1
    while os.path.lexists(candidate):
        number += 1
        candidate = path.with_stem(f"{path.stem}-{number}")
    return candidate


def render_cases(cases: Sequence[dict[str, Json]], suffix: str = ".yaml", header: str = "") -> str:
    """Return the text of a case file in the format that `suffix` names. Only YAML gets the header."""
    if suffix.lower() == ".jsonl":
        return "".join(f"{canonical.to_json(case)}\n" for case in cases)
    if suffix.lower() == ".json":
        return "[\n" + ",\n".join(map(canonical.to_json, cases)) + "\n]\n"
    # Characters that reorder text are escaped so that a reviewer sees them. They occur only between double
    # quotes, where YAML reads the escapes back.
    body = escape_controls("\n".join(map(format_case_as_yaml, cases)))
    return "".join(f"# {line}\n" for line in header.splitlines()) + body


def format_case_as_yaml(case: dict[str, Json]) -> str:
    """Return the case as one item of a YAML list."""
    return yaml.dump([case], Dumper=_CaseDumper, sort_keys=False, allow_unicode=True, width=110)


def append_case(path: Path, case: dict[str, Json]) -> bytes:
    """Return the file's bytes, unchanged, with the case added at the end. It does not write the file.

    Raises `UsageError` if a case cannot safely be added there.
    """
    name = str(path)
    suffix = path.suffix.lower()
    if suffix not in (".jsonl", ".ndjson", ".yaml", ".yml"):
        raise UsageError("a case can be added only to YAML or JSONL", place=Place(name), hint=_PASTE_HINT)
    data = b""
    text = ""
    if path.exists():
        data = read_bytes(path, name)
        text = read_text(path, name)
    if not data.endswith(text.encode()):
        raise UsageError("it is not UTF-8 text", place=Place(name, 1), hint="Save the file as UTF-8.")

    addition = ""
    if text and not text.endswith("\n"):
        addition = "\n"
    if suffix in (".yaml", ".yml"):
        first_item = re.search(r"(?m)^( *)-\s", text)
        indent = first_item[1] if first_item else ""
        addition += textwrap.indent(format_case_as_yaml(case), indent)
        if not _adds_only_the_case(text, addition, case, name):
            raise UsageError("it does not end with a list of cases", place=Place(name), hint=_PASTE_HINT)
    else:
        addition += canonical.to_json(case) + "\n"
    if "\r\n" in text:
        addition = addition.replace("\n", "\r\n")
    return data + addition.encode()


def _adds_only_the_case(text: str, addition: str, case: Json, name: str) -> bool:
    """Return whether the extended YAML parses to the old content with one more case, and nothing else."""
    old = to_plain_json(parse_yaml(text, name)) or []
    intended: Json
    if isinstance(old, list):
        intended = [*old, case]
    elif isinstance(old, dict) and isinstance(old.get("cases"), list):
        intended = old | {"cases": [*old["cases"], case]}
    else:
        return False
    try:
        return canonical.json_equal(to_plain_json(parse_yaml(text + addition, name)), intended)
    except UsageError:
        return False
