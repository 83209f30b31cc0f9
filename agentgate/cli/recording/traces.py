"""`trace show`, `trace diff` and `trace save`."""

import json
import os
import shlex
from contextlib import suppress
from pathlib import Path

from agentgate import canonical
from agentgate.api import trace_diff, tracing
from agentgate.canonical import Json
from agentgate.cli.console import Console, open_console
from agentgate.config.project import LoadOptions
from agentgate.datasets.project import find_config
from agentgate.errors import Place, UsageError
from agentgate.files.text import read_bytes
from agentgate.generate.from_trace import EXPECTABLE_PARTS, build_case_from_trace, is_clean_pass
from agentgate.records.case import CaseKey
from agentgate.records.spec import dump_spec
from agentgate.records.trace import Trace
from agentgate.redact import MASK
from agentgate.report.trace import format_trace
from agentgate.store.atomic_file import write_file
from agentgate.store.traces import encode_trace, list_trace_files, read_trace, trace_folder

_EXPECTS = {"both": EXPECTABLE_PARTS, "output": ("output",), "tools": ("tools",), "nothing": ()}


def show(*, name: str | None, config: Path, verbose: bool, as_json: bool) -> None:
    with open_console(as_json=as_json) as shell:
        present(shell, _found(name, config), None, verbose=verbose)


def diff(*, old: str | None, new: str | None, config: Path, as_json: bool) -> None:
    with open_console(as_json=as_json) as shell:
        pair = _found(old, config, back=2), _found(new, config)
        if as_json:
            shell.print_json(trace_diff.diff_traces(*pair))
        else:
            shell.echo("\n".join(trace_diff.format_trace_diff(*pair)))


def save(
    *,
    name: str | None,
    config: Path,
    to: Path | None,
    case_id: str | None,
    tags: tuple[str, ...],
    expected: str | None,
    expect: str | None,
) -> None:
    with open_console(as_json=False) as shell:
        trace = _found(name, config)
        if expect is None and not is_clean_pass(trace.trial):
            shell.echo(
                "This trace did not pass, so what the agent did in it is not expected again.", err=True
            )
        expects = _EXPECTS[expect or ("both" if is_clean_pass(trace.trial) else "nothing")]
        case = build_case_from_trace(trace, expects, expected)
        case = ({"id": case_id} if case_id else {}) | case | ({"tags": list(tags)} if tags else {})
        if MASK in canonical.to_json([trace.turns, trace.history]):
            shell.echo(
                f"The input holds `{MASK}`. Put something in its place that the agent can use.", err=True
            )
        if "output" in expects and expected is None and MASK in canonical.to_json(_output(trace)):
            shell.echo("The output is partly masked, so it is not expected again.", err=True)
        _add(shell, canonical.clean(case), to, config)


def present(shell: Console, trace: Trace, file: Path | None, *, verbose: bool) -> None:
    if shell.as_json:
        reply = trace.trial.reply
        calls = dump_spec(reply.tool_calls) if reply else None
        summary = {"verdict": tracing.trace_verdict(trace), "output": _output(trace), "tool_calls": calls}
        shell.print_json(json.loads(encode_trace(trace)) | summary | {"file": file and str(file)})
        return
    shell.echo("\n".join(format_trace(trace, whole=verbose)))
    if file:
        shell.echo(f"Kept as {file}")


def _output(trace: Trace) -> Json:
    return trace.trial.reply.output if trace.trial.reply else None


def _found(name: str | None, config: Path, *, back: int = 1) -> Trace:
    """A file; or of the project's traces the one whose id begins or ends so, or one of the latest."""
    if name == "":
        raise UsageError("the trace's name is empty", hint="Give a trace's file, or its id.")
    if name is not None and (os.path.lexists(name) or "/" in name or name.endswith(".json")):
        return read_trace(Path(name))
    file = config / "agentgate.yaml" if config.is_dir() else config
    with suppress(UsageError):
        file = find_config(config)
    files = list_trace_files(folder := trace_folder(file))
    if name is None:
        if len(files) < back:
            what = "there is only one trace" if files else "there is no trace yet"
            raise UsageError(what, place=Place(str(folder)), hint="Make one with `agentgate trace`.")
        return read_trace(files[-back])
    files = [path for path in files if path.stem.startswith(name) or path.stem.endswith(name)]
    if len(files) != 1:
        what = f"`{name}` names {len(files):,} traces" if files else f"there is no trace `{name}`"
        raise UsageError(what, place=Place(str(folder)), hint="Give a trace's file, or its id.")
    return read_trace(files[0])


def _add(shell: Console, case: dict[str, Json], to: Path | None, config: Path) -> None:
    from agentgate.generate.case_file import append_case, format_case_as_yaml

    if to is None:
        shell.echo(format_case_as_yaml(case).rstrip("\n"))
        return
    before, old = _cases(shell, config), read_bytes(to, str(to)) if to.exists() else None
    write_file(to, append_case(to, case))
    try:
        # Only the project knows whether the id is free, and whether its suite has something to check.
        now = (
            []
            if before is None
            else shell.load_project(config, LoadOptions(goldens_may_be_missing=True)).cases
        )
    except UsageError as error:
        to.unlink() if old is None else write_file(to, old)
        error.message = f"the case was not added, because {error.message}"
        error.hint += " `--id`, `--expected` and `--expect` change it."
        raise
    added = next((case for case in now if case.key not in (before or ())), None)
    if added:
        shell.echo(f"Added `{added.id}` to {to}. Try it: agentgate run --case {shlex.quote(added.id)}")
    else:
        shell.echo(f"Added the case to {to}. It runs once a suite names that file under `cases`.")


def _cases(shell: Console, config: Path) -> set[CaseKey] | None:
    """None without a project that loads."""
    try:
        return {
            case.key for case in shell.load_project(config, LoadOptions(goldens_may_be_missing=True)).cases
        }
    except UsageError:
        return None
