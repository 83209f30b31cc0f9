"""Reading the base commit's config and cases. None of its code is run, and no key is needed."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from agentgate.api.evaluation import describe_run
from agentgate.config.policy import build_policy
from agentgate.config.project import LoadOptions, Project
from agentgate.datasets.project import find_config, load_project
from agentgate.errors import AgentgateError, MissingSecret, UsageError
from agentgate.gate.base_policy import INHERITED_SUFFIX
from agentgate.gate.rules.weakening import find_loosened_contracts
from agentgate.records.checks import CustomCheck, walk_check
from agentgate.records.contracts import Contract
from agentgate.records.policy import Policy
from agentgate.records.run import BasePolicy, CaseSelection
from agentgate.runner.base_checkout import fetch_commit
from agentgate.runner.git import run_git
from agentgate.runner.request import BaseSource, RunRequest

# Valid wherever a variable commonly stands, an address included. Nothing is ever sent to it.
_UNSET = "http://unset.invalid"


def load_without_secrets(file: Path, environment: Mapping[str, str], options: LoadOptions) -> Project:
    """A project that can be described and not run live."""
    return load_with_placeholder_secrets(file, environment, options)[0]


def load_with_placeholder_secrets(
    file: Path, environment: Mapping[str, str], options: LoadOptions
) -> tuple[Project, dict[str, str]]:
    """The project, and the environment with a dead address for each variable that it lacks."""
    filled = dict(environment)
    while True:
        try:
            return load_project(file, filled, options), filled
        except MissingSecret as missing:
            if filled.get(missing.variable):
                raise
            filled[missing.variable] = _UNSET


def drops_a_hard_contract(before: Policy, project: Project) -> bool:
    return any(c.failure_mode.is_hard for c in find_loosened_contracts(before, build_policy(project.config)))


async def apply_base_policy(request: RunRequest, offer: BaseSource, named: Path) -> RunRequest:
    """The request with the base's terms and hard contracts; unchanged if the base has no gate.

    `named` is the config as the user named it, since a folder can hold another file on the base.
    """
    with tempfile.TemporaryDirectory(prefix="agentgate-terms-", ignore_cleanup_errors=True) as scratch:
        folder = Path(scratch).resolve() / "checkout"
        try:
            base = await _project_on(request, offer, named, folder)
            if base is None:
                return request
            run = await describe_run(replace(request, project=base, selection=CaseSelection()))
        except AgentgateError as error:
            problem = request.redactor(error.message.replace(f"{folder}/", ""))
            return replace(request, base_policy=BasePolicy(offer.commit, problem=problem))
    project = request.project
    inherited = tuple(_inherited(base, project))
    # Only what identifies a case is kept, and nothing that names the scratch folder.
    place = replace(run.cases[0].place, file="", line=None)
    cases = tuple(replace(case, input=None, place=place, tags=()) for case in run.cases)
    terms = BasePolicy(offer.commit, run.policy, run.kind, cases, tuple(c.name for c in inherited))
    terms = replace(terms, shared_recordings=run.shared_recordings)
    config = replace(project.config, contracts=(*project.config.contracts, *inherited))
    return replace(request, project=replace(project, config=config), base_policy=terms)


async def _project_on(request: RunRequest, offer: BaseSource, named: Path, base: Path) -> Project | None:
    project, environment = request.project, request.environment
    top = run_git(project.root, environment, "rev-parse", "--show-toplevel")
    if top is None:
        raise AgentgateError("the config is not in a git checkout")
    head = Path(top)
    await fetch_commit(offer, head, base, environment)
    # Links are followed on the base's side only: the change could point one at any file.
    path = base / os.path.relpath(os.path.abspath(named), head)  # noqa: PTH100
    if not path.resolve().is_relative_to(base):
        path = base / project.loaded_from.resolve().relative_to(head)
    try:
        file = find_config(path)
    except UsageError:
        return _moved(request, head, base)
    return load_without_secrets(file, environment, project.options)


def _moved(request: RunRequest, head: Path, base: Path) -> Project | None:
    """The config that the change takes away, which is then the one that it replaces."""
    listed = run_git(base, request.environment, "grep", "-lzE", "suites|evals", "--", "*.yaml", "*.yml") or ""
    gone = [base / path for path in listed.split("\0") if path and not (head / path).exists()]
    found = []
    for file in gone:
        try:
            found.append(load_without_secrets(file, request.environment, request.project.options))
        except UsageError:
            if file.stem == "agentgate":
                raise
    keys = {case.key for case in request.project.cases}
    return max(found, key=lambda old: sum(case.key in keys for case in old.cases), default=None)


def _inherited(base: Project, change: Project) -> Iterator[Contract]:
    loosened = {
        c.name for c in find_loosened_contracts(build_policy(base.config), build_policy(change.config))
    }
    taken = {contract.name for contract in change.config.contracts}
    for contract in base.config.contracts:
        if contract.name not in loosened or not contract.failure_mode.is_hard:
            continue
        name = contract.name + INHERITED_SUFFIX
        while name in taken:
            name += INHERITED_SUFFIX
        suites = tuple(suite.name for suite in change.config.suites if contract.covers(suite.name))
        # A checker of the base's is code. Its loss is still listed, and needs approval.
        rules = tuple(
            a for a in contract.assertions if not any(isinstance(p, CustomCheck) for p in walk_check(a))
        )
        if suites and rules:
            yield replace(contract, name=name, applies_to=suites, assertions=rules)
