"""Reading the base commit's config and cases, so that a pull request cannot set its own rules.

None of the base's code is run, and no key is needed.
"""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from agentgate.api.evaluation import describe_run
from agentgate.checks.base import walk_check
from agentgate.checks.contracts import Contract
from agentgate.config.policy import build_policy
from agentgate.config.project import LoadOptions, Project
from agentgate.datasets.project import find_config, load_project
from agentgate.errors import AgentgateError, MissingSecret, Place, UsageError
from agentgate.gate.base_policy import INHERITED_SUFFIX
from agentgate.gate.rules.weakening import find_loosened_contracts
from agentgate.records.policy import Policy
from agentgate.records.run import BasePolicy, CaseSelection
from agentgate.runner.base_checkout import fetch_commit, find_repository, list_changed_files
from agentgate.runner.check_digests import leave_outputs_out_of_checks, list_check_digests
from agentgate.runner.git import list_git_paths
from agentgate.runner.request import BaseSource, ChangedFiles, RunRequest
from agentgate.runner.scratch import make_scratch_folder

# It is valid wherever a variable is commonly used, even as an address. Nothing is ever sent to it.
_PLACEHOLDER_SECRET = "http://unset.invalid"
_CONFIG_KEY = re.compile(rb"suites|evals")


def load_without_secrets(file: Path, environment: Mapping[str, str], options: LoadOptions) -> Project:
    """Load a project that can be described, but not run live."""
    project, _ = load_with_placeholder_secrets(file, environment, options)
    return project


def load_with_placeholder_secrets(
    file: Path, environment: Mapping[str, str], options: LoadOptions
) -> tuple[Project, dict[str, str]]:
    """Return the project, and the environment with a placeholder for each variable that it lacked."""
    filled = dict(environment)
    while True:
        try:
            return load_project(file, filled, options), filled
        except MissingSecret as missing:
            if filled.get(missing.variable):
                raise
            filled[missing.variable] = _PLACEHOLDER_SECRET


def drops_a_hard_contract(before: Policy, project: Project) -> bool:
    loosened = find_loosened_contracts(before, build_policy(project.config))
    return any(contract.failure_mode.is_hard for contract in loosened)


async def apply_base_policy(request: RunRequest, source: BaseSource, config: Path) -> RunRequest:
    """Return the request with the base's policy and hard contracts, or unchanged if the base has no gate.

    `config` is the path as the user gave it, because a folder can hold another config file on the base.
    """
    with make_scratch_folder() as scratch:
        folder = scratch / "checkout"
        try:
            base = await _load_base_project(request, source, config, folder)
            if base is None:
                return request
            base_run = await describe_run(replace(request, project=base, selection=CaseSelection()))
            repository = find_repository(request)
            edited, added = list_changed_files(repository, folder, request.environment)
        except AgentgateError as error:
            problem = request.redactor(error.message.replace(f"{folder}/", ""))
            return replace(request, base_policy=BasePolicy(source.commit, problem=problem))

    base, head = (
        leave_outputs_out_of_checks(project, request.stored_baseline, request.environment)
        for project in (base, request.project)
    )
    inherited = tuple(_inherit_hard_contracts(base, head))
    head = request.project
    policy = BasePolicy(
        commit=source.commit,
        policy=base_run.policy,
        kind=base_run.kind,
        # Only what identifies a case is kept, and nothing that names the temporary folder.
        cases=tuple(replace(case, input=None, place=Place("")) for case in base_run.cases),
        inherited=tuple(contract.name for contract in inherited),
        shared_recordings=base_run.shared_recordings,
    )
    head_config = replace(head.config, contracts=(*head.config.contracts, *inherited))
    changes = ChangedFiles(repository, set(edited), set(added), list_check_digests(base_run))
    return replace(
        request, project=replace(head, config=head_config), base_policy=policy, changed_files=changes
    )


async def _load_base_project(
    request: RunRequest, source: BaseSource, config: Path, base: Path
) -> Project | None:
    head = find_repository(request)
    await fetch_commit(source, head, base, request.environment)
    # Links are followed only on the base's side, because the change could point one at any file.
    path = base / os.path.relpath(os.path.abspath(config), head)  # noqa: PTH100
    if not path.resolve().is_relative_to(base):
        path = base / request.project.loaded_from.resolve().relative_to(head)
    try:
        file = find_config(path)
    except UsageError:
        return _find_moved_config(request, head, base)
    return load_without_secrets(file, request.environment, request.project.options)


def _find_moved_config(request: RunRequest, head: Path, base: Path) -> Project | None:
    """Of the configs that the change removes, return the one that shares the most cases with the head."""
    paths = list_git_paths(base, request.environment, "ls-files", "--", "*.yaml", "*.yml")
    removed_files = [
        base / path
        for path in paths
        if not (head / path).exists()
        and (base / path).is_file()
        and _CONFIG_KEY.search((base / path).read_bytes())
    ]
    candidates = []
    for file in removed_files:
        try:
            candidates.append(load_without_secrets(file, request.environment, request.project.options))
        except UsageError:
            if file.stem == "agentgate":
                raise
    head_keys = {case.key for case in request.project.cases}
    return max(candidates, key=lambda old: sum(case.key in head_keys for case in old.cases), default=None)


def _inherit_hard_contracts(base: Project, head: Project) -> Iterator[Contract]:
    """Yield the base's hard contracts that the head loosens. They apply until someone approves that."""
    loosened = find_loosened_contracts(build_policy(base.config), build_policy(head.config))
    loosened_names = {contract.name for contract in loosened}
    head_names = {contract.name for contract in head.config.contracts}
    for contract in base.config.contracts:
        if contract.name not in loosened_names or not contract.failure_mode.is_hard:
            continue
        name = contract.name + INHERITED_SUFFIX
        while name in head_names:
            name += INHERITED_SUFFIX
        suites = tuple(suite.name for suite in head.config.suites if contract.covers(suite.name))
        # The base's checkers are code, which is not run here. Their removal still needs approval.
        assertions = tuple(
            assertion
            for assertion in contract.assertions
            if not any(part.runs_user_code for part in walk_check(assertion))
        )
        if suites and assertions:
            yield replace(contract, name=name, applies_to=suites, assertions=assertions)
