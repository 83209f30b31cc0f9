"""The examples, which are also the templates of a new project."""

import math
import re
from pathlib import Path

import yaml

import agentgate

_PLAIN = re.compile(r"(?:[A-Za-z]|\./)[\w./@:=+ -]*", re.ASCII)


def find_example(name: str) -> Path:
    """A wheel carries its own copy of these; a checkout has them beside the package."""
    package = Path(agentgate.__file__).parent
    return (package if (package / "examples").is_dir() else package.parent) / "examples" / name


def render_template(name: str, changes: dict[str, str] | None = None) -> str:
    """An example with each of these texts replaced, in one pass so that no value is replaced in turn."""
    text = find_example(name).read_text(encoding="utf-8")
    if not changes:
        return text
    assert all(text.count(old) == 1 for old in changes), f"{name} has changed"
    return re.sub("|".join(map(re.escape, changes)), lambda found: changes[found[0]], text)


def format_yaml_scalar(text: str) -> str:
    """YAML for a text, quoted unless it reads back as it is."""
    if _PLAIN.fullmatch(text) and not re.search(r":( |$)", text) and yaml.safe_load(text) == text:
        return text
    return yaml.safe_dump(text, default_style='"', allow_unicode=True, width=math.inf).rstrip("\n")
