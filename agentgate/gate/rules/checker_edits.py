"""Finds the changes to files that the user's checkers load. Such a change can make any reply pass."""

from agentgate.records.run import Run

_CODE_SUFFIXES = (".py", ".js", ".mjs", ".cjs", ".ts", ".mts", ".cts", ".sh")


def find_checker_edits(run: Run, baseline: Run | None) -> list[str]:
    edited = set(run.edited_checker_files)
    # An older baseline would blame this change for what the default branch has done to a checker since.
    if baseline and not (run.terms and run.terms.policy and run.terms.commit != baseline.source.commit):
        edited |= _compare_digests(run, baseline)
    return sorted(edited)


def _compare_digests(run: Run, baseline: Run) -> set[str]:
    edited = set()
    for checker, files in run.checker_files.items():
        before = baseline.checker_files.get(checker, {})
        edited |= {path for path, digest in files.items() if before.get(path, digest) != digest}
        # What a checker loads can depend on the reply, so a new file counts only in place of an old one.
        if any(path.endswith(_CODE_SUFFIXES) for path in before.keys() - files.keys()):
            edited |= {path for path in files.keys() - before.keys() if path.endswith(_CODE_SUFFIXES)}
    return edited
