"""`Config` and its sections: the keys of `agentgate.yaml`, with their types, defaults and descriptions.

The settings of agents, checks, contracts and models are defined beside the code that uses them.
The docstrings and `doc` texts here appear in the JSON Schema, and so in users' editors.
"""

import dataclasses
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from agentgate import limits
from agentgate.agents.registry import AnyAgentSettings
from agentgate.agents.settings import AgentSettings
from agentgate.canonical import Json
from agentgate.checks.contracts import Contract
from agentgate.config.environment import EnvironmentSettings
from agentgate.records.llm_settings import ModelSettings
from agentgate.records.patterns import Pattern
from agentgate.records.run_kind import RunKind
from agentgate.records.spec import Count, Name, Names, Positive, Proportion, as_list, doc, spec


def _require_subfolder(folder: str) -> str:
    path = PurePosixPath(folder)
    if path.is_absolute() or ".." in path.parts or not path.parts:
        raise ValueError("expected a folder below the config's own")
    return folder


def _normalise_version(version: Json) -> Json:
    if version in ("1", "1.0"):
        return 1
    return version


def _expand_switch(section: Json) -> Json:
    """Read `observe: false` as `observe: {enabled: false}`, and likewise `reuse`."""
    if isinstance(section, dict):
        return section
    return {"enabled": section}


def _require_host(host: str) -> str:
    if "/" in host or any(character.isspace() for character in host):
        raise ValueError("expected a host such as `llm.internal` or `localhost:4000`, with no scheme or path")
    return host


@spec
class SuiteLimits:
    """Limits on the latency and the cost of a suite's calls, taken together."""

    p95_latency_ms: Annotated[Positive | None, doc("95 calls in 100 must be this fast.")] = None
    cost_per_call_usd: Annotated[Positive | None, doc("The most that a call may cost on average.")] = None


@spec
class Suite:
    """A named group of cases, with the settings that they share."""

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
    environment: EnvironmentSettings | None = None
    limits: SuiteLimits = dataclasses.field(default_factory=SuiteLimits)
    checks: Annotated[tuple[Any, ...], doc("Checks for every case, beside its own.")] = ()


@spec
class GateSettings:
    """What blocks a pull request, and how much a run may spend."""

    false_block_rate: Annotated[
        float, Field(ge=0.0001, le=0.2), doc("How often an unchanged pull request may be blocked.")
    ] = 0.01
    detect: Annotated[
        Annotated[float, Field(gt=0, lt=1)] | None,
        doc("Spend the trials that it takes to catch the loss of this share of all passes, such as 0.1."),
    ] = None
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
    max_trial_cost_usd: Annotated[
        Positive | None,
        doc("The most that one trial can cost, so that trials under a cap may run side by side."),
    ] = None
    max_calls: Annotated[Count | None, doc("Stop after this many agent calls.")] = None
    deadline: Annotated[Positive | None, doc("Stop after this many seconds.")] = None


@spec
class ReportSettings:
    """How the results are shown on a pull request."""

    comment: Annotated[bool, doc("Whether the action comments on pull requests.")] = True
    template: Annotated[Name | None, doc("A Jinja2 file that overrides blocks of the comment.")] = None


@spec
class ObserveSettings:
    """How a live agent's model calls and tool calls are observed."""

    enabled: Annotated[bool, doc("Whether live runs read the agent's model calls.")] = True
    proxy: Annotated[bool, doc("Point the agent's base URLs at the proxy, for any language or client.")] = (
        False
    )
    spans: Annotated[bool, doc("Send the agent's OpenTelemetry spans to agentgate instead.")] = False
    ignore: Annotated[
        tuple[Name, ...],
        BeforeValidator(as_list, json_schema_input_type=list[str] | str),
        doc("Hosts and programs that agentgate cannot observe, and that are known to call no model."),
    ] = ()


