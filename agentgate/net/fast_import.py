"""Imports aiohttp when it is first needed, by a faster route where agentgate owns the process.

On import, aiohttp builds two default TLS contexts, and each reads every root certificate. That takes an
eighth of a short run and is of no use to us, because our clients bring their own context. Skipping it leaves
aiohttp's defaults without any roots for the rest of the process, so only the CLI and the action ask for it.
"""

import os
import sys
from importlib import import_module

_ROOTS_VARIABLE = "SSL_CERT_FILE"
_skips_default_roots = False


def skip_default_aiohttp_roots() -> None:
    """Make `load_aiohttp` take the faster route. Only a program that owns its process may call this."""
    global _skips_default_roots
    _skips_default_roots = True


def load_aiohttp() -> None:
    """Import aiohttp. Call this before importing a module that uses it."""
    if not _skips_default_roots or "aiohttp" in sys.modules:
        import_module("aiohttp")
        return
    # OpenSSL sees what `putenv` sets, while `os.environ` keeps the value to put back.
    os.putenv(_ROOTS_VARIABLE, os.devnull)
    try:
        import_module("aiohttp")
    finally:
        if _ROOTS_VARIABLE in os.environ:
            os.putenv(_ROOTS_VARIABLE, os.environ[_ROOTS_VARIABLE])
        else:
            os.unsetenv(_ROOTS_VARIABLE)
