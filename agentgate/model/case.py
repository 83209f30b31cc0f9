"""Cases, as written and as loaded, and the project that holds them."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from agentgate.canonical import Json
from agentgate.errors import Place
from agentgate.model.checks import Check
from agentgate.model.config import Config
from agentgate.model.spec import Answer, Name, Names, Text, doc, spec

Key = tuple[str, str]
"""A case's suite and id."""


@spec
class WrittenCase:
    id: Annotated[Name | None, doc("Names the case in its suite; derived from the input if left out.")] = None
    input: Annotated[Answer, doc("Text or any JSON value.")]
    expected: Annotated[Answer, doc("What the output must equal, unless a check reads {{expected}}.")] = None
    checks: tuple[Any, ...] = ()
    tags: Names = ()
    known_failure: Annotated[Name | None, doc("Why it fails for now. It is run, but never blocks.")] = None
    description: Text = ""
    metadata: Annotated[Any, doc("Anything else that you keep with the case. It is ignored.")] = None


@dataclass(frozen=True, slots=True)
class Case:
    suite: str
    id: str
    input: Json
    checks: Mapping[str, Check]
    """Every check that applies, the suite's too, by the digest of its content."""
    tags: tuple[str, ...]
    known_failure: str | None
    place: Place

    @property
    def key(self) -> Key:
        return self.suite, self.id


@dataclass(frozen=True, slots=True)
class Project:
    file: Path
    config: Config
    cases: list[Case]
    secrets: tuple[str, ...]
    """Values from the environment that the config marks or uses as credentials."""

    @property
    def root(self) -> Path:
        return self.file.resolve().parent
