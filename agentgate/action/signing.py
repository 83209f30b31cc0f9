"""The action's signing key, and hiding it from the processes that the action starts."""

import os
import sys
from dataclasses import field
from typing import TYPE_CHECKING

from agentgate.errors import Place, UsageError
from agentgate.record import record

if TYPE_CHECKING:
    from agentgate.audit.minisign import SecretKey

_PR_SET_DUMPABLE = 4
# A shorter password could be part of any other value by chance, so it must match a value exactly.
_MIN_SUBSTRING_LENGTH = 8


@record
class SigningInputs:
    """The inputs `signing-key` and `signing-key-password`."""

    key: str = field(default="", repr=False)
    password: str = field(default="", repr=False)

    @property
    def secrets(self) -> list[str]:
        """The values to keep secret. Of the key file that is the base64 at its end, and not its comment."""
        return [secret for secret in (*self.key.split()[-1:], self.password) if secret]

    def load_key(self) -> "SecretKey | None":
        """Return the key, or None if none was given.

        Raises `UsageError` for a key that cannot sign. Otherwise the job would be green without its bundle,
        and nobody would notice until an audit.
        """
        if not self.key:
            return None
        from agentgate.audit.minisign import SecretKey

        return SecretKey.read(self.key, Place("the input `signing-key`"), self._require_password)

    def appears_in(self, value: str) -> bool:
        """Return whether the value of an environment variable holds the key or its password."""
        return any(
            value.strip() == secret or (len(secret) >= _MIN_SUBSTRING_LENGTH and secret in value)
            for secret in self.secrets
        )

    def _require_password(self) -> str:
        if not self.password:
            raise UsageError("the signing key has a password", hint="Give it as `signing-key-password`.")
        return self.password


def hide_from_child_processes(signing: SigningInputs) -> None:
    """Wipe the key and its password from this process's environment, and protect its memory.

    Whatever environment a child is given, it can read its parent's initial one, and its memory, under /proc.
    """
    if not signing.secrets:
        return
    import ctypes

    libc = ctypes.CDLL(None)
    libc.getenv.restype = ctypes.c_void_p
    for name, value in list(os.environ.items()):
        if signing.appears_in(value):
            # Removing a variable leaves its text where the kernel put it, and /proc shows that memory.
            ctypes.memset(libc.getenv(os.fsencode(name)), 0, len(os.fsencode(value)))
            del os.environ[name]
    if sys.platform == "linux":
        # Reading this process's memory now takes CAP_SYS_PTRACE, which Docker does not grant even to root.
        zero = ctypes.c_ulong(0)
        libc.prctl(_PR_SET_DUMPABLE, zero, zero, zero, zero)
