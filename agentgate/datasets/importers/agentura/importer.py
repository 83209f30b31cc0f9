"""An `agentura.yaml` as our config."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

from agentgate.canonical import Json
from agentgate.config.placeholders import expand_variables, find_variables
from agentgate.datasets.importers import providers
from agentgate.datasets.importers.agentura import schema as theirs
from agentgate.datasets.importers.agentura.cases import Dataset
from agentgate.datasets.importers.base import LenientReader, Placed, Translation, entries, like, lined
from agentgate.errors import Place, UsageError
from agentgate.files.folder import Folder
from agentgate.files.text import locate
from agentgate.redact import find_secrets

# A `regression_threshold` of zero means any drop; the gate needs a size.
_SMALLEST_DROP = 0.001
_REPLY = {"output": ["$.output", "$.result"]}
_TARGETS = {"http": "endpoint", "cli": "command", "sdk": "module"}
_CONFIDENCE = ("confidence_policy", "confidence_policy_config")
_KEYS_OF_TYPE = {
    "golden_dataset": ("scorer", *_CONFIDENCE),
    "llm_judge": ("rubric", "judge_model", "runs", *_CONFIDENCE),
    "tool_use": (),
    "performance": ("max_p95_ms", "max_cost_per_call_usd", "latency_threshold_ms"),
    "consensus": ("models",),
}
_CONTRACT_KEYS = ("name", "description", "message", "applies_to", "failure_mode", "assertions")
_ON_THE_OUTPUT = ("allowed_values", "required_fields", "min_confidence")


def translate(file: Path, raw: dict[str, Json], environment: Mapping[str, str]) -> Translation:
    return _Translator(file, environment).translate(raw)


class _Translator:
    def __init__(self, file: Path, environment: Mapping[str, str]) -> None:
        self._file = file
        self._top = Place(str(file), 1)
        self._folder = Folder(file.parent)
        self._environment = environment
        self._dotenv = {k: v for k, v in theirs.read_dotenv(file.parent).items() if k not in environment}
        self._secrets = find_secrets(self._dotenv)
        self._reader = LenientReader()

    def translate(self, raw: dict[str, Json]) -> Translation:
        top, reader = self._top, self._reader
        written = reader.read(theirs.Config, raw, top, spare=["defaults"])
        agent = self._agent(written.agent, locate(raw, "agent", top))
        contracts = [(self._contract(item, place), place) for item, place in entries(raw, "contracts", top)]
        suites: list[Placed] = []
        rows = {}
        for item, place in entries(raw, "evals", top):
            suite = reader.read(theirs.Suite, item, place)
            suites.append((self._suite(suite, item, place), place))
            reads_output = any(_reads_output(contract, suite.name) for contract, _ in contracts)
            dataset = Dataset(suite, reader, self._judge(suite, item, place), reads_output)
            rows[suite.name] = dataset.rows(self._folder, locate(item, "dataset", place))
            if suite.confidence_policy and suite.plays_conversations:
                contracts.append((self._confidence(suite, place), place))
        for key in ("consensus", "drift"):
            if raw.get(key) is not None:
                reader.ignored(key)
        config = {
            "version": 1,
            "agent": agent,
            "judge": providers.choose_judge(self._environment) or [],
            "embeddings": providers.embedder_by_key(self._environment),
            "suites": lined(suites),
            "contracts": lined(contracts),
            **self._ci(written.ci, locate(raw, "ci", top)),
        }
        return Translation(
            self._file, like(raw, config, suites="evals"), rows, reader.notes, tuple(self._secrets)
        )

    def _agent(self, raw: Json, place: Place) -> Json:
        agent = self._reader.read(theirs.Agent, raw, place)
        if getattr(agent, _TARGETS[agent.type]) is None:
            raise _missing(_TARGETS[agent.type], f"a `{agent.type}` agent", place)
        common = {"timeout": agent.timeout_ms / 1000, "env": self._dotenv}
        if agent.type == "sdk":
            return like(raw, {"type": "node", "module": agent.module, **common})
        if agent.type == "cli":
            command = {"command": agent.command, "history_env": "AGENTURA_HISTORY", "reply": _REPLY}
            return like(raw, {"type": "command", **command, **common})
        known = {**self._dotenv, **self._environment}
        self._secrets += [known[name] for name in find_variables(agent.headers) if name in known]
        address = like(raw, {"url": agent.endpoint, "headers": agent.headers or {}}, url="endpoint")
        http = {"type": "http", **expand_variables(address, known, place), "reply": _REPLY}
        return like(address, http | {"timeout": common["timeout"]})

    def _suite(self, suite: theirs.Suite, raw: Json, place: Place) -> Json:
        for key in raw:
            if key not in _KEYS_OF_TYPE[suite.type] and any(key in keys for keys in _KEYS_OF_TYPE.values()):
                self._reader.ignored(f"{suite.name}.{key}")
        if suite.confidence_policy_config and not suite.confidence_policy:
            raise _missing("confidence_policy", "`confidence_policy_config`", place)
        ours = like(raw, {"name": suite.name, "cases": suite.dataset}, cases="dataset")
        if suite.type == "performance":
            ours.update(_performance(suite, place))
        elif suite.threshold is None:
            raise _missing("threshold", f"a `{suite.type}` suite", place)
        elif suite.type == "consensus":
            models = [self._model(model, at) for model, at in entries(raw, "models", place)]
            if len(models) < 2:
                raise UsageError("a `consensus` suite needs two or more `models`", place=place)
            agent = {"type": "consensus", "models": models, "threshold": suite.threshold}
            ours.update(agent=agent, threshold=1)
        else:
            ours.update(threshold=suite.threshold, score="mean")
            if not suite.threshold:
                self._reader.note(
                    "With `threshold: 0` in {}, any score will do, but its cases can still fail and regress.",
                    suite.name,
                )
        return ours

    def _model(self, raw: Json, place: Place) -> str:
        if not isinstance(raw, str):
            model = self._reader.read(theirs.Model, raw, place)
            return providers.with_provider(model.provider, model.model, place)
        provider, _, name = raw.partition(":")
        if not name:
            raise UsageError(f"expected provider:model, not `{raw}`", place=place)
        return providers.with_provider(provider, name, place)

    def _judge(self, suite: theirs.Suite, raw: Json, place: Place) -> dict[str, Json]:
        if suite.type != "llm_judge":
            return {}
        if suite.rubric is None:
            raise _missing("rubric", "an `llm_judge` suite", place)
        rubric = (
            self._folder.read_text(suite.rubric, locate(raw, "rubric", place)).replace("\r\n", "\n").strip()
        )
        if not rubric:
            raise UsageError(f"the rubric `{suite.rubric}` is empty", place=locate(raw, "rubric", place))
        if providers.choose_judge(self._dotenv) and not providers.choose_judge(self._environment):
            self._reader.note("The keys in `.env` go to the agent alone. Export one for the judge.")
        check: dict[str, Json] = {"judge": rubric, "votes": suite.runs}
        if suite.judge_model:
            model = providers.infer_provider(suite.judge_model, locate(raw, "judge_model", place))
            if providers.has_key(model, self._environment):
                return check | {"model": model}
            self._reader.note("No key is set for the `judge_model` {}, so it does not judge.", model)
        return check

    def _contract(self, raw: Json, place: Place) -> Json:
        contract = self._reader.known(raw, _CONTRACT_KEYS, place)
        if isinstance(contract.get("assertions"), list):
            contract["assertions"] = lined(
                (like(rule, {"turn": -1, **rule}) if _is_on_output(rule) else rule, at)
                for rule, at in entries(contract, "assertions", place)
            )
        return contract

    def _confidence(self, suite: theirs.Suite, place: Place) -> Json:
        settings = self._reader.read(theirs.Confidence, suite.confidence_policy_config or {}, place)
        rule = dataclasses.asdict(settings)
        rule |= {"threshold": rule.pop("escalation_threshold"), "pass_score": suite.threshold}
        return {
            "name": f"{suite.name}_confidence",
            "applies_to": [suite.name],
            "failure_mode": "soft_fail",
            "assertions": [{"type": "conversation_confidence", **rule}],
        }

    def _ci(self, raw: Json, place: Place) -> dict[str, Json]:
        ci = self._reader.read(theirs.Ci, raw or {}, place)
        drop = 0.05 if ci.regression_threshold is None else ci.regression_threshold
        if ci.compare_to not in (None, "main"):
            self._reader.ignored("ci.compare_to")
        if ci.fail_on_new_suite:
            self._reader.ignored("ci.fail_on_new_suite")
        return {
            "gate": {
                "max_score_drop": max(drop, _SMALLEST_DROP),
                "block_on_regression": ci.block_on_regression,
            },
            "report": {"comment": ci.post_comment},
        }


def _performance(suite: theirs.Suite, place: Place) -> dict[str, Json]:
    if not (suite.max_p95_ms or suite.max_cost_per_call_usd or suite.latency_threshold_ms):
        raise _missing("max_p95_ms` or `max_cost_per_call_usd", "a `performance` suite", place)
    # The hosted app's form: `threshold` is the share of calls within `latency_threshold_ms`.
    hosted = suite.latency_threshold_ms is not None and suite.threshold is not None
    p95 = suite.max_p95_ms or (None if hosted else suite.latency_threshold_ms)
    return {
        "threshold": suite.threshold if hosted else None,
        "limits": {"p95_latency_ms": p95, "cost_per_call_usd": suite.max_cost_per_call_usd},
    }


def _is_on_output(rule: Json) -> bool:
    return isinstance(rule, dict) and rule.get("type") in _ON_THE_OUTPUT


def _reads_output(contract: Json, suite: str) -> bool:
    """The contract is not validated yet, so its values may have any shape."""
    covered, rules = contract.get("applies_to") or suite, contract.get("assertions")
    covers = suite in covered if isinstance(covered, list) else covered == suite
    return covers and isinstance(rules, list) and any(map(_is_on_output, rules))


def _missing(key: str, what: str, place: Place) -> UsageError:
    return UsageError(f"{what} needs `{key}`", place=place, hint="Add it.")
