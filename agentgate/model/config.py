"""`agentgate.yaml` as types."""

import dataclasses
from typing import Annotated, Any, Literal

from pydantic import Field

from agentgate import limits
from agentgate.model.agents import AgentSettings
from agentgate.model.contracts import Contract
from agentgate.model.spec import Count, Name, Names, Positive, Share, doc, spec


@spec
class Limits:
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
    threshold: Annotated[Share | None, doc("A floor on the suite's score.")] = None
    limits: Limits = dataclasses.field(default_factory=Limits)
    checks: Annotated[tuple[Any, ...], doc("Checks for every case, beside its own.")] = ()


@spec
class Gate:
    false_block_rate: Annotated[
        float, Field(ge=0.0001, le=0.2), doc("How often an unchanged pull request may be blocked.")
    ] = 0.01
    report_only: Annotated[bool, doc("Publish the true verdict, but block nothing.")] = False
    max_cost_rise: Annotated[
        Positive | None, doc("A clear rise of this size in cost or tokens asks for review; null never does.")
    ] = 0.25
    max_cost_usd: Annotated[Positive | None, doc("Stop calling the agent after spending this much.")] = None
    max_calls: Annotated[Count | None, doc("Stop after this many agent calls.")] = None
    deadline: Annotated[Positive | None, doc("Stop after this many seconds.")] = None


@spec
class Report:
    template: Annotated[Name | None, doc("A Jinja2 file that overrides blocks of the comment.")] = None


@spec
class Config:
    version: Literal[1]
    agent: AgentSettings
    concurrency: Annotated[int, Field(ge=1, le=limits.CONCURRENCY), doc("Agent calls at a time.")] = 8
    suites: Annotated[tuple[Suite, ...], Field(min_length=1)]
    contracts: tuple[Contract, ...] = ()
    gate: Gate = dataclasses.field(default_factory=Gate)
    report: Report = dataclasses.field(default_factory=Report)
    secrets: Annotated[Names, doc("More environment variables whose values are masked.")] = ()
