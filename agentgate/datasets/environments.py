"""Works out each case's environment, and refuses checks that have no environment to look at."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from agentgate import canonical, limits
from agentgate.checks.base import Check, FieldCheck, add_environment_reads, walk_check
from agentgate.config.environment import EnvironmentSettings, PythonStep, WrittenStep
from agentgate.errors import Place, UsageError
from agentgate.files.fixtures import digest_fixtures
from agentgate.files.folder import Folder
from agentgate.files.text import locate
from agentgate.record import record
from agentgate.records.environment import (
    PROJECT_VARIABLE,
    CaseEnvironment,
    EnvironmentStep,
    list_project_paths,
    to_shell_line,
)

_STEPS = ("setup", "state", "teardown")
_INTERPRETER = r"(?:python[\d.]*|node|(?:ba)?sh|ruby|perl)\s+"
_PROGRAM = re.compile(rf"\s*(?P<interpreter>{_INTERPRETER})?(?P<file>[\w.][\w./-]*)(?![^\s;&|<>])")
# A script names its neighbours by way of a variable or `dirname`, as in `$HERE/schema.sql`.
_BESIDE_SCRIPT = re.compile(r"""(?:\$\{?(?!AGENTGATE_)\w+\}?|\)|/\*\})["']?/([\w./-]+)""")


@record
class EnvironmentLevel:
    """An `environment` as it is written at the top, on a suite or on a case."""

    settings: EnvironmentSettings
    places: Mapping[str, Place]
    """Where each of its keys is written. The other keys are left to the levels above."""


def list_levels(
    settings: EnvironmentSettings | None, parent: canonical.Json, place: Place
) -> list[EnvironmentLevel]:
    """Return the level that this config, suite or case adds, if it has an `environment`."""
    if settings is None:
        return []
    written = parent["environment"]
    place = locate(parent, "environment", place)
    return [EnvironmentLevel(settings, {key: locate(written, key, place) for key in written})]


class EnvironmentLoader:
    """Loads the environments of one project, and reads each fixture and script once."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._environments: dict[tuple[object, ...], CaseEnvironment] = {}
        self._digests: dict[Path, str] = {}

    def load(
        self, levels: Sequence[EnvironmentLevel], checks: Iterable[Check], place: Place
    ) -> CaseEnvironment:
        """Return the environment of a case with these checks and assertions. Raises `UsageError`."""
        written = {key: getattr(level.settings, key) for level in levels for key in level.places}
        settings = EnvironmentSettings(**written)
        key = (settings.files, settings.timeout, *(repr(getattr(settings, name)) for name in _STEPS))
        if key not in self._environments:
            places = {key: found for level in levels for key, found in level.places.items()}
            self._environments[key] = self._build(settings, places)
        parts = [part for check in checks for part in walk_check(check)]
        if settings.state is None and any(part.target_state for part in parts):
            hint = "Add `state` to the `environment`: a command or function that gives the end state as JSON."
            raise UsageError("a check reads `state`, and nothing gives one", place=place, hint=hint)
        return add_environment_reads(self._environments[key], parts)

    def _build(self, settings: EnvironmentSettings, places: Mapping[str, Place]) -> CaseEnvironment:
        content: dict[str, canonical.Json] = {}
        if settings.files:
            content["files"] = self._digest(
                self._require_fixtures(settings.files, places["files"]), places["files"]
            )
        steps = {}
        for name in _STEPS:
            if written := getattr(settings, name):
                step = steps[name] = self._resolve_step(written, settings, name, places[name])
                scripts = [self._digest(path, places[name]) for path in self._list_scripts(step)]
                content[name] = [step.line, step.function, scripts]
        setup, state, teardown = map(steps.get, _STEPS)
        return CaseEnvironment(
            canonical.digest(content), settings.files, setup, state, teardown, settings.timeout
        )

    def _require_fixtures(self, name: str, place: Place) -> Path:
        path = self._folder / name
        if not os.path.isdir(path):  # noqa: PTH112 - it accepts any text
            return Folder(self._folder).require_file(name, place)
        if self._folder.resolve().is_relative_to(path.resolve()):
            hint = "Keep the fixtures in a folder of their own."
            message = "`files` holds the config, so every change would edit every case"
            raise UsageError(message, place=place, hint=hint)
        return path

    def _resolve_step(
        self, written: WrittenStep, settings: EnvironmentSettings, name: str, place: Place
    ) -> EnvironmentStep:
        """A step that starts with a script of the project's is pointed at it, from the workspace."""
        if isinstance(written, PythonStep):
            module = written.python.rpartition(":")[0]
            if module.endswith(".py"):
                Folder(self._folder).require_file(module, place)
            return EnvironmentStep(function=written.python)
        line = to_shell_line(written)
        found = _PROGRAM.match(line)
        if not found or not (found["interpreter"] or "/" in found["file"]):
            return EnvironmentStep(line)
        script = self._folder / found["file"]
        is_fixture = settings.files and os.path.exists(self._folder / settings.files / found["file"])  # noqa: PTH110
        may_be_made = name != "setup" and settings.setup
        if is_fixture or settings.files == found["file"] or (may_be_made and not os.path.exists(script)):  # noqa: PTH110
            return EnvironmentStep(line)
        Folder(self._folder).require_file(found["file"], place)
        if not found["interpreter"] and not os.access(script, os.X_OK):
            hint = f"Run `chmod +x {found['file']}`."
            raise UsageError(f"`{found['file']}` is not executable", place=place, hint=hint)
        start = found.start("file")
        return EnvironmentStep(f'{line[:start]}"${PROJECT_VARIABLE}"/{line[start:]}')

    def _list_scripts(self, step: EnvironmentStep) -> list[Path]:
        """Return the project's files that a step names, and those that its shell scripts name."""
        if step.function:
            module = step.function.rpartition(":")[0]
            stem = module.replace(".", "/")
            names = [module] if module.endswith(".py") else [f"{stem}.py", f"{stem}/__init__.py"]
            return [self._folder / name for name in names if (self._folder / name).is_file()]
        found: list[Path] = []
        texts: list[tuple[str, Path | None]] = [(step.line, None)]
        for text, script in texts:
            paths = [self._folder / name for name in list_project_paths(text)]
            if script:
                paths += (script.parent / name for name in _BESIDE_SCRIPT.findall(text))
            for path in (Path(os.path.normpath(path)) for path in paths):
                if os.path.isfile(path) and path not in found and not path.is_symlink():  # noqa: PTH113
                    found.append(path)
                    texts.append((_read_shell_script(path), path))
        return found

    def _digest(self, path: Path, place: Place) -> str:
        if path not in self._digests:
            try:
                self._digests[path] = digest_fixtures(path)
            except (OSError, ValueError) as error:
                raise UsageError(f"`{path}` cannot be part of an environment: {error}", place=place) from None
        return self._digests[path]


