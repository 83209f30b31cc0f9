"""The certificate policy: which authorities every HTTPS client of agentgate trusts.

They are the system's, those that certifi ships, and any that the environment names. A named file or folder
adds to the others, and one that cannot be read is skipped.
"""

import re
import ssl
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from agentgate.logs import get_logger

logger = get_logger(__name__)

# Each of these is read by some common client: httpx, requests, curl or Node.
_CERTIFICATE_VARIABLES = (
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
)
# In a folder of certificates, OpenSSL reads only the files that are named after their subject's hash.
_HASHED_FILE_NAME = re.compile(r"[0-9a-f]{8}\.[0-9]+")


def get_tls_context(environment: Mapping[str, str]) -> ssl.SSLContext:
    """Return the TLS context for httpx and aiohttp. It is shared, so do not change it."""
    return _build_tls_context(_list_named_locations(environment))


def build_certificate_bundle(environment: Mapping[str, str]) -> bytes:
    """Return the same authorities as the text of one PEM file, for a client that takes only a file."""
    files: list[Path] = []
    for location in _list_all_locations(_list_named_locations(environment)):
        with suppress(OSError):
            files += _list_certificate_files(Path(location))
    # One damaged file would make the whole bundle unreadable, so each is tried first.
    trial_context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    contents = []
    for file in files:
        with suppress(OSError):
            trial_context.load_verify_locations(cafile=file)
            contents.append(file.read_bytes())
    return b"\n".join(contents)


def _list_named_locations(environment: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(environment[name] for name in _CERTIFICATE_VARIABLES if environment.get(name))


def _list_all_locations(named_locations: tuple[str, ...]) -> list[str]:
    import certifi  # A run over plain HTTP never needs it.

    system = ssl.get_default_verify_paths()
    locations = (system.cafile, system.capath, certifi.where(), *named_locations)
    return [location for location in dict.fromkeys(locations) if location]


def _list_certificate_files(location: Path) -> list[Path]:
    if not location.is_dir():
        return [location]
    return [file for file in location.iterdir() if _HASHED_FILE_NAME.fullmatch(file.name)]


@cache
def _build_tls_context(named_locations: tuple[str, ...]) -> ssl.SSLContext:
    """Build a context once, because loading certificates costs 300 times as much as the rest of a client."""
    context = ssl.create_default_context()
    system = ssl.get_default_verify_paths()
    for location in _list_all_locations(named_locations):
        if location in (system.cafile, system.capath):
            continue  # A default context has these already.
        try:
            if Path(location).is_dir():
                context.load_verify_locations(capath=location)
            else:
                context.load_verify_locations(cafile=location)
        except OSError as error:
            logger.debug("Skipped a certificate file that cannot be read: %s", error)
    return context
