"""`history show`, `tag`, `untag` and `prune`."""

import math
import time
from pathlib import Path

from agentgate.api.run_names import locate_history
from agentgate.api.stored_runs import StoredRun, find_baseline, find_run
from agentgate.api.targets import check_output_paths
from agentgate.cli.console import Console, open_console
from agentgate.cli.history.listing import entry_data, size_of
from agentgate.errors import UsageError
from agentgate.phrase import pluralize
from agentgate.report.terminal import format_cell, format_columns
from agentgate.store.atomic_file import CompressedFile, write_file
from agentgate.store.history import History, check_tag
from agentgate.store.history_entries import NewHistoryEntry
from agentgate.store.runs import read_run_bytes
from agentgate.store.state import StateFolder

_DAY = 24 * 60 * 60


def show(*, run: str | None, out: Path | None, config: Path | None, as_json: bool) -> None:
    with open_console(as_json=as_json) as shell:
        stored = find_run(run, config)
        if out:
            check_output_paths([out], [stored.path, stored.history.path])
            write_file(out, _bytes_of(stored))
        decision, entry = stored.decide(), stored.entry
        if as_json:
            from agentgate.report.json_report import decision_to_json

            shell.print_json(decision_to_json(decision) | {"entry": entry and entry_data(entry)})
            return
        facts = [("Run", entry.id if entry else stored.name), ("Started", stored.run.started)]
        if entry:
            summary, verdict = entry.summary, entry.summary.verdict or "not judged"
            facts += [("Config", summary.config), ("From", summary.origin), ("Tags", ", ".join(entry.tags))]
            facts += [("Models", ", ".join(summary.point.models)), ("Against", entry.against or "")]
            facts += [("At the time", verdict)] * (verdict != decision.verdict)
        shell.echo(
            "\n".join(
                [*format_columns([(name, format_cell(text, 200)) for name, text in facts if text]), "\n"]
            )
        )
        shell.print_report(decision)


def tag(*, name: str, run: str | None, force: bool, config: Path | None, as_json: bool) -> None:
    with open_console(as_json=as_json) as shell:
        check_tag(name)
        stored = find_baseline(run, config)
        history, entry = stored.history, stored.entry
        if entry is None:
            from agentgate.api.local_store import summarize_run

            StateFolder(history.path.parent).prepare()
            entry = history.find_by_id(
                history.save(
                    NewHistoryEntry(
                        summarize_run(stored.run, stored.name), CompressedFile.compress([_bytes_of(stored)])
                    )
                )
            )
        assert entry is not None
        history.tag(name, entry, force=force)
        announce(shell, history, entry.id, f"Tagged {entry.id}. Use it with `--baseline {name}`.")


def untag(*, name: str, config: Path | None, as_json: bool) -> None:
    with open_console(as_json=as_json) as shell:
        history = locate_history(config)
        if (entry := history.find_by_tag(name)) is None:
            raise UsageError(f"there is no tag `{name}`", hint="`agentgate history --tagged` lists them.")
        history.untag(name)
        announce(shell, history, entry.id, f"Removed the tag `{name}` from {entry.id}")


def prune(
    *, keep: int | None, older_than: int | None, dry_run: bool, config: Path | None, as_json: bool
) -> None:
    with open_console(as_json=as_json) as shell:
        if keep is None and older_than is None:
            raise UsageError("say what to remove", hint="Give `--keep N`, `--older-than DAYS`, or both.")
        history = locate_history(config)
        before = math.inf if older_than is None else time.time() - older_than * _DAY
        gone = history.prune(keep=keep or 0, before=before, dry=dry_run)
        if as_json:
            shell.print_json({"version": 1, "dry_run": dry_run, "removed": gone, "bytes": history.size()})
        elif dry_run:
            shell.echo("\n".join([*gone, f"Would remove {pluralize(len(gone), 'run')}."]))
        else:
            shell.echo(f"Removed {pluralize(len(gone), 'run')}. The history takes {size_of(history)}.")


def announce(shell: Console, history: History, id: str, words: str) -> None:
    shell.echo(words)
    if shell.as_json:
        entry = history.find_by_id(id)
        shell.print_json({"version": 1, "run": entry and entry_data(entry)})


def _bytes_of(stored: StoredRun) -> bytes:
    return read_run_bytes(stored.path) if stored.path else stored.history.read_bytes(stored.digest)
