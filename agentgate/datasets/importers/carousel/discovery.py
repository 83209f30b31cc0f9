"""Finding AgentCarousel's fixtures, and the project around them."""

import os
import re
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path

from agentgate import canonical
from agentgate.canonical import Json
from agentgate.datasets.importers.base import LenientReader, lined
from agentgate.datasets.importers.carousel import schema as theirs
from agentgate.errors import Place, UsageError
from agentgate.files.jsonl import decode_json, explain_json_error
from agentgate.files.text import read_text
from agentgate.files.yaml import parse_yaml
from agentgate.record import record

SETTINGS = "agentcarousel.toml"

_SUFFIXES = (".yaml", ".yml", ".toml")
_SKIPPED = ("node_modules", "__pycache__", "site-packages")
_TABLES = {"runner": theirs.Runner, "eval": theirs.Eval, "generator": theirs.Model, "judge": theirs.Model}
_CASE_TABLE = re.compile(r"\s*\[\[\s*cases\s*\]\]")


@record
class Tree:
    root: Path
    """Where AgentCarousel would be run, which is what a fixture's paths are relative to."""
    file: Path
    """Stands for the project; our own paths are relative to its folder."""
    fixtures: dict[Path, Json]

    def ours(self, path: Path) -> str:
        # Going through the root keeps a check the same when another fixture becomes the first.
        if len(self.fixtures) > 1:
            up = os.path.relpath(self.root, self.file.parent)
            return os.path.normpath(Path(up, os.path.relpath(path, self.root)))
        return os.path.relpath(path, self.file.parent)


def holds_fixtures(folder: Path) -> bool:
    return (folder / SETTINGS).is_file() or any(map(_names_a_skill, _candidates(folder)))


def find_fixtures(target: Path, reader: LenientReader) -> Tree:
    if target.name == SETTINGS:
        target = target.parent
    if target.is_dir() and holds_fixtures(target / "fixtures"):
        target /= "fixtures"
    fixtures = {}
    for path in _candidates(target) if target.is_dir() else [target]:
        raw = parse(path)
        if isinstance(raw, dict) and raw.keys() & {"schema_version", "skill_or_agent", "cases"}:
            fixtures[path] = raw
        elif "golden" not in path.parts[:-1]:
            reader.note("Not read, since it is no fixture: {}.", str(path))
    if not fixtures:
        hint = "Name a fixture file, or the folder that holds them."
        raise UsageError("there is no AgentCarousel fixture here", place=Place(str(target)), hint=hint)
    root = _root(target if target.is_dir() else target.parent, list(fixtures.values()))
    whole = target.resolve() in (root.resolve(), root.resolve() / "fixtures")
    file = root / SETTINGS if whole and (root / SETTINGS).is_file() else next(iter(fixtures))
    return Tree(root, file, fixtures)


def _candidates(folder: Path) -> Iterator[Path]:
    seen = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        real = Path(parent).resolve()
        if real in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in _SKIPPED)
        for name in sorted(files):
            if name.lower().endswith(_SUFFIXES) and name != SETTINGS and not name.startswith("._"):
                yield Path(parent, name)


def _names_a_skill(path: Path) -> bool:
    try:
        return path.is_file() and "skill_or_agent" in read_text(path, str(path))
    except UsageError:
        return False


def _root(folder: Path, fixtures: Sequence[Json]) -> Path:
    """The nearest folder with the best sign of being the root. The search stays inside the repository."""
    above = []
    for parent in (folder.resolve(), *folder.resolve().parents):
        above.append(parent)
        if (parent / ".git").exists():
            break
    for sign in (SETTINGS, *_golden_paths(fixtures), "mocks", "fixtures"):
        for parent in above:
            if os.path.exists(parent / sign):  # noqa: PTH110 - unlike Path, this accepts any text
                return parent if folder.is_absolute() else Path(os.path.relpath(parent))
    return Path() if Path.cwd() in above else folder


def _golden_paths(value: Json) -> Iterator[str]:
    if isinstance(value, dict) and isinstance(value.get("golden_path"), str):
        yield value["golden_path"]
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _golden_paths(item)


def parse(path: Path) -> Json:
    name = str(path)
    text = read_text(path, name)
    if path.suffix.lower() != ".toml":
        return parse_yaml(text, name)
    try:
        raw = _without_dates(tomllib.loads(text))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        line = re.search(r"at line (\d+)", str(error))
        raise UsageError(
            f"not valid TOML: {error}", place=Place(name, int(line[1]) if line else None)
        ) from None
    # The parser keeps no lines, but each case starts with a header of its own.
    starts = [Place(name, n) for n, line in enumerate(text.split("\n"), 1) if _CASE_TABLE.match(line)]
    if isinstance(raw.get("cases"), list) and len(starts) == len(raw["cases"]):
        raw["cases"] = lined(zip(raw["cases"], starts, strict=True))
    return raw


def _without_dates(value: object) -> Json:
    if isinstance(value, dict):
        return {key: _without_dates(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_dates(item) for item in value]
    return canonical.clean(value) if isinstance(value, str | int | float) else str(value)


def read_settings(root: Path, reader: LenientReader) -> theirs.Settings:
    path = root / SETTINGS
    place = Place(str(path))
    raw = parse(path) if path.is_file() else {}
    raw = reader.known(raw, list(_TABLES), place, ("report", "validate", "output", "msp"))
    tables: dict[str, Json] = {
        name: reader.read(cls, raw.get(name, {}), place, spare=("offline", "max_tokens"))
        for name, cls in _TABLES.items()
    }
    return theirs.Settings(**tables)


def answers(folder: Path, reader: LenientReader) -> list[theirs.Stub]:
    """The stubs that answer for the agent, in the order in which they are tried."""
    if not folder.is_dir():
        hint = f"Put the mocks there, or set `mock_dir` under `[runner]` in {SETTINGS}."
        raise UsageError("there is no such folder of mocks", place=Place(str(folder)), hint=hint)
    stubs: list[theirs.Stub] = []
    for path in sorted(folder.glob("*.json")):
        place, hint = Place(str(path)), 'A mock file is a list of {"tool", "args_match", "response"}.'
        try:
            raw = decode_json(read_text(path, place.file))
        except (ValueError, RecursionError) as error:
            raise explain_json_error(error, Place(place.file, getattr(error, "lineno", None)), hint) from None
        if not isinstance(raw, list):
            raise UsageError("expected a list", place=place, hint=hint)
        of_tools = [
            isinstance(stub, dict) and stub.get("tool") not in (None, "agent_response") for stub in raw
        ]
        stubs += [
            reader.read(theirs.Stub, s, place) for s, skip in zip(raw, of_tools, strict=True) if not skip
        ]
    return stubs
