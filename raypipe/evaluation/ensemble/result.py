"""ensemble.json: the weights of an ensemble, and the validation scores that they were chosen by."""

from pydantic import BaseModel

from raypipe.evaluation.formatting import fit_columns, format_number
from raypipe.models.ensemble.blend import Part
from raypipe.storage.documents import Document

FILE_NAME = "ensemble.json"
_HEADINGS: dict[Part, list[str]] = {
    "median": ["Median: weight", "MAE"],
    "mean": ["Mean: weight", "RMSE"],
    "quantiles": ["Quantiles: weight", "loss"],
}


class Member(BaseModel):
    """Describes one member. It has no weight and no score for a part of the forecast that it cannot give."""

    name: str
    kind: str
    weights: dict[Part, float]
    scores: dict[Part, float]


class EnsembleFit(Document):
    """The content of ensemble.json. It is a record for the user, and forecasts take the weights from the model."""

    format_version: int = 1
    points: int
    members: list[Member]
    scores: dict[Part, float]

    def lines(self) -> list[str]:
        """Lay out the weights and the scores for the terminal."""
        rows = [["Run", *(heading for part in self.scores for heading in _HEADINGS[part])]]
        for member in self.members:
            rows.append([member.name])
            for part in self.scores:
                weight = f"{member.weights[part]:.2f}" if part in member.weights else "-"
                rows[-1] += [weight, format_number(member.scores.get(part))]
        rows.append(["The ensemble", *(cell for score in self.scores.values() for cell in ("", format_number(score)))])
        return [f"The weights, and the scores on {self.points:,} points of the validation period:", *fit_columns(rows)]
