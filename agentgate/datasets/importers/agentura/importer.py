"""Finds an `agentura.yaml` and translates it into our config."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

from agentgate.canonical import Json
from agentgate.config.placeholders import expand_variables
from agentgate.config.project import LoadOptions
from agentgate.datasets.importers import providers
from agentgate.datasets.importers.agentura.cases import AgenturaDataset
from agentgate.datasets.importers.agentura.schema import (
    AgenturaAgent,
    AgenturaCi,
    AgenturaConfidence,
    AgenturaConfig,
    AgenturaModel,
    AgenturaSuite,
)
from agentgate.datasets.importers.base import (
    ImportedProject,
    Importer,
    LenientReader,
    build_located_list,
    copy_lines,
    locate_items,
)
from agentgate.errors import Place, UsageError
from agentgate.files.dotenv import read_dotenv
from agentgate.files.folder import Folder
from agentgate.files.text import LocatedValue, locate, read_text
from agentgate.files.yaml import parse_yaml
from agentgate.records.variables import find_variables
from agentgate.secret_values import find_secrets

_CONFIG_NAMES = ("agentura.yaml", "agentura.yml")
_DEFAULT_SCORE_DROP = 0.05
# A `regression_threshold` of zero means any drop, but the gate needs a size.
_MIN_SCORE_DROP = 0.001
_REPLY_PATHS = {"output": ["$.output", "$.result"]}
# Agentura takes all that a command prints for its output, if that has neither key.
_COMMAND_REPLY_PATHS = {"output": [*_REPLY_PATHS["output"], "$"]}
_REQUIRED_KEY_BY_AGENT_TYPE = {"http": "endpoint", "cli": "command", "sdk": "module"}
_CONFIDENCE_KEYS = ("confidence_policy", "confidence_policy_config")
_KEYS_BY_SUITE_TYPE = {
    "golden_dataset": ("scorer", *_CONFIDENCE_KEYS),
    "llm_judge": ("rubric", "judge_model", "runs", *_CONFIDENCE_KEYS),
    "tool_use": (),
    "performance": ("max_p95_ms", "max_cost_per_call_usd", "latency_threshold_ms"),
    "consensus": ("models",),
}
_TYPE_SPECIFIC_KEYS = frozenset(key for keys in _KEYS_BY_SUITE_TYPE.values() for key in keys)
_CONTRACT_KEYS = ("name", "description", "message", "applies_to", "failure_mode", "assertions")
_OUTPUT_ASSERTION_TYPES = ("allowed_values", "required_fields", "min_confidence")


def _find_config_file(folder: Path) -> Path | None:
    """Return the folder's `agentura.yaml`, or else its only YAML file with the keys of one."""
    for name in _CONFIG_NAMES:
        if (folder / name).is_file():
            return folder / name
    configs = [path for path in sorted(folder.glob("*.y*ml")) if _is_config_file(path)]
    if len(configs) > 1:
        names = ", ".join(f"`{path.name}`" for path in configs)
        raise UsageError(f"there are several configs: {names}", place=Place(str(folder)), hint="Name one.")
    return next(iter(configs), None)


def _is_config_file(path: Path) -> bool:
    try:
        return path.is_file() and _is_config(path, parse_yaml(read_text(path, path.name), path.name))
    except UsageError:
        return False


def _is_config(_path: Path, document: Json) -> bool:
    if not isinstance(document, dict) or "suites" in document:
        return False
    agent = document.get("agent", {})
    if not isinstance(agent, dict):
        return False
    # The agent's keys identify the file even if `evals` is misspelt.
    return "evals" in document or "endpoint" in agent or agent.get("type") in ("cli", "sdk")


def _translate(
    file: Path, document: Json, environment: Mapping[str, str], _options: LoadOptions
) -> ImportedProject:
    return _AgenturaTranslator(file, environment).translate(document)


AGENTURA = Importer("Agentura", _is_config, _translate, find_config_file=_find_config_file)


