"""Finds and parses the files of an AgentCarousel project: its fixtures, its settings and its mocks."""

import os
import re
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path

from agentgate import canonical
from agentgate.canonical import Json
from agentgate.datasets.importers.base import LenientReader, build_located_list
from agentgate.datasets.importers.carousel.schema import (
    CarouselEvalTable,
    CarouselMock,
    CarouselModelTable,
    CarouselRunnerTable,
    CarouselSettings,
)
from agentgate.errors import Place, UsageError
from agentgate.files.jsonl import decode_json, explain_json_error
from agentgate.files.text import read_text
from agentgate.files.yaml import parse_yaml
from agentgate.record import record

SETTINGS_FILE = "agentcarousel.toml"

_FIXTURE_SUFFIXES = (".yaml", ".yml", ".toml")
_FIXTURE_KEYS = {"schema_version", "skill_or_agent", "cases"}
_SKIPPED_FOLDERS = ("node_modules", "__pycache__", "site-packages")
_SETTINGS_TABLES = {
    "runner": CarouselRunnerTable,
    "eval": CarouselEvalTable,
    "generator": CarouselModelTable,
    "judge": CarouselModelTable,
}
_TOML_CASE_HEADER = re.compile(r"\s*\[\[\s*cases\s*\]\]")
_MOCK_FILE_HINT = 'A mock file is a list of {"tool", "args_match", "response"}.'


@record
class FixtureSet:
    """The fixtures to import, and where their project is."""

    root: Path
    """The folder in which AgentCarousel would be run. A fixture's paths are relative to it."""
    file: Path
    """The file that stands for the project. Our own paths are relative to its folder."""
    fixtures: dict[Path, Json]
    """The parsed content of each fixture file."""

    def to_config_path(self, path: Path) -> str:
        """Return a path as our config must name it."""
        if len(self.fixtures) == 1:
            return os.path.relpath(path, self.file.parent)
        # Going by way of the root keeps a check the same when another fixture becomes the first.
        to_root = os.path.relpath(self.root, self.file.parent)
        return os.path.normpath(Path(to_root, os.path.relpath(path, self.root)))


def holds_fixtures(folder: Path) -> bool:
    """Return whether a folder has AgentCarousel's settings, or a fixture anywhere below it."""
    return (folder / SETTINGS_FILE).is_file() or any(map(_mentions_skill, _walk_candidates(folder)))


def find_fixtures(target: Path, reader: LenientReader) -> FixtureSet:
    """Parse the fixtures that a file, a folder or the settings file stands for. Raises `UsageError`."""
    if target.name == SETTINGS_FILE:
        target = target.parent
    if target.is_dir() and holds_fixtures(target / "fixtures"):
        target /= "fixtures"
    if target.is_dir():
        folder = target
        candidates = list(_walk_candidates(target))
    else:
        folder = target.parent
        candidates = [target]
    fixtures = {}
    for path in candidates:
        raw = _parse_file(path)
        if isinstance(raw, dict) and raw.keys() & _FIXTURE_KEYS:
            fixtures[path] = raw
        elif "golden" not in path.parts[:-1]:
            reader.note("Not read, since it is no fixture: {}.", str(path))
    if not fixtures:
        hint = "Name a fixture file, or the folder that holds them."
        raise UsageError("there is no AgentCarousel fixture here", place=Place(str(target)), hint=hint)
    root = _find_root(folder, list(fixtures.values()))
    is_whole_project = target.resolve() in (root.resolve(), root.resolve() / "fixtures")
    if is_whole_project and (root / SETTINGS_FILE).is_file():
        return FixtureSet(root, root / SETTINGS_FILE, fixtures)
    return FixtureSet(root, next(iter(fixtures)), fixtures)


def read_settings(root: Path, reader: LenientReader) -> CarouselSettings:
    """Return the project's settings, or the defaults if it has no settings file."""
    path = root / SETTINGS_FILE
    place = Place(str(path))
    raw = _parse_file(path) if path.is_file() else {}
    raw = reader.keep_known_keys(raw, list(_SETTINGS_TABLES), place, ("report", "validate", "output", "msp"))
    tables: dict[str, Json] = {
        name: reader.read(cls, raw.get(name, {}), place, harmless=("offline", "max_tokens"))
        for name, cls in _SETTINGS_TABLES.items()
    }
    return CarouselSettings(**tables)


