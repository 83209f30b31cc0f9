"""`export`."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from agentgate.api.stored_runs import StoredRun, find_baseline, find_run
from agentgate.api.targets import check_output_paths
from agentgate.audit import embedded
from agentgate.audit.bundle import Bundle, find_contradiction
from agentgate.audit.bundle_inputs import collect_inputs
from agentgate.audit.excerpt import AUDIT_FOLDER, LogExcerpt
from agentgate.audit.log import AuditLog
from agentgate.cli.console import Console, open_console
from agentgate.cli.evidence.keys import secret_key
from agentgate.errors import Place, UsageError
from agentgate.files.text import read_bytes
from agentgate.records.provenance import InputFile
from agentgate.records.run import Run
from agentgate.report.page.render import render_page
from agentgate.report.terminal import format_cell
from agentgate.runner.git import run_git_bytes
from agentgate.store.atomic_file import write_file
from agentgate.store.runs import encode_run
from agentgate.store.state import STATE_FOLDER


def export(
    *,
    run: str | None,
    key: Path,
    out: Path,
    baseline: str | None,
    audit: Path | None,
    whole_log: bool,
    config: Path | None,
) -> None:
    with open_console(as_json=False) as shell:
        if run and Path(run).parent.name == STATE_FOLDER:
            config = config or Path(run).parent
        stored = find_run(run, config)
        if stored.run.shard:
            raise UsageError("this run is one shard, and has no verdict", hint="Export what `merge` wrote.")
        against = find_baseline(baseline, config) if baseline else None
        folders = _folders(stored)
        taken = [folder / file.path for folder in folders for file in stored.run.files]
        taken += filter(None, [against.path if against else None, stored.history.path])
        taken += (audit or stored.history.path.parent / AUDIT_FOLDER).glob("*")
        check_output_paths([out], [key, Path(f"{key}.pub"), stored.path, *taken])
        signer = secret_key(shell, key)
        inputs = collect_inputs(stored.run, partial(_versions, shell, stored.run, folders), shell.redact)
        log = _log(stored, audit, everything=whole_log)
        # Before it is judged again, which prices it from today's table.
        record = encode_run(embedded.with_head_only(stored.run))
        decision = stored.decide(against)
        recorded = stored.entry.summary.verdict if stored.entry and not against else None
        if not against and (problem := find_contradiction(decision, log)):
            hint = "Name the baseline that it was judged against, with `--baseline`."
            raise UsageError(problem, hint=hint)
        bundle = Bundle(
            decision=decision,
            run=record,
            inputs=inputs,
            audit=log,
            page=render_page(decision),
            judged_at_export=recorded != decision.verdict,
        )
        write_file(out, bundle.sign_and_pack(signer, out.name))
        for warning in bundle.warnings():
            shell.warn(warning)
        what = f"the run {format_cell(stored.run.id)} ({decision.verdict})"
        shell.echo(f"Wrote {out}: {what}, signed by {signer.public.name}.")


def _folders(stored: StoredRun) -> list[Path]:
    """Where the run's config may be: beside its history, or where its own command line had it."""
    named = Path(stored.run.config)
    return list(dict.fromkeys([stored.history.path.parent.parent, named if named.is_dir() else named.parent]))


def _versions(shell: Console, run: Run, folders: Sequence[Path], file: InputFile) -> Iterator[bytes]:
    for path in (folder / file.path for folder in folders):
        if path.is_file():
            yield read_bytes(path, str(path))
    for folder in folders if run.source.commit else ():
        name = f"{run.source.commit}:./{file.path}"
        # As git holds it, and as a checkout has it: with other line ends, or out of Git LFS.
        for form in (("--end-of-options", "blob"), ("--filters", "--end-of-options")):
            if data := run_git_bytes(folder, shell.environment, "cat-file", *form, name):
                yield data


def _log(stored: StoredRun, folder: Path | None, *, everything: bool) -> LogExcerpt:
    if folder is None and stored.run.audit:
        return LogExcerpt.from_tails(embedded.extract_log(stored.run.audit))
    log = AuditLog(folder or stored.history.path.parent / AUDIT_FOLDER)
    if folder and not log.volumes():
        raise UsageError("there is no audit log in it", place=Place(str(folder)))
    return log.excerpt(stored.run, everything=everything)