class _AgenturaTranslator:
    """Translates one config. Each `raw` argument is a part of the file as it was parsed."""

    def __init__(self, file: Path, environment: Mapping[str, str]) -> None:
        self._file = file
        self._folder = Folder(file.parent)
        self._environment = environment
        self._dotenv = {
            name: value
            for name, value in read_dotenv(file.parent / ".env").items()
            if name not in environment
        }
        self._secrets = find_secrets(self._dotenv)
        self._reader = LenientReader()

    def translate(self, raw: dict[str, Json]) -> ImportedProject:
        top = Place(str(self._file), 1)
        sections = self._reader.read(AgenturaConfig, raw, top, harmless=["defaults"])
        agent = self._translate_agent(sections.agent, locate(raw, "agent", top))
        contracts = [
            (self._translate_contract(raw_contract, place), place)
            for raw_contract, place in locate_items(raw, "contracts", top)
        ]
        suites: list[LocatedValue] = []
        rows = {}
        for raw_suite, place in locate_items(raw, "evals", top):
            suite = self._reader.read(AgenturaSuite, raw_suite, place)
            suites.append((self._translate_suite(suite, raw_suite, place), place))
            dataset = AgenturaDataset(
                suite,
                self._reader,
                judge_check=self._build_judge_check(suite, raw_suite, place),
                ends_at_last_scored_turn=any(
                    _reads_output(contract, suite.name) for contract, _ in contracts
                ),
            )
            rows[suite.name] = dataset.read_cases(self._folder, locate(raw_suite, "dataset", place))
            if suite.confidence_policy and suite.plays_conversations:
                contracts.append((self._build_confidence_contract(suite, place), place))
        for key in ("consensus", "drift"):
            if raw.get(key) is not None:
                self._reader.note_unused(key)
        config = {
            "version": 1,
            "agent": agent,
            "judge": providers.choose_judge(self._environment) or [],
            "embeddings": providers.choose_embedding_model(self._environment),
            "suites": build_located_list(suites),
            "contracts": build_located_list(contracts),
            **self._translate_ci(sections.ci, locate(raw, "ci", top)),
        }
        return ImportedProject(
            file=self._file,
            config=copy_lines(raw, config, suites="evals"),
            rows=rows,
            notes=self._reader.notes,
            secrets=tuple(self._secrets),
        )

    def _translate_agent(self, raw: Json, place: Place) -> Json:
        agent = self._reader.read(AgenturaAgent, raw, place)
        required_key = _REQUIRED_KEY_BY_AGENT_TYPE[agent.type]
        if getattr(agent, required_key) is None:
            raise _explain_missing_key(required_key, f"a `{agent.type}` agent", place)
        timeout = agent.timeout_ms / 1000
        process = {"timeout": timeout, "env": self._dotenv}
        if agent.type == "sdk":
            return copy_lines(raw, {"type": "node", "module": agent.module, **process})
        if agent.type == "cli":
            command = {
                "command": agent.command,
                "history_env": "AGENTURA_HISTORY",
                "reply": _COMMAND_REPLY_PATHS,
            }
            return copy_lines(raw, {"type": "command", **command, **process})
        variables = {**self._dotenv, **self._environment}
        self._secrets += [variables[name] for name in find_variables(agent.headers) if name in variables]
        request = copy_lines(raw, {"url": agent.endpoint, "headers": agent.headers or {}}, url="endpoint")
        expanded = expand_variables(request, variables, place)
        return copy_lines(request, {"type": "http", **expanded, "reply": _REPLY_PATHS, "timeout": timeout})

    def _translate_suite(self, suite: AgenturaSuite, raw: Json, place: Place) -> Json:
        for key in raw:
            if key in _TYPE_SPECIFIC_KEYS and key not in _KEYS_BY_SUITE_TYPE[suite.type]:
                self._reader.note_unused(f"{suite.name}.{key}")
        if suite.confidence_policy_config and not suite.confidence_policy:
            raise _explain_missing_key("confidence_policy", "`confidence_policy_config`", place)
        translated = copy_lines(raw, {"name": suite.name, "cases": suite.dataset}, cases="dataset")
        if suite.type == "performance":
            translated.update(_translate_performance_limits(suite, place))
        elif suite.threshold is None:
            raise _explain_missing_key("threshold", f"a `{suite.type}` suite", place)
        elif suite.type == "consensus":
            models = [self._translate_model(*item) for item in locate_items(raw, "models", place)]
            if len(models) < 2:
                raise UsageError("a `consensus` suite needs two or more `models`", place=place)
            agent = {"type": "consensus", "models": models, "threshold": suite.threshold}
            translated.update(agent=agent, threshold=1)
        else:
            translated.update(threshold=suite.threshold, score="mean")
            if not suite.threshold:
                self._reader.note(
                    "With `threshold: 0` in {}, any score will do, but its cases can still fail and regress.",
                    suite.name,
                )
        return translated

    def _translate_model(self, raw: Json, place: Place) -> str:
        if not isinstance(raw, str):
            model = self._reader.read(AgenturaModel, raw, place)
            return providers.join_model_name(model.provider, model.model, place)
        provider, _, name = raw.partition(":")
        if not name:
            raise UsageError(f"expected provider:model, not `{raw}`", place=place)
        return providers.join_model_name(provider, name, place)

    def _build_judge_check(self, suite: AgenturaSuite, raw: Json, place: Place) -> dict[str, Json]:
        if suite.type != "llm_judge":
            return {}
        if suite.rubric is None:
            raise _explain_missing_key("rubric", "an `llm_judge` suite", place)
        rubric_place = locate(raw, "rubric", place)
        rubric = self._folder.read_text(suite.rubric, rubric_place).replace("\r\n", "\n").strip()
        if not rubric:
            raise UsageError(f"the rubric `{suite.rubric}` is empty", place=rubric_place)
        if providers.choose_judge(self._dotenv) and not providers.choose_judge(self._environment):
            self._reader.note("The keys in `.env` go to the agent alone. Export one for the judge.")
        check: dict[str, Json] = {"judge": rubric, "votes": suite.runs}
        if suite.judge_model:
            model = providers.infer_provider(suite.judge_model, locate(raw, "judge_model", place))
            if providers.has_key(model, self._environment):
                check["model"] = model
            else:
                self._reader.note("No key is set for the `judge_model` {}, so it does not judge.", model)
        return check

    def _translate_contract(self, raw: Json, place: Place) -> Json:
        """Contracts have the same keys as ours, but their output assertions read only the last reply."""
        contract = self._reader.keep_known_keys(raw, _CONTRACT_KEYS, place)
        if not isinstance(contract.get("assertions"), list):
            return contract
        assertions = []
        for assertion, assertion_place in locate_items(contract, "assertions", place):
            if _is_output_assertion(assertion):
                assertion = copy_lines(assertion, {"turn": -1, **assertion})
            assertions.append((assertion, assertion_place))
        contract["assertions"] = build_located_list(assertions)
        return contract

    def _build_confidence_contract(self, suite: AgenturaSuite, place: Place) -> Json:
        settings = self._reader.read(AgenturaConfidence, suite.confidence_policy_config or {}, place)
        options = dataclasses.asdict(settings)
        options["threshold"] = options.pop("escalation_threshold")
        options["pass_score"] = suite.threshold
        return {
            "name": f"{suite.name}_confidence",
            "applies_to": [suite.name],
            "failure_mode": "soft_fail",
            "assertions": [{"type": "conversation_confidence", **options}],
        }

    def _translate_ci(self, raw: Json, place: Place) -> dict[str, Json]:
        ci = self._reader.read(AgenturaCi, raw or {}, place)
        max_score_drop = _DEFAULT_SCORE_DROP
        if ci.regression_threshold is not None:
            max_score_drop = max(ci.regression_threshold, _MIN_SCORE_DROP)
        if ci.compare_to not in (None, "main"):
            self._reader.note_unused("ci.compare_to")
        if ci.fail_on_new_suite:
            self._reader.note_unused("ci.fail_on_new_suite")
        return {
            "gate": {"max_score_drop": max_score_drop, "block_on_regression": ci.block_on_regression},
            "report": {"comment": ci.post_comment},
        }


