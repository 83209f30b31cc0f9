"""Assembles a `Project` from a parsed config: validates it, and builds the cases of each suite."""

import copy
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from pydantic import TypeAdapter

from agentgate.agents.settings import AgentSettings
from agentgate.canonical import Json
from agentgate.checks.contracts import Contract
from agentgate.checks.loader import CheckLoader
from agentgate.checks.registry import CHECK_TYPES
from agentgate.config.placeholders import resolve_assertion
from agentgate.config.project import LoadOptions, Project
from agentgate.config.settings import Config, Suite
from agentgate.datasets.attachments import AttachmentLoader, reject_undeliverable_attachments
from agentgate.datasets.case_files import read_case_rows
from agentgate.datasets.cases import CaseBuilder
from agentgate.datasets.columns import ColumnMapping
from agentgate.datasets.environments import EnvironmentLoader, SuiteEnvironments, list_levels
from agentgate.datasets.mocks import reject_mocks_of_unknown_tools, reject_unsupported_mocks
from agentgate.errors import Place, UsageError
from agentgate.files.folder import Folder
from agentgate.files.text import LocatedValue, locate
from agentgate.files.validation import suggest_name, validate
from agentgate.phrase import pluralize
from agentgate.records.case import Case
from agentgate.records.provenance import FileRole, LoadedFile

_CONFIG = TypeAdapter(Config)


def assemble_project(
    file: Path,
    document: dict[str, Json],
    options: LoadOptions,
    imported_rows: Mapping[str, Iterable[LocatedValue]] | None = None,
) -> Project:
    """Return the project that a parsed config describes. Raises `UsageError`.

    `imported_rows` holds the cases of suites whose files an importer has already read, by suite name.
    """
    top = Place(str(file), 1)
    # The tools that have importers know no placeholders, so braces in their checks are text.
    has_placeholders = imported_rows is None
    if has_placeholders:
        document = _resolve_contracts(document, top)
    config = validate(_CONFIG, document, top, check_kinds=CHECK_TYPES)
    _reject_duplicate_names(config.suites, document["suites"], top)
    _reject_duplicate_names(config.contracts, document.get("contracts"), top)

    # Each folder remembers what was read through it, which tells case files from the files of checks.
    case_folder = Folder(file.parent)
    check_folder = Folder(file.parent)
    check_loader = CheckLoader(check_folder, goldens_may_be_missing=options.goldens_may_be_missing)
    for index, contract in enumerate(config.contracts):
        _load_contract(contract, document["contracts"][index], config, check_loader, top)

    attachments = AttachmentLoader(case_folder)
    environment_loader = EnvironmentLoader(file.parent)
    top_levels = list_levels(config.environment, document, top)
    cases: list[Case] = []
    unchecked_expected: list[Place] = []
    for index, suite in enumerate(config.suites):
        raw_suite = document["suites"][index]
        place = locate(document["suites"], index, top)
        environments = SuiteEnvironments(
            environment_loader,
            [*top_levels, *list_levels(suite.environment, raw_suite, place)],
            [rule for it in config.contracts if it.covers(suite.name) for rule in it.assertions],
            is_live=config.kind == "live" and options.replay is None,
        )
        builder = _create_case_builder(
            suite, raw_suite, config, check_loader, environments, attachments, place, has_placeholders
        )
        if imported_rows and suite.name in imported_rows:
            rows = imported_rows[suite.name]
        else:
            rows = read_case_rows(
                suite.cases,
                case_folder,
                locate(raw_suite, "cases", place),
                raw_suite.get("columns"),
                may_be_missing=options.cases_may_be_missing,
            )
            if options.cases_may_be_missing:
                rows = list(rows)
                if not rows:
                    continue
        suite_cases = builder.build_cases(rows, place)
        _reject_unsupported_conversations(suite_cases, config.agent_for_suite(suite.name))
        reject_undeliverable_attachments(suite_cases, config)
        reject_unsupported_mocks(suite_cases, config)
        reject_mocks_of_unknown_tools(suite_cases, config, Folder(file.parent), top)
        cases += suite_cases
        unchecked_expected += builder.unchecked_expected

    return Project(
        file=file,
        config=config,
        cases=cases,
        secrets=tuple(secret for agent in config.agents for secret in agent.find_secret_values()),
        notes=_describe_unchecked_expected(unchecked_expected),
        files=(
            *to_loaded_files(case_folder.contents, "cases", file),
            *to_loaded_files(check_folder.contents, "check", file),
        ),
    )


