"""The few figures that are kept of each run, and the trends found in a series of them."""

from agentgate.record import record

MAX_TREND_POINTS = 200
"""How many of the newest points a baseline passes on to the next baseline."""


@record
class TrendPoint:
    """One run's figures. Each is a mean in which every case weighs the same. None means unknown, not zero."""

    run: str
    started: str
    commit: str = ""
    branch: str = ""
    cases: int = 0
    pass_rate: float | None = None
    cost_usd: float | None = None
    """The cost of one trial."""
    latency_ms: float | None = None
    models: tuple[str, ...] = ()
    dataset: str = ""
    """A digest of the cases. Only figures of runs with the same cases can be compared."""


@record
class MetricTrend:
    """The direction in which one figure moves over a series of runs."""

    name: str
    direction: str
    """`rising`, `falling`, `flat`, or `unknown` if there are too few runs."""
    runs: int
    per_run: float | None = None
    """The estimated change from one run to the next."""
    chance: float | None = None
    """The p-value of the trend."""


@record
class Trend:
    """A series of runs, with the trend of each figure."""

    points: tuple[TrendPoint, ...]
    comparable: int
    """How many of the runs had the same cases as the last one. Only those are tested for a trend."""
    courses: tuple[MetricTrend, ...]
    """The trend of each figure."""