@spec
class ReplaySettings:
    """How recorded model calls and tool calls are stored and replayed."""

    folder: Annotated[Name, AfterValidator(_require_subfolder), doc("Where the recordings are.")] = (
        "recordings"
    )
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
class ReuseSettings:
    """How model calls that a change leaves as they were are answered from the baseline's tapes."""

    enabled: Annotated[bool, doc("Whether tapes are kept and played.")] = True
    hosts: Annotated[
        tuple[Annotated[Name, AfterValidator(_require_host)], ...],
        BeforeValidator(as_list, json_schema_input_type=list[str] | str),
        doc("Gateways and local models whose answers no change to this repository can alter."),
    ] = ()
    trials: Annotated[
        int, Field(ge=1, le=30), doc("The most tapes of one case that are kept and played.")
    ] = 5
    days: Annotated[float, Field(gt=0, le=90), doc("A tape expires after this many days.")] = 7


@spec
class Config(ModelSettings):
    """The contents of an agentgate.yaml."""

    version: Annotated[Literal[1], BeforeValidator(_normalise_version)]
    agent: Annotated[
        AnyAgentSettings | None, doc("What answers the cases of every suite without its own.")
    ] = None
    environment: EnvironmentSettings | None = None
    concurrency: Annotated[int, Field(ge=1, le=limits.MAX_CONCURRENCY), doc("Agent calls at a time.")] = 8
    suites: Annotated[tuple[Suite, ...], Field(min_length=1)]
    contracts: tuple[Contract, ...] = ()
    gate: GateSettings = dataclasses.field(default_factory=GateSettings)
    report: ReportSettings = dataclasses.field(default_factory=ReportSettings)
    observe: Annotated[
        ObserveSettings,
        BeforeValidator(_expand_switch, json_schema_input_type=ObserveSettings | bool),
        doc("With false, a live agent's calls are neither listened to nor redirected."),
    ] = dataclasses.field(default_factory=ObserveSettings)
    replay: ReplaySettings = dataclasses.field(default_factory=ReplaySettings)
    reuse: Annotated[
        ReuseSettings,
        BeforeValidator(_expand_switch, json_schema_input_type=ReuseSettings | bool),
        doc("With false, every trial calls the model."),
    ] = dataclasses.field(default_factory=ReuseSettings)
    history: Annotated[bool, doc("With false, the CLI does not save runs in the history.")] = True
    secrets: Annotated[Names, doc("More environment variables whose values are masked.")] = ()

    def __post_init__(self) -> None:
        for suite in self.suites:
            if not (suite.agent or self.agent):
                raise ValueError(
                    f"the key `agent` is missing, and the suite `{suite.name}` has none of its own"
                )
        if len({agent.kind for agent in self.agents}) > 1:
            raise ValueError(
                "live, recorded and mock agents are judged differently; give each a config of its own"
            )

    @property
    def agents(self) -> list[AgentSettings]:
        """The agent of each suite, in the order of the suites."""
        return [self._choose_agent(suite) for suite in self.suites]

    @property
    def kind(self) -> RunKind:
        """Whether the replies are live, recorded or mocked. This is the same for every suite."""
        return self.agents[0].kind

    def agent_for_suite(self, name: str) -> AgentSettings:
        return next(self._choose_agent(suite) for suite in self.suites if suite.name == name)

    def with_agents(self, change: Callable[[AgentSettings], AgentSettings]) -> "Config":
        """Return a copy in which `change` has been applied to the settings of every agent."""

        def change_if_set(agent: AgentSettings | None) -> AgentSettings | None:
            return change(agent) if agent else None

        suites = tuple(dataclasses.replace(suite, agent=change_if_set(suite.agent)) for suite in self.suites)
        return dataclasses.replace(self, agent=change_if_set(self.agent), suites=suites)

    def _choose_agent(self, suite: Suite) -> AgentSettings:
        agent = suite.agent or self.agent
        assert agent, "`__post_init__` has checked that every suite has an agent"
        return agent
