"""A digest of everything in a checkout that could hold a deadline, which documents and comments cannot.

While it equals the baseline's, no tape needs to be played at its recorded speed.
"""

import hashlib
import os
import re
from itertools import islice
from pathlib import Path

from agentgate import limits
from agentgate.api.run_inputs import list_variables, walk_files
from agentgate.runner.git import REGENERATED, GitFailed, list_git_paths
from agentgate.runner.request import RunRequest

_DOCUMENT = re.compile(
    r"(?i).*\.(?:mdx?|rst|adoc|png|jpe?g|gif|svg)|(?:readme|licen[cs]e|changelog)(?:\.txt)?"
)
# A mark that is followed by a quote may be inside a string, so that line is kept whole.
_HASH_COMMENT = re.compile(rb"(?m)^[ \t]*#.*|[ \t]#[^'\"\n]*$")
_SLASH_COMMENT = re.compile(rb"(?m)^[ \t]*//.*|[ \t]//[^'\"`\n]*$")
_COMMENTS = {
    **dict.fromkeys((".py", ".sh", ".yaml", ".yml", ".toml"), _HASH_COMMENT),
    **dict.fromkeys((".js", ".mjs", ".cjs", ".ts", ".mts", ".cts", ".go"), _SLASH_COMMENT),
}
# Only variables with a value such as `30` or `1.5s` count. Keys and tokens differ from job to job.
_DURATION = re.compile(r"[\d.]+ ?[a-z]{0,7}")
_MAX_FILES = 10_000
_DIGEST_LENGTH = 16


def digest_code(request: RunRequest) -> str:
    """Return the digest, or an empty string if the checkout is too large or cannot be read."""
    files = _list_files(request)
    if len(files) > _MAX_FILES:
        return ""
    durations = [item for item in list_variables(request) if _DURATION.fullmatch(item[1])]
    digest = hashlib.sha256(ascii(durations).encode())
    own_files = {os.path.abspath(file) for file in request.own_files}  # noqa: PTH100 - links stay as they are
    for file in sorted(set(files) - own_files):
        try:
            content = _read_code(request, Path(file))
        except (OSError, GitFailed):
            return ""
        if content is not None:
            name = os.path.relpath(file, request.project.root)
            digest.update(os.fsencode(name) + hashlib.sha256(content).digest())
    return digest.hexdigest()[:_DIGEST_LENGTH]


def _list_files(request: RunRequest) -> list[str]:
    root = request.project.root
    try:
        flags = ("--cached", "--others", "--exclude-standard", "--", ":/")
        names = list_git_paths(root, request.environment, "ls-files", *flags)
    except GitFailed:
        names = []
    files = [root / name for name in names if not REGENERATED.search(name)]
    if all(name.startswith("../") for name in names):
        # There is no git, or it ignores the project's folder.
        files += islice(walk_files(root), _MAX_FILES + 1)
    return [os.path.abspath(file) for file in files]  # noqa: PTH100


def _read_code(request: RunRequest, file: Path) -> bytes | None:
    """Return what counts of a file, or None if nothing does. Raises `OSError` or `GitFailed`."""
    if _DOCUMENT.fullmatch(file.name) or not file.exists():
        return None
    if not file.is_file():
        # It is a submodule, or a link to a folder.
        return os.fsencode(" ".join(list_git_paths(file, request.environment, "ls-files", "--stage")))
    if (size := file.stat().st_size) > limits.MB:
        return str(size).encode()
    content = file.read_bytes()
    if comment := _COMMENTS.get(file.suffix):
        return b"\n".join(filter(None, map(bytes.rstrip, comment.sub(b"", content).splitlines())))
    return content
