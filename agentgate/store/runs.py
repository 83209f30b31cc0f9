"""Runs as JSON files: written whole or not at all, and never half understood when read."""

import codecs
import os
from pathlib import Path

from pydantic import ValidationError
from pydantic_core import from_json

from agentgate import limits
from agentgate.errors import AgentgateError, Place, UsageError, reject_newer_version
from agentgate.records.agents import Kind
from agentgate.records.run import FORMAT, VERSION, Outcome, Run
from agentgate.store import pieces
from agentgate.store.packed import Packed

STATE_FOLDER = ".agentgate"


def encode(run: Run) -> bytes:
    return b"".join(pieces.parts_of(run))


def pack(run: Run) -> Packed:
    return Packed.of(pieces.parts_of(run))


def decode(data: bytes, name: str) -> Run:
    # Editors on Windows add a byte-order mark, and its shell redirects in UTF-16.
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.decode("utf-16", errors="replace").encode()
    data = data.removeprefix(codecs.BOM_UTF8)
    try:
        return pieces.from_json(data)
    except ValidationError as invalid:
        raise _unreadable(data, name, invalid) from None


def read_run(path: Path) -> Run:
    return decode(read_bytes(path), str(path))


def read_bytes(path: Path) -> bytes:
    place = Place(str(path))
    try:
        if path.stat().st_size > limits.MAX_RUN_BYTES:
            raise UsageError(f"it is larger than {limits.MAX_RUN_BYTES // limits.MB:,} MB", place=place)
        return path.read_bytes()
    except OSError as error:
        hint = "Runs are written by `agentgate run --out FILE` and `agentgate baseline --out FILE`."
        raise UsageError(f"cannot read it: {error.strerror}", place=place, hint=hint) from None


def as_baseline(run: Run, name: str) -> Run:
    """Refuse a run with gaps: whatever it lacks would look new, and could not be seen to regress."""
    missing = next((case for case in run.cases if not case.completed_trials()), None)
    if run.selection:
        problem = "it ran only some of the cases"
    elif missing or run.stop:
        problem = f"the case `{missing.id}` has no result in it" if missing else "it was cut short"
    elif not any(trial.outcome is Outcome.PASSED for trial in run.trials()):
        problem = "nothing passed in it"
    else:
        return run
    raise UsageError(
        f"this run cannot be a baseline: {problem}",
        place=Place(name),
        hint="Make one with `agentgate baseline`.",
    )


def write_file(path: Path, data: bytes | Packed) -> None:
    """A reader sees the old file or the new one, also after a crash or on a full disk."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        if path.exists() and not path.is_file():
            _write(path, data)  # Such as /dev/stdout, which must not be replaced.
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            _write(draft, data)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise AgentgateError(f"cannot write it: {error.strerror}", place=Place(str(path))) from None


def _write(path: Path, data: bytes | Packed) -> None:
    with path.open("wb") as file:
        file.writelines([data] if isinstance(data, bytes) else data)


class State:
    """The folder beside a config that holds its latest run and its local baseline."""

    def __init__(self, config: Path, kind: Kind = "live") -> None:
        self.folder = config.parent / STATE_FOLDER
        self.latest = self.folder / "latest.json"
        # A replayed run is compared only with its own kind, and must not displace the live baseline.
        self.baseline = self.folder / (f"baseline-{kind}.json" if "replayed" in kind else "baseline.json")

    def prepare(self) -> None:
        ignore = self.folder / ".gitignore"
        if not ignore.exists():
            write_file(ignore, b"*\n")

    def keep_latest(self, data: bytes | Packed) -> AgentgateError | None:
        """Why the run could not be kept. In a read-only checkout that must not cost the verdict."""
        try:
            self.prepare()
            write_file(self.latest, data)
        except AgentgateError as error:
            return error
        return None


def _unreadable(data: bytes, name: str, invalid: ValidationError) -> UsageError:
    place, again = Place(name), "Make it again with `agentgate run` or `agentgate baseline`."
    try:
        document = from_json(data)
    except ValueError as error:
        return UsageError(f"it is not a whole JSON file: {error}", place=place, hint=again)
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        hint = "Use a file written with `--out`; what `--json` prints is a report, not a run."
        return UsageError("it is not an agentgate run", place=place, hint=hint)
    reject_newer_version(document.get("version"), VERSION, place)
    first = invalid.errors()[0]
    where = ".".join(map(str, first["loc"]))
    return UsageError(f"it is damaged at `{where}`: {first['msg']}", place=place, hint=again)
