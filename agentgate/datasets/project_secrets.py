"""Completes a loaded project's secrets from its `.env` files, and takes secrets out of case ids and tags."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from agentgate import canonical
from agentgate.config.project import Project
from agentgate.errors import UsageError
from agentgate.files.dotenv import list_dotenv_files, read_dotenv
from agentgate.records.case import Case
from agentgate.redact import MASK
from agentgate.secret_values import find_dotenv_secrets, find_secret_parts, find_secrets

# A shorter secret may be an ordinary word, such as the password `postgres`, and masking it in an id would
# make that case look new.
_MIN_SECRET_LENGTH_IN_ID = 12
_DERIVED_ID = re.compile(r"[a-z0-9-]+-([0-9a-f]{10})")
# A derived id is made of words from this much of the input, where a secret may begin.
_DERIVED_ID_CHARACTERS = 80


def with_all_secrets(project: Project, environment: Mapping[str, str]) -> Project:
    """Return the project with every secret that it may meet, and with none in a case's id or tags."""
    secrets = [*project.secrets, *_read_dotenv_secrets(project)]
    secrets += [part for secret in secrets for part in find_secret_parts(secret, is_secret=True)]
    long_secrets = {
        secret for secret in (*secrets, *find_secrets(environment)) if len(secret) >= _MIN_SECRET_LENGTH_IN_ID
    }
    return replace(project, secrets=tuple(secrets), cases=_mask_labels(project.cases, long_secrets))


def _read_dotenv_secrets(project: Project) -> Iterator[str]:
    for file in list_dotenv_files(project.file.parent):
        # A file that is encrypted, or that we may not read, cannot be read by the agent either.
        with suppress(UsageError):
            variables = read_dotenv(file)
            yield from find_dotenv_secrets(variables)
            yield from (variables[name] for name in project.config.secrets if name in variables)


def _mask_labels(cases: list[Case], secrets: set[str]) -> list[Case]:
    """Ids and tags name a case in every report and file, so they are masked once, as it is loaded."""
    if not secrets:
        return cases
    text = "\n".join(label for case in cases for label in (case.id, *case.tags, _start_of_input(case)))
    found = [secret for secret in secrets if secret[:_MIN_SECRET_LENGTH_IN_ID] in text]
    if not found:
        return cases
    found.sort(key=len, reverse=True)
    return [_mask_case(case, found) for case in cases]


def _start_of_input(case: Case) -> str:
    first_turn = case.turns[0]
    if not isinstance(first_turn, str):
        return ""
    return first_turn[: _DERIVED_ID_CHARACTERS + _MIN_SECRET_LENGTH_IN_ID]


def _mask_case(case: Case, secrets: Sequence[str]) -> Case:
    def mask(label: str) -> str:
        for secret in secrets:
            label = label.replace(secret, MASK)
        return label

    case_id = mask(case.id)
    if case_id != case.id:
        # Two ids that differ only in their secrets must stay apart.
        case_id += f"-{canonical.digest(case.id)[:4]}"
    elif (derived := _DERIVED_ID.fullmatch(case.id)) and any(
        secret[:_MIN_SECRET_LENGTH_IN_ID] in _start_of_input(case) for secret in secrets
    ):
        case_id = f"case-{derived[1]}"
    return replace(case, id=case_id, tags=tuple(map(mask, case.tags)))
