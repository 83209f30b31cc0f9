"""A run in a few numbers: what is kept of it to plot many runs over time."""

from agentgate.record import record

MAX_TREND_POINTS = 200
"""How many of the newest points a baseline hands on to the next."""


@record
class TrendPoint:
    """Each figure is a mean over the cases, each weighing once. None is unknown, never zero."""

    run: str
    started: str
    commit: str = ""
    branch: str = ""
    cases: int = 0
    pass_rate: float | None = None
    cost_usd: float | None = None
    """Of one trial."""
    latency_ms: float | None = None
    models: tuple[str, ...] = ()
    dataset: str = ""
    """Equal for runs of the same cases, whose figures can be compared."""
