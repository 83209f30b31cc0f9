"""Reads the bundled examples, which are also the templates for a new project, and fills in their values."""

import math
import re
from pathlib import Path

import yaml

_PLAIN_SCALAR = re.compile(r"(?:[A-Za-z]|\./)[\w./@:=+ -]*", re.ASCII)


def find_example(name: str) -> Path:
    """Return the path of an example. They are inside the package in a wheel, and beside it otherwise."""
    package = Path(__file__).parents[1]
    if (package / "examples").is_dir():
        return package / "examples" / name
    return package.parent / "examples" / name


def render_template(name: str, replacements: dict[str, str] | None = None) -> str:
    """Return an example's text with each key of `replacements`, which must occur exactly once, replaced."""
    text = find_example(name).read_text(encoding="utf-8")
    if not replacements:
        return text
    assert all(text.count(old) == 1 for old in replacements), f"{name} has changed"
    # All are replaced in one pass, so that no inserted value is replaced in turn.
    return re.sub("|".join(map(re.escape, replacements)), lambda match: replacements[match[0]], text)


def format_yaml_scalar(text: str) -> str:
    """Return the text as a YAML value, quoted unless it reads back unchanged without quotes."""
    if _PLAIN_SCALAR.fullmatch(text) and not re.search(r":( |$)", text) and yaml.safe_load(text) == text:
        return text
    return yaml.safe_dump(text, default_style='"', allow_unicode=True, width=math.inf).rstrip("\n")
