"""Checks `--total-by`, `--total` and `--cumulative`, which `predict` and `evaluate` share."""

from collections.abc import Sequence
from dataclasses import dataclass

from raypipe.errors import InputError
from raypipe.job import Job
from raypipe.job.data import DataSettings
from raypipe.job.inputs import Inputs
from raypipe.job.values import as_list
from raypipe.models.kind import kind_of


@dataclass(frozen=True)
class Totals:
    """Says which sums to forecast. It is false if there are none."""

    by: tuple[str, ...] = ()
    of_all: bool = False  # with `by`, the total of all series comes beside those of the groups
    cumulative: bool = False

    @classmethod
    def of(cls, by: str | Sequence[str] | None, of_all: bool, cumulative: bool) -> "Totals":
        """Take the values of the three flags."""
        return cls(tuple(dict.fromkeys(as_list(by))), of_all, cumulative)

    def __bool__(self) -> bool:
        return self.has_groups or self.cumulative

    @property
    def has_groups(self) -> bool:
        """Whether series are added up."""
        return bool(self.by) or self.of_all

    @property
    def groupings(self) -> list[tuple[str, ...]]:
        """The columns of each way in which series are grouped."""
        return [self.by, ()] if self.by and self.of_all else [self.by]

    def describe(self) -> str:
        """Name the sums for the user, such as `cumulative totals by store`."""
        if not self.has_groups:
            return "cumulative sums"
        groups = f"totals by {' and '.join(self.by)}" if self.by else "totals of all series"
        return f"cumulative {groups}" if self.cumulative else groups

    def require_possible(self, job: Job) -> None:
        """Refuse sums that this model or these columns cannot give."""
        if not self:
            return
        data, flags = job.data, "--total, --total-by and --cumulative"
        if data.layout == "table":
            raise InputError(f"{flags} are for series. Add up a table's predictions yourself.")
        data.require_one_target("Adding up with --total, --total-by or --cumulative")
        if not kind_of(job).output().has_mean:
            raise InputError(
                f"{flags} add up means, and this model has none. Train a new run of model.kind: tft or patch."
            )
        inputs = Inputs.of(data)
        varying = [data.time_column, data.target_column, *inputs.varying_categoricals, *inputs.varying_reals]
        for column in set(self.by).intersection(varying):
            raise InputError(
                f"--total-by cannot be {column!r}, which changes in time. Choose an id or a static column."
            )

    def with_group_columns(self, data: DataSettings) -> DataSettings:
        """Make sure that the columns of `--total-by` are read as static labels, also if the model has no such input."""
        others = [column for column in self.by if column not in data.group_ids + data.static_categoricals]
        return data.model_copy(update={"static_categoricals": data.static_categoricals + others})