def _translate_performance_limits(suite: AgenturaSuite, place: Place) -> dict[str, Json]:
    if not (suite.max_p95_ms or suite.max_cost_per_call_usd or suite.latency_threshold_ms):
        message = "a `performance` suite needs `max_p95_ms` or `max_cost_per_call_usd`"
        raise UsageError(message, place=place, hint="Add it.")
    if suite.latency_threshold_ms is not None and suite.threshold is not None:
        # This is the hosted app's form: `threshold` is the share of calls within `latency_threshold_ms`.
        threshold = suite.threshold
        p95_latency_ms = suite.max_p95_ms
    else:
        threshold = None
        p95_latency_ms = suite.max_p95_ms or suite.latency_threshold_ms
    return {
        "threshold": threshold,
        "limits": {"p95_latency_ms": p95_latency_ms, "cost_per_call_usd": suite.max_cost_per_call_usd},
    }


def _is_output_assertion(assertion: Json) -> bool:
    return isinstance(assertion, dict) and assertion.get("type") in _OUTPUT_ASSERTION_TYPES


def _reads_output(contract: Json, suite: str) -> bool:
    """Return whether a contract asserts on a suite's outputs. It is unvalidated, so may have any shape."""
    covered_suites = contract.get("applies_to") or suite
    if not isinstance(covered_suites, list):
        covered_suites = [covered_suites]
    assertions = contract.get("assertions")
    if suite not in covered_suites or not isinstance(assertions, list):
        return False
    return any(map(_is_output_assertion, assertions))


def _explain_missing_key(key: str, needed_by: str, place: Place) -> UsageError:
    return UsageError(f"{needed_by} needs `{key}`", place=place, hint="Add it.")
