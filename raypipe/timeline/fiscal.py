"""Fiscal calendars, whose years have 52 weeks and now and then 53. The data has the periods' dates, or their labels."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import Literal, Self

import numpy as np
from typing_extensions import override

from raypipe.errors import InputError
from raypipe.job.opening_times import WEEKDAYS
from raypipe.timeline.clock import DAY, EPOCH_YEAR, first_day_of, to_instants, to_wall_times, weekday_of, year_of
from raypipe.timeline.listed import ListedGrid
from raypipe.timeline.offsets import list_days, parse_offset

WEEKS_OF_PERIODS = {
    "4-4-5": (4, 4, 5) * 4,
    "4-5-4": (4, 5, 4) * 4,
    "5-4-4": (5, 4, 4) * 4,
    "13-periods": (4,) * 13,
    "13-week-quarters": (13,) * 4,
}
MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
RETAIL_YEAR = "RE-N-JAN-SAT"  # ends on the Saturday nearest the end of January, as most US retailers' years do
LABELS_PER_YEAR = 100  # a label is an integer such as 202413: the year times this, plus the period
USUAL_PERIOD_COUNTS = (2, 4, 12, 13, 52)
WEEKS_PER_YEAR = 52

_DAYS_PER_YEAR = 7 * WEEKS_PER_YEAR


def require_fiscal_year(alias: str) -> None:
    """Refuse a `data.fiscal_year` that is not pandas' name for a year of 52 or 53 weeks."""
    offset = parse_offset(alias)
    if type(offset).__name__ != "FY5253" or getattr(offset, "n", 0) != 1:
        raise InputError(
            f"data.fiscal_year is {alias!r}. Write {RETAIL_YEAR} for a year that ends on the Saturday nearest the end "
            "of January, or RE-L-SEP-SUN for the last Sunday of September."
        )


@lru_cache(maxsize=256)
def _year_starts(fiscal_year: str, years: range) -> np.ndarray:
    """List the first days of the fiscal years that reach into these years, and that of the next one."""
    return list_days(fiscal_year, range(years.start - 1, years.stop + 1)) + 1


def _describe_long_years(fiscal_year: str | None) -> str:
    if fiscal_year:
        return f"The years with 53 weeks follow data.fiscal_year={fiscal_year}."
    return "No later year is taken to have a 53rd week, unless you set data.fiscal_year."


class FiscalPeriodGrid(ListedGrid, frozen=True):
    """Has a step for each period of whole weeks, at the date of its first day or of its last."""

    unit: Literal["fiscal_period"] = "fiscal_period"
    pattern: str  # a key of WEEKS_OF_PERIODS
    fiscal_year: str | None = None  # without one, all years have 52 weeks
    year_start: int = 0  # the first day of any one year, if there is no `fiscal_year`
    long_period: int = 0  # the index of the period that takes a 53rd week
    is_dated_by_end: bool = False
    time_of_day: int = 0

    def days_by_year(self, years: range) -> np.ndarray:
        """Return the dates of the periods as [fiscal year, period], for the fiscal years that reach into `years`."""
        if self.fiscal_year:
            starts = _year_starts(self.fiscal_year, years)
        else:
            edges = first_day_of((np.array([years.start, years.stop]) - EPOCH_YEAR) * 12)
            first, last = (edges - self.year_start) // _DAYS_PER_YEAR
            starts = self.year_start + np.arange(first, last + 2) * _DAYS_PER_YEAR
        lengths = np.tile(7 * np.array(WEEKS_OF_PERIODS[self.pattern]), (len(starts) - 1, 1))
        lengths[:, self.long_period] += np.diff(starts) - _DAYS_PER_YEAR
        next_starts = starts[:-1, None] + lengths.cumsum(axis=1)
        return np.asarray(next_starts - (1 if self.is_dated_by_end else lengths))

    @override
    def list_times(self, years: range) -> np.ndarray:
        return to_instants(self.days_by_year(years).ravel() * DAY + self.time_of_day, self.zone)

    @override
    def fiscal_periods(self, steps: np.ndarray) -> np.ndarray:
        year = self.anchor_year
        period_0 = np.searchsorted(self.list_times(range(year - 1, year + 2)), self.anchor)
        return np.asarray((period_0 + steps) % self.season + 1)

    @property
    @override
    def frequency(self) -> str:
        return self.pattern

    @property
    @override
    def season(self) -> int:
        return len(WEEKS_OF_PERIODS[self.pattern])

    @override
    def describe(self) -> str:
        return f"The steps are the periods of a {self.pattern} calendar. {_describe_long_years(self.fiscal_year)}"

    @override
    def _advice_for_rows_between_steps(self) -> str:
        return "Correct it, or train with another data.fiscal_year, or with data.frequency=observed."


def fit_fiscal_periods(
    times: np.ndarray, zone: str | None, patterns: list[str], fiscal_year: str | None
) -> FiscalPeriodGrid | None:
    """Find the likeliest calendar of one of these patterns that has a period at each of the sorted, distinct times."""
    wall_times = to_wall_times(times, zone)
    days, times_of_day = np.divmod(wall_times, DAY)
    if (np.diff(days) % 7).any() or np.ptp(times_of_day):
        return None
    first_year, last_year = year_of(wall_times[[0, -1]]).tolist()
    years = range(first_year - 1, last_year + 2)
    common = {"anchor": int(times[0]), "zone": zone, "time_of_day": int(times_of_day[0])}
    for fields in _candidate_calendars(int(days[0]), patterns, fiscal_year):
        grid = FiscalPeriodGrid.model_validate(common | fields)
        if np.isin(days, grid.days_by_year(years)).all():
            return grid
    return None