def to_loaded_files(contents: Mapping[str, bytes], role: FileRole, config_file: Path) -> Iterator[LoadedFile]:
    """Yield each file in the form that provenance keeps, with its path relative to the config's folder."""
    for name, data in contents.items():
        yield LoadedFile(Path(os.path.relpath(name, config_file.parent)).as_posix(), role, data)


def _reject_duplicate_names(items: Sequence[Suite | Contract], raw_items: Json, top: Place) -> None:
    seen = set()
    for index, item in enumerate(items):
        if item.name in seen:
            message = f"the name `{item.name}` is used twice"
            raise UsageError(message, place=locate(raw_items, index, top), hint="Rename one.")
        seen.add(item.name)


def _load_contract(contract: Contract, raw: Json, config: Config, loader: CheckLoader, top: Place) -> None:
    """Validate what depends on the rest of the config, and read the files that the assertions name."""
    suite_names = [suite.name for suite in config.suites]
    for name in contract.applies_to:
        if name not in suite_names:
            raise UsageError(
                f"the contract `{contract.name}` applies to `{name}`, which is not a suite",
                place=locate(raw, "applies_to", top),
                hint=suggest_name(name, suite_names, "suites"),
            )
    for index, assertion in enumerate(contract.assertions):
        loader.read_files(assertion, locate(raw["assertions"], index, top))


def _resolve_contracts(document: dict[str, Json], top: Place) -> dict[str, Json]:
    """Return the config with the markup in its contracts resolved. It is unvalidated, so of any shape."""
    if not isinstance(document.get("contracts"), list):
        return document
    # Copies are changed, since an alias may share an assertion with a suite.
    document = copy.copy(document)
    contracts = document["contracts"] = copy.copy(document["contracts"])
    for position, contract in enumerate(contracts):
        if isinstance(contract, dict) and isinstance(written := contract.get("assertions"), list):
            contracts[position] = copy.copy(contract)
            assertions = contracts[position]["assertions"] = copy.copy(written)
            for index, assertion in enumerate(written):
                assertions[index] = resolve_assertion(assertion, locate(written, index, top))
    return document


def _create_case_builder(
    suite: Suite,
    raw: Json,
    config: Config,
    loader: CheckLoader,
    environments: SuiteEnvironments,
    attachments: AttachmentLoader,
    place: Place,
    has_placeholders: bool,
) -> CaseBuilder:
    suite_checks = [(check, locate(raw["checks"], index, place)) for index, check in enumerate(suite.checks)]
    agent = config.agent_for_suite(suite.name)
    suite_checks += [(check, place) for check in agent.list_implied_checks()]
    has_contract = any(contract.covers(suite.name) for contract in config.contracts)
    return CaseBuilder(
        suite.name,
        suite_checks,
        loader,
        environments=environments,
        attachments=attachments,
        has_contract=has_contract,
        has_placeholders=has_placeholders,
        column_paths=ColumnMapping(raw.get("columns"), locate(raw, "cases", place)).list_value_paths(),
    )


def _reject_unsupported_conversations(cases: Iterable[Case], agent: AgentSettings) -> None:
    if agent.supports_conversations and agent.supports_history and agent.kind == "live":
        return
    for case in cases:
        if case.user and (agent.kind != "live" or not agent.supports_conversations):
            message = f"a `{agent.type}` agent cannot talk with a simulated user"
            raise UsageError(message, place=case.place, hint="Give the case an `input`.")
        if case.history and not agent.supports_history:
            hint = "Send the user's messages as the turns of a `conversation`."
            raise UsageError("this agent's protocol cannot be given a `history`", place=case.place, hint=hint)
        if len(case.turns) > 1 and not agent.supports_conversations:
            hint = "Put the earlier messages under `history`."
            raise UsageError(f"a {agent.type} has one turn, not a conversation", place=case.place, hint=hint)


def _describe_unchecked_expected(places: Sequence[Place]) -> tuple[str, ...]:
    if not places:
        return ()
    cases = pluralize(len(places), "case")
    return (
        f"Nothing checks the `expected` of {cases}, whose own checks take its place (first at `{places[0]}`)",
    )
