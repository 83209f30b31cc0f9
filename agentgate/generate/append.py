"""Adding one case to the end of a case file, whose other lines stay as they are."""

import re
import textwrap
from pathlib import Path

import yaml

from agentgate import canonical
from agentgate.canonical import Json
from agentgate.errors import Place, UsageError
from agentgate.files.text import read_bytes, read_text
from agentgate.files.yaml import parse_yaml
from agentgate.records.spec import to_plain_json

_PASTE = "Leave out `--to`, and paste the case where it belongs."


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Json) -> bool:
        return True


# Only double quotes can spell every text, and the versions of YAML disagree about bare ones such as 1e3.
_Dumper.add_representer(
    str,
    lambda dumper, text: dumper.represent_scalar(
        "tag:yaml.org,2002:str", text, None if re.fullmatch(r"[^\W\d][\w .,?$-]*", text) else '"'
    ),
)


def format_case_as_yaml(case: dict[str, Json]) -> str:
    """An item of a list."""
    return yaml.dump([case], Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=110)


def append_case(path: Path, case: dict[str, Json]) -> bytes:
    """The file's content with the case after its last one. Raises `UsageError`."""
    name, suffix = str(path), path.suffix.lower()
    if suffix not in (".jsonl", ".ndjson", ".yaml", ".yml"):
        raise UsageError("a case can be added only to YAML or JSONL", place=Place(name), hint=_PASTE)
    data, text = (read_bytes(path, name), read_text(path, name)) if path.exists() else (b"", "")
    if not data.endswith(text.encode()):
        raise UsageError("it is not UTF-8 text", place=Place(name, 1), hint="Save the file as UTF-8.")
    added = "\n" * (text[-1:] not in ("", "\n"))
    if suffix in (".yaml", ".yml"):
        dash = re.search(r"(?m)^( *)-\s", text)
        added += textwrap.indent(format_case_as_yaml(case), dash[1] if dash else "")
        _refuse_other_changes(text, added, case, name)
    else:
        added += canonical.to_json(case) + "\n"
    return data + (added.replace("\n", "\r\n") if "\r\n" in text else added).encode()


def _refuse_other_changes(text: str, added: str, case: Json, name: str) -> None:
    old = to_plain_json(parse_yaml(text, name)) or []
    wanted: Json = [*old, case] if isinstance(old, list) else None
    if isinstance(old, dict) and isinstance(old.get("cases"), list):
        wanted = old | {"cases": [*old["cases"], case]}
    try:
        fits = wanted is not None and canonical.json_equal(
            to_plain_json(parse_yaml(text + added, name)), wanted
        )
    except UsageError:
        fits = False
    if not fits:
        raise UsageError("it does not end with a list of cases", place=Place(name), hint=_PASTE)
