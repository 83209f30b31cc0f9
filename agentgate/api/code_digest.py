"""A digest of everything in a checkout that could hold a deadline, which documents and comments cannot.

While it equals the baseline's, no tape needs to be played at its recorded speed.
"""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from agentgate import limits
from agentgate.api.run_inputs import list_variables, walk_files
from agentgate.runner.git import REGENERATED, SOURCE_FILE, GitFailed, list_git_paths
from agentgate.runner.request import RunRequest

# Any other file in Markdown may be a prompt or a skill that states its own time limit.
_NEVER_READ = re.compile(
    r"(?i).*\.(?:png|jpe?g|gif|svg)"
    r"|(?:readme|licen[cs]e|changelog|contributing|code_of_conduct)(?:\.(?:txt|mdx?|rst|adoc))?"
)
_PAGE_PATH = re.compile(r"(?i)(?:.*/)?(?:docs?|documentation)/.*\.(?:mdx?|rst|adoc)")
_PAGE_NAME_END = re.compile(rb"\.(?:mdx?|rst|adoc)\b")
_FRONT_MATTER = re.compile(rb"(?ms)(?:\xef\xbb\xbf)?(---|\+\+\+)\s.*?^\1")
# A mark that is followed by a quote may be inside a string, so that line is kept whole.
_HASH_COMMENT = re.compile(rb"(?m)^[ \t]*#.*|[ \t]#[^'\"\n]*$")
_SLASH_COMMENT = re.compile(rb"(?m)^[ \t]*//.*|[ \t]//[^'\"`\n]*$")
_COMMENTS = {
    **dict.fromkeys((".py", ".sh", ".yaml", ".yml", ".toml"), _HASH_COMMENT),
    **dict.fromkeys((".js", ".mjs", ".cjs", ".ts", ".mts", ".cts", ".go"), _SLASH_COMMENT),
}
# A variable counts if its value or its name suggests a duration. Keys and tokens differ from job to job.
_DURATION = re.compile(r"(?:PT)?(?:[\d.]++ ?[a-zA-Z]{0,7} ?){1,3}")
_DEADLINE_WORD = re.compile(r"(?i)time.?out|deadline|time.?limit")
_MAX_FILES = 10_000
_MAX_BYTES = 256 * limits.MB
_MAX_NAME_BYTES = 255
_DIGEST_LENGTH = 16


def digest_code(request: RunRequest) -> str:
    """Return the digest, or an empty string if the checkout is too large or cannot be read."""
    listed = _list_files(request)
    if len(listed) > _MAX_FILES:
        return ""
    own_files = {os.path.abspath(file) for file in request.own_files}  # noqa: PTH100 - links stay as they are
    files = [Path(file) for file in sorted(set(listed) - own_files)]
    try:
        files = [file for file in files if not _NEVER_READ.fullmatch(file.name) and file.exists()]
        if sum(file.stat().st_size for file in files) > _MAX_BYTES:
            return ""
        entries = sorted(_digest_files(request, files))
    except (OSError, GitFailed):
        return ""
    # They are masked, since a secret that is a short number could be guessed from its digest.
    variables = [
        (name, request.redactor(value))
        for name, value in list_variables(request)
        if _DURATION.fullmatch(value) or _DEADLINE_WORD.search(f"{name} {value}")
    ]
    prompts = [hashlib.sha256(file.data).digest() for file in request.project.files if file.role == "agent"]
    return hashlib.sha256(ascii([variables, prompts, entries]).encode()).hexdigest()[:_DIGEST_LENGTH]


def _digest_files(request: RunRequest, files: Iterable[Path]) -> Iterator[tuple[str, str]]:
    """Yield the name and a digest of each file that counts. Raises `OSError` or `GitFailed`."""
    pages = {}
    mentions = bytearray()
    for file in files:
        name = os.path.relpath(file, request.project.root)
        if _PAGE_PATH.fullmatch(name) and file.is_file():
            pages[name] = file
            continue
        content = _read_code(request, file)
        if SOURCE_FILE.fullmatch(name):
            for match in _PAGE_NAME_END.finditer(content):
                mentions += content[max(match.start() - _MAX_NAME_BYTES, 0) : match.end()]
        yield name, hashlib.sha256(content).hexdigest()
    # Of a page of the docs only the front matter counts, unless the code names the page.
    for name, file in pages.items():
        content = file.read_bytes()
        if os.fsencode(file.name) not in mentions:
            front_matter = _FRONT_MATTER.match(content)
            content = front_matter[0] if front_matter else b""
        if content:
            yield name, hashlib.sha256(content).hexdigest()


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


def _read_code(request: RunRequest, file: Path) -> bytes:
    """Return what counts of a file. Raises `OSError` or `GitFailed`."""
    if not file.is_file():
        # It is a submodule, or a link to a folder.
        return os.fsencode(" ".join(list_git_paths(file, request.environment, "ls-files", "--stage")))
    if file.stat().st_size > limits.MB:
        with file.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").digest()
    content = file.read_bytes()
    if comment := _COMMENTS.get(file.suffix):
        return b"\n".join(filter(None, map(bytes.rstrip, comment.sub(b"", content).splitlines())))
    return content
