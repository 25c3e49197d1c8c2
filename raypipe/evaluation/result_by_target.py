"""Defines evaluation.json for series with several targets, which has a whole `Evaluation` for each."""

from pydantic import Field

from raypipe.evaluation.result import Evaluation
from raypipe.storage.documents import Document


class EvaluationByTarget(Document):
    """Holds all that `evaluate` found out about a model of several targets. It is stored as evaluation.json."""

    format_version: int = 1
    model: str  # identifies the weights that were scored
    data: list[str] | None = None  # the paths of the data, or None for the run's own
    targets: dict[str, Evaluation] = Field(min_length=1)
    unscored: list[str]  # the targets that have no outcome in any fold

    @property
    def beats_baselines(self) -> bool:
        """Whether the verdict has only praise, for every target."""
        return all(evaluation.beats_baselines for evaluation in self.targets.values())

    def verdict(self) -> str:
        """Give each target's verdict in turn."""
        return " ".join(f"{target}: {evaluation.verdict()}" for target, evaluation in self.targets.items())

    def cautions(self) -> list[str]:
        """List what the user should know before trusting the scores. What holds for all targets is said once."""
        by_target = {target: evaluation.cautions() for target, evaluation in self.targets.items()}
        lines = [f"{target} has no outcome in these folds, so it is not scored." for target in self.unscored]
        for target, cautions in by_target.items():
            for line in cautions:
                is_shared = all(line in others for others in by_target.values())
                lines.append(line if is_shared else f"{target}: {line}")
        return list(dict.fromkeys(lines))

    def lines(self) -> list[str]:
        """Summarise each target's evaluation for the terminal."""
        lines = []
        for target, evaluation in self.targets.items():
            verdict, *details = evaluation.lines()
            lines += [f"{target}: {verdict}", *details]
        return lines


SeriesEvaluation = Evaluation | EvaluationByTarget
