"""What scoring several runs gives, in one form for series and for tables."""

from dataclasses import dataclass, field

from raypipe.evaluation.comparison.paired import PairedSums

FAIR_TEST_ADVICE = "For a fair test, give later rows with --data, or train with an earlier data.end."


@dataclass(frozen=True)
class TargetResult:
    """Holds the scores of one target. The methods are the runs in their order, and then the baselines."""

    scores: list[dict[str, float | None]]  # for each method, by metric
    paired: PairedSums


@dataclass(frozen=True)
class ScoredRuns:
    """Holds the scores of all runs on the points that they share."""

    targets: dict[str, TargetResult]
    baselines: list[str]
    metrics: list[str]  # those whose differences get an interval; the first one ranks the runs
    units: tuple[str, str]  # what the coarse and the fine units of `PairedSums` are, in the plural
    points: int
    left_out: int
    extent: str  # says in words what was scored
    origins: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
