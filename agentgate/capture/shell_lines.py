"""Lists the programs in a line for the shell, so that a listener in one does not vouch for the others."""

import re
import shlex
import shutil
from pathlib import Path

from agentgate.capture.ignore_list import is_system_utility

_WORD_PART = r"""'[^']*'|"(?:\\.|[^"\\])*"|`[^`]*`|\$\(\([^()]*\)\)|\$\([^()]*\)|\\.|[^\s;&|()<>'"`\\]"""
_TOKEN = re.compile(
    r"#.*|(?P<redirection>(?!<<)[\d&]?[<>]>?&?)|(?P<separator>[;&|()\n])"
    rf"|(?P<word>(?:{_WORD_PART})+)|(?P<unknown>\S)"
)
_SUBSTITUTION = re.compile(r"\$\((?!\()([^)]*)|`([^`]*)`")
_ASSIGNMENT = re.compile(r"\w+=")
_PREFIXES = frozenset("! { } do done elif else exec fi if then time until while".split())  # noqa: SIM905
_BUILTINS = frozenset(": [ [[ cd echo exit export for read set umask unset wait".split())  # noqa: SIM905
_SOURCING = (".", "source")
_INTERPRETER = re.compile(r"(?:python|pypy|node)[\d.]*(?:js)?")
_SHEBANG_BYTES = 256


def split_programs(line: str, search_path: str) -> tuple[list[str], list[str]] | None:
    """Return the programs that a listener's hello vouches for, and those that it does not.

    Plain system utilities are left out. A lone program may launch Python or Node, as `uv` does, so it is
    vouched for. The result is None for a line that cannot be split, or whose work is all in a sourced file.
    """
    try:
        names = _list_commands(line)
    except ValueError:
        return None
    found = dict.fromkeys(
        shutil.which(name, path=search_path) or name for name in names if name not in _SOURCING
    )
    programs = [program for program in found if not is_system_utility(program)]
    if not programs and any(name in _SOURCING for name in names):
        return None
    vouched = [program for program in programs if len(programs) == 1 or _runs_python_or_node(program)]
    return vouched, [program for program in programs if program not in vouched]


def _list_commands(line: str) -> list[str]:
    """Return the first word of each command that is not the shell's own. Raises `ValueError`."""
    names = []
    expects_command, is_redirected = True, False
    for token in _TOKEN.finditer(line.replace("\\\n", "")):
        if token["unknown"]:
            raise ValueError("the line has a here-document, or quotes that do not close")
        if token["separator"]:
            expects_command = True
        elif word := token["word"]:
            for in_brackets, in_backticks in _SUBSTITUTION.findall(_drop_single_quoted(word)):
                names += _list_commands(in_brackets or in_backticks)
            if expects_command and not (is_redirected or word in _PREFIXES or _ASSIGNMENT.match(word)):
                names.append(shlex.split(word)[0])
                expects_command = False
        is_redirected = bool(token["redirection"])
    return [name for name in names if name not in _BUILTINS]


def _drop_single_quoted(word: str) -> str:
    return "".join(part for part in re.findall(_WORD_PART, word) if not part.startswith("'"))


def _runs_python_or_node(program: str) -> bool:
    """Whether it is one of those interpreters, or a script whose first line names one."""
    if _INTERPRETER.fullmatch(Path(program).name):
        return True
    try:
        with Path(program).open(encoding="utf-8", errors="replace") as file:
            first_line = file.readline(_SHEBANG_BYTES)
    except OSError:
        return False
    return first_line.startswith("#!") and bool(_INTERPRETER.search(first_line))