class SuiteEnvironments:
    """Gives the cases of one suite their environments."""

    def __init__(
        self,
        loader: EnvironmentLoader,
        levels: Sequence[EnvironmentLevel],
        assertions: Sequence[Check],
        *,
        is_live: bool,
    ) -> None:
        """`levels` are those of the config and the suite, and `assertions` those of the suite's contracts."""
        self._loader = loader
        self._levels = levels
        self._assertions = [assertion for assertion in assertions if assertion.reads_environment]
        self._is_live = is_live

    def load(
        self, own: Sequence[EnvironmentLevel], checks: Iterable[Check], place: Place
    ) -> CaseEnvironment | None:
        """Return the environment of a case, given its own level and its checks. Raises `UsageError`."""
        readers = [check for check in checks if check.reads_environment] + self._assertions
        has_environment = bool(own or self._levels)
        if readers and not has_environment:
            hint = "Add one to the config, the suite or the case. `environment: {}` is an empty workspace."
            raise UsageError(
                "a check reads the `environment`, and this case has none", place=place, hint=hint
            )
        if readers and not self._is_live:
            message = (
                "a check reads the `environment`, which recorded, mocked and replayed calls do not change"
            )
            raise UsageError(message, place=place, hint="Run this case on the live agent.")
        for check in readers:
            _reject_conflicting_aims(check, place)
        return self._loader.load([*self._levels, *own], readers, place) if has_environment else None


def _reject_conflicting_aims(check: Check, place: Place) -> None:
    for part in walk_check(check):
        if part.turn not in (None, -1) and part.reads_environment:
            hint = "Put the check under the case's own `checks`, without `turn`."
            raise UsageError("the `environment` is read only after the last turn", place=place, hint=hint)
        if isinstance(part, FieldCheck) and part.state and (part.file or part.field != "output"):
            other = "file" if part.file else "field"
            raise UsageError(f"a check has both `state` and `{other}`", place=place, hint="Keep one.")


def _read_shell_script(path: Path) -> str:
    """Return a shell script's text, or an empty string for any other file."""
    if path.stat().st_size > limits.MB or not os.access(path, os.R_OK):
        return ""
    text = path.read_text(errors="replace")
    return text if path.suffix == ".sh" or re.match(r"#!.*sh\b", text) else ""
