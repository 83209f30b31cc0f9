"""The hosts and programs that are known to call no model, so that leaving them unread hides nothing."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

_SYSTEM_FOLDERS = frozenset({"/bin", "/sbin", "/usr/bin", "/usr/sbin", "/usr/local/bin", "/opt/homebrew/bin"})
# Libraries run several of these on import, to learn about the machine. Shells and HTTP clients are left out.
_SYSTEM_UTILITIES = frozenset(
    """
    arch awk base64 basename cat chmod cmp cp cut date df diff dirname du echo false file find free getconf
    git grep gunzip gzip head hostname id ioreg jq ldconfig ldd ln ls lsb_release lscpu md5sum mkdir mktemp
    mv nproc printenv printf ps pwd readlink realpath rg rm rmdir sed seq sha256sum sleep sort stat sw_vers
    sysctl tail tar tee test touch tr true uname uniq unzip uptime wc which whoami zip
    """.split()  # noqa: SIM905 - a list would take seventy lines
)
# tsx runs esbuild whenever a TypeScript file is not in its cache.
_TYPESCRIPT_COMPILER = re.compile(r"/node_modules/(?:@esbuild/[\w-]+|esbuild)/bin/esbuild$")


def is_system_utility(program: str) -> bool:
    """Whether an executable is one of the machine's own plain tools, such as `ls` or `git`."""
    path = PurePosixPath(program)
    return path.name in _SYSTEM_UTILITIES and str(path.parent) in _SYSTEM_FOLDERS


class IgnoreList:
    """The entries of `observe.ignore`. Each is a host, a `host:port` or a program, and may hold a `*`."""

    def __init__(self, entries: Iterable[str]) -> None:
        self._patterns = [entry.lower() for entry in entries]

    def has_address(self, address: str) -> bool:
        """Whether a `host:port` is listed, with its port or without."""
        return self._has_any(address, address.rpartition(":")[0])

    def has_program(self, program: str) -> bool:
        """Whether an executable is listed by its name or its path, or is known to call no model."""
        is_known = is_system_utility(program) or bool(_TYPESCRIPT_COMPILER.search(program))
        return is_known or self._has_any(program, PurePosixPath(program).name)

    def _has_any(self, *names: str) -> bool:
        return any(fnmatchcase(name.lower(), pattern) for pattern in self._patterns for name in names)
