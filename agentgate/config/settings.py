"""`agentgate.yaml` as types."""

import dataclasses
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from agentgate import limits
from agentgate.agents.registry import AnyAgentSettings
from agentgate.agents.settings import AgentSettings
from agentgate.records.contracts import Contract
from agentgate.records.model_settings import ModelSettings
from agentgate.records.patterns import Pattern
from agentgate.records.run_kind import RunKind
from agentgate.records.spec import Count, Name, Names, Positive, Proportion, as_list, doc, spec


@spec
class SuiteLimits:
    p95_latency_ms: Annotated[Positive | None, doc("95 calls in 100 must be this fast.")] = None
    cost_per_call_usd: Annotated[Positive | None, doc("The most that a call may cost on average.")] = None


@spec
class Suite:
    name: Name
    cases: Annotated[Any, doc("A file, a glob, or a list of files, globs and cases.")]
    columns: Annotated[
        dict[str, Any] | None,
        doc("Which column or key of the case files holds `input`, `expected` and so on."),
    ] = None
    threshold: Annotated[Proportion | None, doc("A floor on the suite's score.")] = None
    score: Annotated[
        Literal["pass_rate", "mean"], doc("The suite's score: the share of passes, or the mean graded score.")
    ] = "pass_rate"
    agent: Annotated[AnyAgentSettings | None, doc("For this suite, in place of the config's.")] = None
    limits: SuiteLimits = dataclasses.field(default_factory=SuiteLimits)
    checks: Annotated[tuple[Any, ...], doc("Checks for every case, beside its own.")] = ()


@spec
class GateSettings:
    false_block_rate: Annotated[
        float, Field(ge=0.0001, le=0.2), doc("How often an unchanged pull request may be blocked.")
    ] = 0.01
    report_only: Annotated[bool, doc("Publish the true verdict, but block nothing.")] = False
    block_on_regression: Annotated[bool, doc("With false, a regression is reported and blocks nothing.")] = (
        True
    )
    locked: Annotated[bool, doc("Fail when a case is added, edited or removed.")] = False
    self_approval: Annotated[bool, doc("Authors with write access may approve their own changes.")] = False
    max_cost_rise: Annotated[
        Positive | None, doc("A clear rise of this size in cost or tokens asks for review; null never does.")
    ] = 0.25
    max_score_drop: Annotated[
        Annotated[Proportion, Field(gt=0)] | None,
        doc("With `score: mean`, a clear fall of this size blocks."),
    ] = 0.05
    max_cost_usd: Annotated[Positive | None, doc("Stop calling the agent after spending this much.")] = None
    max_calls: Annotated[Count | None, doc("Stop after this many agent calls.")] = None
    deadline: Annotated[Positive | None, doc("Stop after this many seconds.")] = None


@spec
class ReportSettings:
    comment: Annotated[bool, doc("Whether the action comments on pull requests.")] = True
    template: Annotated[Name | None, doc("A Jinja2 file that overrides blocks of the comment.")] = None


def _inside(folder: str) -> str:
    path = PurePosixPath(folder)
    if path.is_absolute() or ".." in path.parts or not path.parts:
        raise ValueError("expected a folder below the config's own")
    return folder


@spec
class ObserveSettings:
    enabled: Annotated[bool, doc("Whether live runs read the agent's model calls.")] = True
    proxy: Annotated[bool, doc("Point the agent's base URLs at the proxy, for any language or client.")] = (
        False
    )
    spans: Annotated[bool, doc("Send the agent's OpenTelemetry spans to agentgate instead.")] = False


@spec
class ReplaySettings:
    folder: Annotated[Name, AfterValidator(_inside), doc("Where the recordings are.")] = "recordings"
    masks: Annotated[
        tuple[Pattern, ...],
        BeforeValidator(as_list, json_schema_input_type=list[str] | str),
        doc("Patterns for text that may differ from the recording, such as today's date."),
    ] = ()
    timing: Annotated[
        Literal["instant", "recorded"], doc("recorded: models answer at the pace at which they did.")
    ] = "instant"
    judge: Annotated[
        Literal["refuse", "live"], doc("live: checks that need a model may call it in a replayed run.")
    ] = "refuse"


@spec
class Config(ModelSettings):
    version: Annotated[Literal[1], BeforeValidator(lambda version: 1 if version in ("1", "1.0") else version)]
    agent: Annotated[
        AnyAgentSettings | None, doc("What answers the cases of every suite without its own.")
    ] = None
    concurrency: Annotated[int, Field(ge=1, le=limits.MAX_CONCURRENCY), doc("Agent calls at a time.")] = 8
    suites: Annotated[tuple[Suite, ...], Field(min_length=1)]
    contracts: tuple[Contract, ...] = ()
    gate: GateSettings = dataclasses.field(default_factory=GateSettings)
    report: ReportSettings = dataclasses.field(default_factory=ReportSettings)
    observe: Annotated[
        ObserveSettings,
        BeforeValidator(
            lambda observe: observe if isinstance(observe, dict) else {"enabled": observe},
            json_schema_input_type=ObserveSettings | bool,
        ),
        doc("With false, a live agent's calls are neither listened to nor redirected."),
    ] = dataclasses.field(default_factory=ObserveSettings)
    replay: ReplaySettings = dataclasses.field(default_factory=ReplaySettings)
    history: Annotated[bool, doc("With false, the CLI does not save runs in the history.")] = True
    secrets: Annotated[Names, doc("More environment variables whose values are masked.")] = ()

    def __post_init__(self) -> None:
        if lacking := [suite.name for suite in self.suites if not (suite.agent or self.agent)]:
            raise ValueError(f"the key `agent` is missing, and the suite `{lacking[0]}` has none of its own")
        if len({agent.kind for agent in self.agents}) > 1:
            raise ValueError(
                "live, recorded and mock agents are judged differently; give each a config of its own"
            )

    @property
    def agents(self) -> list[AgentSettings]:
        return [agent for suite in self.suites if (agent := suite.agent or self.agent)]

    @property
    def kind(self) -> RunKind:
        return self.agents[0].kind

    def agent_for_suite(self, name: str) -> AgentSettings:
        return next(
            agent for suite, agent in zip(self.suites, self.agents, strict=True) if suite.name == name
        )

    def with_agents(self, change: Callable[[AgentSettings], AgentSettings]) -> "Config":
        suites = tuple(dataclasses.replace(s, agent=change(s.agent)) if s.agent else s for s in self.suites)
        return dataclasses.replace(self, agent=change(self.agent) if self.agent else None, suites=suites)
