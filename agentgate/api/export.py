"""Exports a stored run as a signed bundle, together with its input files, audit log and report page."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from agentgate.api.stored_runs import StoredRun, find_baseline, find_run
from agentgate.api.targets import check_output_paths
from agentgate.audit import embedded
from agentgate.audit.bundle import Bundle, encode_for_bundle, find_contradiction
from agentgate.audit.bundle_inputs import collect_inputs
from agentgate.audit.excerpt import AUDIT_FOLDER, LogExcerpt
from agentgate.audit.log import AuditLog
from agentgate.audit.minisign import SecretKey
from agentgate.errors import Place, UsageError
from agentgate.files.text import read_bytes, read_text
from agentgate.record import record
from agentgate.records.provenance import InputFile
from agentgate.records.run import Run
from agentgate.records.verdict import Verdict
from agentgate.redact import Redactor
from agentgate.report.page.render import render_page
from agentgate.runner.git import run_git_bytes
from agentgate.store.atomic_file import write_file
from agentgate.store.state import STATE_FOLDER


@record
class ExportedBundle:
    """What a bundle that was just written is about, who signed it, and what it lacks."""

    run_id: str
    verdict: Verdict
    key_name: str
    warnings: Sequence[str]


def export_bundle(
    run_name: str | None,
    *,
    out: Path,
    key_file: Path,
    read_password: Callable[[], str],
    baseline: str | None,
    audit_folder: Path | None,
    whole_log: bool,
    config: Path | None,
    environment: Mapping[str, str],
    redactor: Redactor,
) -> ExportedBundle:
    """Write the bundle of the named run, or of the latest. `read_password` is only for a locked key."""
    if run_name and Path(run_name).parent.name == STATE_FOLDER:
        # A file in a state folder belongs to that project's history and audit log.
        config = config or Path(run_name).parent
    stored = find_run(run_name, config)
    if stored.run.shard:
        raise UsageError("this run is one shard, and has no verdict", hint="Export what `merge` wrote.")
    named_baseline = find_baseline(baseline, config) if baseline else None
    folders = _list_project_folders(stored)
    sources = _list_source_paths(stored, named_baseline, folders, audit_folder)
    check_output_paths([out], [key_file, Path(f"{key_file}.pub"), *sources])

    key = SecretKey.read(read_text(key_file, str(key_file)), Place(str(key_file)), read_password)
    inputs = collect_inputs(stored.run, partial(_read_versions, stored.run, folders, environment), redactor)
    log = _read_audit_log(stored, audit_folder, whole_log=whole_log)
    # The run is encoded first, because evaluating it again reprices it from today's table.
    encoded_run = encode_for_bundle(stored.run)
    decision = stored.decide(named_baseline)
    recorded_verdict = None
    if named_baseline is None:
        if problem := find_contradiction(decision, log):
            raise UsageError(problem, hint="Name the baseline that it was judged against, with `--baseline`.")
        if stored.entry:
            recorded_verdict = stored.entry.summary.verdict
    bundle = Bundle(
        decision=decision,
        run=encoded_run,
        inputs=inputs,
        audit=log,
        page=render_page(decision),
        judged_at_export=recorded_verdict != decision.verdict,
    )
    write_file(out, bundle.sign_and_pack(key, out.name))
    return ExportedBundle(stored.run.id, decision.verdict, key.public.name, list(bundle.warnings()))


def _list_project_folders(stored: StoredRun) -> list[Path]:
    """Return where the run's config may be: beside its history, or where its own command line had it."""
    config = Path(stored.run.config)
    config_folder = config if config.is_dir() else config.parent
    return list(dict.fromkeys([stored.history.path.parent.parent, config_folder]))


def _list_source_paths(
    stored: StoredRun, baseline: StoredRun | None, folders: Sequence[Path], audit_folder: Path | None
) -> list[Path | None]:
    """Return the files that the bundle is made from, none of which it may replace."""
    paths = [stored.path, stored.history.path]
    paths += [folder / file.path for folder in folders for file in stored.run.files]
    paths += (audit_folder or stored.history.path.parent / AUDIT_FOLDER).glob("*")
    if baseline:
        paths.append(baseline.path)
    return paths


def _read_versions(
    run: Run, folders: Sequence[Path], environment: Mapping[str, str], file: InputFile
) -> Iterator[bytes]:
    """Yield the versions of an input file that may be the one that the run read: on disk, then in git."""
    for folder in folders:
        path = folder / file.path
        if path.is_file():
            # Where the disk has only a Git LFS pointer, git may still have the content.
            with suppress(UsageError):
                yield read_bytes(path, str(path))
    if not run.source.commit:
        return
    git_name = f"{run.source.commit}:./{file.path}"
    for folder in folders:
        # First as git stores it, then as a checkout has it, with other line endings or out of Git LFS.
        for arguments in (("--end-of-options", "blob"), ("--filters", "--end-of-options")):
            if data := run_git_bytes(folder, environment, "cat-file", *arguments, git_name):
                yield data


def _read_audit_log(stored: StoredRun, folder: Path | None, *, whole_log: bool) -> LogExcerpt:
    """Read the log in `folder`; without one, the log that is embedded in the run, or else the project's."""
    if folder is None and stored.run.audit:
        return LogExcerpt.from_tails(embedded.extract_log(stored.run.audit))
    log = AuditLog(folder or stored.history.path.parent / AUDIT_FOLDER)
    if folder and not log.volumes():
        raise UsageError("there is no audit log in it", place=Place(str(folder)))
    return log.excerpt(stored.run, everything=whole_log)
