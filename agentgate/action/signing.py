"""The signing key: taken out of the process's environment before anything else is started."""

import os
import sys
from dataclasses import field
from typing import TYPE_CHECKING

from agentgate.errors import Place, UsageError
from agentgate.record import record

if TYPE_CHECKING:
    from agentgate.audit.minisign import SecretKey

_PR_SET_DUMPABLE = 4


@record
class Signing:
    key: str = field(default="", repr=False)
    password: str = field(default="", repr=False)

    @property
    def secrets(self) -> list[str]:
        """The key's last line is its base64, and the line before is only a comment."""
        return list(filter(None, [*self.key.split()[-1:], self.password]))

    def opened(self) -> "SecretKey | None":
        """Raises `UsageError`: a green job without its bundle would be noticed only at the audit."""
        if not self.key:
            return None
        from agentgate.audit.minisign import SecretKey

        return SecretKey.read(self.key, Place("the input `signing-key`"), self._password)

    def _password(self) -> str:
        if not self.password:
            raise UsageError("the signing key has a password", hint="Give it as `signing-key-password`.")
        return self.password

    def is_in(self, value: str) -> bool:
        # A password may be so short that every other value has it by chance.
        return any(
            value.strip() == secret or (len(secret) > 7 and secret in value) for secret in self.secrets
        )


def hide(signing: Signing) -> None:
    """A child can read its parent's first environment and its memory under /proc, whatever it was handed."""
    if not signing.secrets:
        return
    import ctypes

    libc = ctypes.CDLL(None)
    libc.getenv.restype = ctypes.c_void_p
    for name, value in list(os.environ.items()):
        if signing.is_in(value):
            # Removing a variable leaves its text where the kernel put it, and /proc shows that.
            ctypes.memset(libc.getenv(os.fsencode(name)), 0, len(os.fsencode(value)))
            del os.environ[name]
    if sys.platform == "linux":
        # Reading this process's memory now takes CAP_SYS_PTRACE, which Docker does not grant even to root.
        libc.prctl(_PR_SET_DUMPABLE, *[ctypes.c_ulong(0)] * 4)