def read_agent_mocks(folder: Path, reader: LenientReader) -> list[CarouselMock]:
    """Return the mocks that answer for the agent, and not for a tool, in the order that they are tried."""
    if not folder.is_dir():
        hint = f"Put the mocks there, or set `mock_dir` under `[runner]` in {SETTINGS_FILE}."
        raise UsageError("there is no such folder of mocks", place=Place(str(folder)), hint=hint)
    mocks: list[CarouselMock] = []
    for path in sorted(folder.glob("*.json")):
        place = Place(str(path))
        try:
            entries = decode_json(read_text(path, place.file))
        except (ValueError, RecursionError) as error:
            error_place = Place(place.file, getattr(error, "lineno", None))
            raise explain_json_error(error, error_place, _MOCK_FILE_HINT) from None
        if not isinstance(entries, list):
            raise UsageError("expected a list", place=place, hint=_MOCK_FILE_HINT)
        mocks += [reader.read(CarouselMock, entry, place) for entry in entries if not _mocks_a_tool(entry)]
    return mocks


def _mocks_a_tool(entry: Json) -> bool:
    return isinstance(entry, dict) and entry.get("tool") not in (None, "agent_response")


def _walk_candidates(folder: Path) -> Iterator[Path]:
    """Yield the files that may be fixtures, in sorted order. Links are followed, but never in a circle."""
    visited = set()
    for parent, subfolders, files in os.walk(folder, followlinks=True):
        real_parent = Path(parent).resolve()
        if real_parent in visited:
            subfolders.clear()
            continue
        visited.add(real_parent)
        subfolders[:] = sorted(
            name for name in subfolders if not name.startswith(".") and name not in _SKIPPED_FOLDERS
        )
        for name in sorted(files):
            # macOS stores a file's attributes beside it, under its name with `._` in front.
            if (
                name.lower().endswith(_FIXTURE_SUFFIXES)
                and name != SETTINGS_FILE
                and not name.startswith("._")
            ):
                yield Path(parent, name)


def _mentions_skill(path: Path) -> bool:
    try:
        return path.is_file() and "skill_or_agent" in read_text(path, str(path))
    except UsageError:
        return False


def _find_root(folder: Path, fixtures: Sequence[Json]) -> Path:
    """Return the nearest folder, within the repository, that has the surest sign of being the root."""
    ancestors = []
    for ancestor in (folder.resolve(), *folder.resolve().parents):
        ancestors.append(ancestor)
        if (ancestor / ".git").exists():
            break
    for marker in (SETTINGS_FILE, *_walk_golden_paths(fixtures), "mocks", "fixtures"):
        for ancestor in ancestors:
            # Unlike the methods of `Path`, `os.path` accepts any text.
            if os.path.exists(ancestor / marker):  # noqa: PTH110
                return ancestor if folder.is_absolute() else Path(os.path.relpath(ancestor))
    if Path.cwd() in ancestors:
        return Path()
    return folder


def _walk_golden_paths(value: Json) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _walk_golden_paths(item)
    elif isinstance(value, dict):
        if isinstance(value.get("golden_path"), str):
            yield value["golden_path"]
        else:
            yield from _walk_golden_paths(list(value.values()))


def _parse_file(path: Path) -> Json:
    name = str(path)
    text = read_text(path, name)
    if path.suffix.lower() == ".toml":
        return _parse_toml(text, name)
    return parse_yaml(text, name)


def _parse_toml(text: str, name: str) -> Json:
    try:
        document = _toml_to_json(tomllib.loads(text))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        place = Place(name)
        if position := re.search(r"at line (\d+)", str(error)):
            place = Place(name, int(position[1]))
        raise UsageError(f"not valid TOML: {error}", place=place) from None
    # The parser keeps no line numbers, but each case starts with a header of its own.
    headers = [
        Place(name, number)
        for number, line in enumerate(text.split("\n"), start=1)
        if _TOML_CASE_HEADER.match(line)
    ]
    if isinstance(document.get("cases"), list) and len(headers) == len(document["cases"]):
        document["cases"] = build_located_list(zip(document["cases"], headers, strict=True))
    return document


def _toml_to_json(value: object) -> Json:
    """Turn dates and times, which JSON lacks, into text."""
    if isinstance(value, dict):
        return {key: _toml_to_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_toml_to_json(item) for item in value]
    if isinstance(value, str | int | float):
        return canonical.clean(value)
    return str(value)
