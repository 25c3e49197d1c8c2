"""Averages the forecasts of an ensemble's members, which may differ in their quantiles and in having a mean."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

import numpy as np

from raypipe.models.output import MEDIAN, Output

# The parts of a forecast that have weights of their own. `quantiles` are all but the median.
Part = Literal["median", "mean", "quantiles"]
Weights = dict[Part, np.ndarray]  # each is [member]


@dataclass(frozen=True)
class Blend:
    """Says what an ensemble of members with these outputs forecasts, and computes it from their predictions."""

    members: list[Output]

    @property
    def output(self) -> Output:
        """The quantiles are those of the first member that has several. There is a mean if any member has one."""
        leader = next((member for member in self.members if len(member.quantiles) > 1), self.members[0])
        return Output(leader.targets, leader.quantiles, any(member.has_mean for member in self.members))

    @property
    def parts(self) -> list[Part]:
        """List the parts that the ensemble's forecast has."""
        is_there: dict[Part, bool] = {"median": True, "mean": self.output.has_mean}
        is_there["quantiles"] = len(self.output.levels) > 1
        return [part for part in is_there if is_there[part]]

    def levels(self, part: Part) -> list[float]:
        """List the quantile levels of the median or of the other quantiles."""
        return [level for level in self.output.levels if (level == MEDIAN) == (part == "median")]

    def contributors(self, part: Part) -> list[int]:
        """List the members that may have a weight in this part. One without an interval has none in the quantiles."""
        return [number for number, member in enumerate(self.members) if part != "quantiles" or len(member.levels) > 1]

    def values(self, part: Part, predictions: list[np.ndarray]) -> np.ndarray:
        """Take one part from each member's predictions, as [contributor, window, horizon, value]."""
        pairs = [(self.members[number], predictions[number]) for number in self.contributors(part)]
        if part == "mean":
            return np.stack([member.mean(values)[..., None] for member, values in pairs])
        return np.stack([quantiles_at(self.levels(part), member, values) for member, values in pairs])

    def combine(self, predictions: list[np.ndarray], weights: Weights) -> np.ndarray:
        """Average the members' predictions into [window, horizon, value], as `output` describes it."""
        averages = {
            part: np.tensordot(weights[part][self.contributors(part)], self.values(part, predictions), axes=1)
            for part in self.parts
        }
        median = averages["median"]
        others = averages.get("quantiles", median[..., :0])
        lower, upper = np.split(others, [self.output.levels.index(MEDIAN)], axis=-1)
        mean = averages.get("mean", median[..., :0])
        return np.concatenate([np.minimum(lower, median), median, np.maximum(upper, median), mean], axis=-1)


def quantiles_at(levels: list[float], output: Output, predictions: np.ndarray) -> np.ndarray:
    """Give the quantiles at these levels, as [..., level].

    One that the model lacks lies on the line through the two nearest, on a scale that is exact for a normal
    distribution.
    """
    score = NormalDist().inv_cdf
    quantiles = []
    for level in levels:
        if level in output.levels:
            quantiles.append(output.quantile(predictions, level))
            continue
        above = int(np.clip(np.searchsorted(output.levels, level), 1, len(output.levels) - 1))
        low, high = output.levels[above - 1 : above + 1]
        share = (score(level) - score(low)) / (score(high) - score(low))
        quantiles.append((1 - share) * output.quantile(predictions, low) + share * output.quantile(predictions, high))
    return np.stack(quantiles, axis=-1)
