"""Turns a check as written in a file into one that is ready to run: validated, and with its files read."""

from collections.abc import Iterable
from pathlib import Path

from pydantic import TypeAdapter

from agentgate import canonical, limits
from agentgate.canonical import Json
from agentgate.checks.base import Check
from agentgate.checks.registry import CHECK_TYPES, AnyCheck
from agentgate.errors import Place, UsageError
from agentgate.files.fixtures import digest_fixtures
from agentgate.files.folder import Folder
from agentgate.files.validation import validate
from agentgate.files.yaml import parse_yaml
from agentgate.records.spec import to_plain_json

_CHECK_ADAPTER: TypeAdapter[Check] = TypeAdapter(AnyCheck)


class CheckLoader:
    """Loads the checks of one project. It is also their `CheckFiles`, and reads each shared file once."""

    def __init__(self, folder: Folder, *, goldens_may_be_missing: bool = False) -> None:
        self.goldens_may_be_missing = goldens_may_be_missing
        self._folder = folder
        self._texts: dict[str, str] = {}
        self._documents: dict[str, Json] = {}
        self._tree_digests: dict[str, str] = {}

    def load(self, raw: Json, place: Place) -> Check:
        """Validate a check and read its files. Raises `UsageError`."""
        check = validate(_CHECK_ADAPTER, raw, place, check_kinds=CHECK_TYPES)
        self.read_files(check, place)
        return check

    def read_files(self, check: Check, place: Place) -> None:
        """Let a check that has just been validated, and those nested in it, read their files."""
        check.read_files(self, place)
        for nested in check.nested_checks():
            self.read_files(nested, place)

    def exists(self, name: str) -> bool:
        return (self._folder.path / name).exists()

    def read_text(self, name: str, place: Place) -> str:
        if name not in self._texts:
            self._texts[name] = self._folder.read_text(name, place).replace("\r\n", "\n")
        return self._texts[name]

    def read_yaml(self, name: str, place: Place) -> Json:
        if name not in self._documents:
            document = parse_yaml(self.read_text(name, place), self._folder.display_name(name))
            self._documents[name] = to_plain_json(document)
        return self._documents[name]

    def digest_code(self, names: Iterable[str]) -> list[str]:
        digests = []
        for name in filter(self._is_source_file, names):
            data = (self._folder.path / name).read_bytes().replace(b"\r\n", b"\n")
            digests.append(canonical.sha256(data)[:16])
        return digests

    def digest_tree(self, name: str, place: Place) -> str:
        path = self._folder.path / name
        # A link leads to an interpreter or a binary, which differs from machine to machine.
        if name not in self._tree_digests and not path.is_symlink():
            try:
                self._tree_digests[name] = digest_fixtures(path)
            except (OSError, ValueError) as error:
                cause = getattr(error, "strerror", error)
                raise UsageError(f"`{name}` cannot be part of a check: {cause}", place=place) from None
        return self._tree_digests.get(name, "")

    def _is_source_file(self, name: str) -> bool:
        path = self._folder.path / name
        try:
            if Path(name).is_absolute() or not path.is_file():
                return False
            # A link or a large file is an interpreter or a binary, which differs from machine to machine.
            return not path.is_symlink() and path.stat().st_size < limits.MB
        except (OSError, ValueError):
            return False