def _candidate_calendars(first_day: int, patterns: list[str], fiscal_year: str | None) -> Iterator[dict[str, object]]:
    """Yield the calendars to try: the retail year, then years of 52 weeks, and then any other year of pandas."""
    weekday = int(weekday_of(np.array(first_day)))
    other_years = [
        f"RE-{variation}-{month}-{WEEKDAYS[last_weekday].upper()}"
        for month, variation, last_weekday in product(MONTHS, "NL", (weekday - 1, weekday))
    ]
    for year in [fiscal_year] if fiscal_year else [RETAIL_YEAR, None, *other_years]:
        for pattern in patterns:
            weeks = WEEKS_OF_PERIODS[pattern]
            if year is None:
                for period in range(len(weeks)):
                    yield {"pattern": pattern, "year_start": first_day - 7 * sum(weeks[:period])}
                continue
            for long_period, by_end in product((len(weeks) - 1, len(weeks) - 2, 0), (False, True)):
                yield {"pattern": pattern, "fiscal_year": year, "long_period": long_period, "is_dated_by_end": by_end}


@dataclass(frozen=True)
class LabelForm:
    """Says what the spelling of fiscal labels shows."""

    periods: int | None = None  # in a year, if a letter such as W tells


def _count_periods(labels: np.ndarray) -> int:
    """The highest period decides, if a year has ended or if it can only be a week."""
    highest = (labels % LABELS_PER_YEAR).max()
    periods = next((count for count in USUAL_PERIOD_COUNTS if highest <= count), WEEKS_PER_YEAR)
    if periods < WEEKS_PER_YEAR and labels[0] // LABELS_PER_YEAR == labels[-1] // LABELS_PER_YEAR:
        raise InputError(
            f"The fiscal labels all lie in {labels[0] // LABELS_PER_YEAR}, so they do not show how many periods a year "
            "has. Set data.frequency to W, 13-periods, M or Q."
        )
    return periods


class FiscalLabelGrid(ListedGrid, frozen=True):
    """Has a step for each label, such as 202413 for the 13th period of 2024. Labels have no dates."""

    unit: Literal["fiscal_label"] = "fiscal_label"
    periods: int  # in a year, without a 53rd week
    long_years: tuple[int, ...] = ()  # those that have a 53rd week in the data
    fiscal_year: str | None = None  # says which other years have one
    is_named_by_end: bool = False  # a year has the number of its last day, and not that of most of its days

    @classmethod
    def of(cls, labels: np.ndarray, periods: int | None, fiscal_year: str | None) -> Self:
        """Build the grid for these sorted, distinct labels.

        Without a `fiscal_year`, it takes the retail year if the labels have a 53rd week and all agree with that year.
        """
        periods = periods or _count_periods(labels)
        plain = cls(anchor=int(labels[0]), periods=periods)._with_long_years(labels)
        if periods != WEEKS_PER_YEAR or not (fiscal_year or plain.long_years):
            return plain
        years = np.unique(labels // LABELS_PER_YEAR).tolist()
        known_years = {*years[:-1], *plain.long_years}  # the last one may get its 53rd week yet
        ruled = [
            plain.model_copy(update={"fiscal_year": fiscal_year or RETAIL_YEAR, "is_named_by_end": by_end})
            for by_end in (False, True)
        ]
        for grid in ruled:
            if known_years & grid._long_years_by_rule(range(years[0], years[-1] + 1)) == set(plain.long_years):
                return grid
        return ruled[0] if fiscal_year else plain

    def _with_long_years(self, labels: np.ndarray) -> Self:
        years, periods = np.divmod(labels, LABELS_PER_YEAR)
        found = years[periods == WEEKS_PER_YEAR + 1].tolist() if self.periods == WEEKS_PER_YEAR else []
        return self.model_copy(update={"long_years": tuple(sorted({*self.long_years, *found}))})

    def _long_years_by_rule(self, years: range) -> set[int]:
        if self.fiscal_year is None:
            return set()
        starts = _year_starts(self.fiscal_year, years)
        naming_days = starts[1:] - 1 if self.is_named_by_end else (starts[1:] + starts[:-1]) // 2
        return set(year_of(naming_days[np.diff(starts) > _DAYS_PER_YEAR] * DAY).tolist())

    @override
    def list_times(self, years: range) -> np.ndarray:
        long_years = self._long_years_by_rule(years).union(self.long_years)
        return np.concatenate(
            [year * LABELS_PER_YEAR + 1 + np.arange(self.periods + (year in long_years)) for year in years]
        )

    @override
    def continued(self, times: np.ndarray | None, last_trained: int, planned: np.ndarray | None = None) -> Self:
        return self if times is None else self._with_long_years(times)

    @override
    def fiscal_periods(self, steps: np.ndarray) -> np.ndarray:
        return self.times(steps) % LABELS_PER_YEAR

    @property
    @override
    def anchor_year(self) -> int:
        return self.anchor // LABELS_PER_YEAR

    @property
    @override
    def frequency(self) -> str:
        return f"{self.periods} periods a year"

    @property
    @override
    def season(self) -> int:
        return self.periods

    @property
    @override
    def has_integer_times(self) -> bool:
        return True

    @override
    def describe(self) -> str:
        long_years = f" {_describe_long_years(self.fiscal_year)}" if self.periods == WEEKS_PER_YEAR else ""
        return f"The times are fiscal labels, with {self.frequency}.{long_years}"

    @override
    def _advice_for_rows_between_steps(self) -> str:
        return "Correct it, or train with the data.frequency that has this period: Q, M, 13-periods, W or observed."
