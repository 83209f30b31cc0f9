"""`trace save`: turns a trace into a case, and adds it to a case file only if the project still loads."""

from collections.abc import Callable, Sequence
from pathlib import Path

from agentgate import canonical
from agentgate.api.context import RunContext
from agentgate.canonical import Json
from agentgate.config.project import LoadOptions
from agentgate.errors import UsageError
from agentgate.files.text import read_bytes
from agentgate.generate.case_file import append_case
from agentgate.generate.from_trace import EXPECTABLE_PARTS, build_case_from_trace
from agentgate.records.case import Case
from agentgate.records.trace import Trace
from agentgate.redact import MASK
from agentgate.store.atomic_file import write_file

_EXPECTED_PARTS = {"both": EXPECTABLE_PARTS, "output": ("output",), "tools": ("tools",), "nothing": ()}
_LOAD_OPTIONS = LoadOptions(goldens_may_be_missing=True)


def convert_trace(
    trace: Trace,
    *,
    expect: str | None,
    expected: str | None,
    case_id: str | None,
    tags: Sequence[str],
    notify: Callable[[str], None],
) -> dict[str, Json]:
    """Return the case as it is written in a file. `notify` is told about anything that had to be left out.

    `expect` names the parts of the trace that must be the same again, and `expected` replaces its output.
    """
    if expect is None and not trace.trial.is_clean_pass:
        notify("This trace did not pass, so what the agent did in it is not expected again.")
        expect = "nothing"
    parts = _EXPECTED_PARTS[expect or "both"]
    case = build_case_from_trace(trace, parts, expected)
    if case_id:
        case = {"id": case_id} | case
    if tags:
        case = case | {"tags": list(tags)}
    if MASK in canonical.to_json([trace.turns, trace.history]):
        notify(f"The input holds `{MASK}`. Put something in its place that the agent can use.")
    reply = trace.trial.reply
    if "output" in parts and expected is None and reply and MASK in canonical.to_json(reply.output):
        notify("The output is partly masked, so it is not expected again.")
    cleaned: dict[str, Json] = canonical.clean(case)
    return cleaned


def add_case_to_file(case: dict[str, Json], path: Path, config: Path, context: RunContext) -> Case | None:
    """Append the case, and return it as the project now loads it, or None if no suite reads the file.

    If the project would no longer load, this restores the file and raises `UsageError`.
    """
    try:
        old_keys = {old.key for old in context.load_project(config, _LOAD_OPTIONS).cases}
    except UsageError:
        old_keys = None
    old_content = read_bytes(path, str(path)) if path.exists() else None
    write_file(path, append_case(path, case))
    if old_keys is None:
        return None
    try:
        # Only the whole project shows whether the id is free, and whether the suite has something to check.
        cases = context.load_project(config, _LOAD_OPTIONS).cases
    except UsageError as error:
        if old_content is None:
            path.unlink()
        else:
            write_file(path, old_content)
        error.message = f"the case was not added, because {error.message}"
        error.hint += " `--id`, `--expected` and `--expect` change it."
        raise
    return next((loaded for loaded in cases if loaded.key not in old_keys), None)
