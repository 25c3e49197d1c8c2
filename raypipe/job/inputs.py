"""The model's inputs, in the order in which every array holds them."""

from dataclasses import dataclass, field
from typing import NamedTuple

from raypipe.job.data import DataSettings


class Lag(NamedTuple):
    """An input that holds an earlier value of another column."""

    column: str
    steps: int


@dataclass(frozen=True)
class Inputs:
    """Names the model's input columns by role, in the order in which the arrays hold them.

    Known columns come before unknown ones, so the horizon's inputs are a prefix of the history's.
    A target is always an input and has arrays of its own, so it is not among the reals.
    """

    static_categoricals: list[str]
    static_reals: list[str]
    known_categoricals: list[str]
    known_reals: list[str]
    unknown_categoricals: list[str]
    unknown_reals: list[str]
    calendar: dict[str, str]  # from the name of an input to the calendar feature that it holds
    # Only `derived_inputs.model_inputs` fills these two. Their names are then in the lists above as well.
    lags: dict[str, Lag] = field(default_factory=dict)
    missing_flags: dict[str, str] = field(default_factory=dict)  # by target: an unknown real, 1 where it is missing

    @classmethod
    def of(cls, data: DataSettings) -> "Inputs":
        """Collect the inputs that are read from the files, and the calendar features."""
        calendar: dict[str, str] = {data.our_name(feature): feature for feature in data.calendar_features}
        return cls(
            static_categoricals=data.static_categoricals,
            static_reals=data.static_reals,
            known_categoricals=[*data.time_varying_known_categoricals, *calendar],
            known_reals=data.time_varying_known_reals,
            unknown_categoricals=data.time_varying_unknown_categoricals,
            unknown_reals=[name for name in data.time_varying_unknown_reals if name not in data.target_columns],
            calendar=calendar,
        )

    def source_of(self, name: str) -> str:
        """Name the column whose values an input holds, which also has its vocabulary or scaler."""
        return self.lags[name].column if name in self.lags else name

    @property
    def varying_categoricals(self) -> list[str]:
        """List the categorical inputs that change over time, the known ones first."""
        return self.known_categoricals + self.unknown_categoricals

    @property
    def varying_reals(self) -> list[str]:
        """List the real inputs that change over time, the known ones first."""
        return self.known_reals + self.unknown_reals

    @property
    def unknown(self) -> list[str]:
        """List the inputs that only the history has."""
        return self.unknown_categoricals + self.unknown_reals

    @property
    def categoricals(self) -> list[str]:
        """List all categorical inputs, the static ones first."""
        return self.static_categoricals + self.varying_categoricals

    @property
    def reals(self) -> list[str]:
        """List all real inputs, the static ones first."""
        return self.static_reals + self.varying_reals
