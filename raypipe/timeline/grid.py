"""Defines the time grid: the calendar that maps times to numbered steps and back. All other code works with steps."""

from abc import abstractmethod
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from raypipe.errors import InputError, RowError
from raypipe.timeline.clock import HOUR, to_wall_times

_STEPS_MEASURED = 9
_CALENDAR_FEATURES = {
    "quarter": pc.quarter,
    "month": pc.month,
    "week_of_year": pc.iso_week,
    "day_of_year": pc.day_of_year,
    "day_of_month": pc.day,
    "day_of_week": pc.day_of_week,
    "hour": pc.hour,
    "minute": pc.minute,
}


class TimeGrid(BaseModel, frozen=True):
    """Converts between times and step numbers. Step 0 is the earliest time of the training data.

    Each kind of calendar is a subclass. Its fields are stored with the cache and the model.
    """

    unit: str  # tells the subclasses apart where a grid is stored
    size: int = 1  # the units in one step
    anchor: int
    zone: str | None = None

    @abstractmethod
    def times(self, steps: np.ndarray) -> np.ndarray:
        """Convert step numbers to times."""

    @abstractmethod
    def steps_from(self, times: np.ndarray) -> np.ndarray:
        """Return the first step at or after each time."""

    @property
    @abstractmethod
    def frequency(self) -> str:
        """Return the step as `data.frequency` writes it, such as 15min or 4-4-5."""

    @property
    @abstractmethod
    def season(self) -> int:
        """Count the steps in the usual season: a day of shorter steps, a week of days, or a year of longer steps.

        It is 1 where there is none.
        """

    @property
    def has_integer_times(self) -> bool:
        """Tell whether the times are plain integers, and not microseconds."""
        return False

    @property
    def last_step(self) -> int | None:
        """Return the last step whose time is known, or None if the calendar goes on for ever."""
        return None

    @property
    def usual_length(self) -> int:
        """Measure the usual time from one step to the next, which is not that of a night or a weekend."""
        return int(np.median(np.diff(self.times(np.arange(_STEPS_MEASURED + 1)))))

    def describe(self) -> str | None:
        """Explain the calendar to the user, unless its steps are evenly spaced."""
        return None

    def continued(self, times: np.ndarray | None, last_trained: int, planned: np.ndarray | None = None) -> Self:
        """Return the grid for later data that has these distinct times. Most calendars learn nothing from them.

        The step `last_trained` keeps its time. `planned` has the times of `data.calendar_path`.
        """
        return self

    def fiscal_periods(self, steps: np.ndarray) -> np.ndarray:
        """Return each step's number in its fiscal year, from 1."""
        raise InputError(
            f"data.calendar has fiscal_period, but steps of {self.frequency} have none. Remove it, or set "
            "data.frequency to a fiscal calendar such as 4-4-5."
        )

    def _advice_for_rows_between_steps(self) -> str:
        return "Move it onto a step, set data.snap_times to down or nearest, or train with another data.frequency."

    def steps(
        self, times: np.ndarray, what: str, files: np.ndarray | None = None, are_snapped: bool = False
    ) -> np.ndarray:
        """Convert times to step numbers, and refuse a time that lies between two steps.

        `what` names the times in the error. If they come from rows of data, `files` has the file of each row.
        """
        encoded = pc.dictionary_encode(pa.array(times))
        distinct_times = encoded.dictionary.to_numpy()
        distinct_steps = self.steps_from(distinct_times)
        off_grid = np.flatnonzero(self.times(distinct_steps) != distinct_times)
        if off_grid.size:
            time = distinct_times[off_grid[0]]
            next_step = distinct_steps[off_grid[0]]
            advice = "Move it onto a step." if files is None else self._advice_for_rows_between_steps()
            if are_snapped:
                advice = "data.snap_times moves times onto other steps than these. Correct the times, or train with it."
            raise RowError(
                f"{what} is {self.show_time(time)}, between the time steps {self.show(next_step - 1)} and "
                f"{self.show(next_step)} of frequency {self.frequency}. {advice}",
                () if files is None else np.unique(files[times == time]),
            )
        return distinct_steps[encoded.indices.to_numpy()]

    def step_from(self, time: int) -> int:
        """Return the first step at or after one time."""
        return int(self.steps_from(np.array([time]))[0])

    def wall_times(self, steps: np.ndarray) -> np.ndarray:
        """Convert step numbers to the times that the local clock shows."""
        return to_wall_times(self.times(steps), self.zone)

    def column(self, steps: np.ndarray) -> pa.Array:
        """Build the time column for these steps: timestamps in the grid's zone, or integers."""
        column_type = pa.int64() if self.has_integer_times else pa.timestamp("us", self.zone)
        return pa.array(self.times(steps), column_type)

    def calendar(self, steps: np.ndarray, feature: str) -> pa.Array:
        """Compute a calendar feature, such as day_of_week, for each step in local time."""
        if feature == "fiscal_period":
            return pa.array(self.fiscal_periods(steps))
        return _CALENDAR_FEATURES[feature](pa.array(self.wall_times(steps), pa.timestamp("us")))

    def comes_twice(self, step: int) -> bool:
        """Tell whether the local clock shows this step's time again an hour later, as when daylight saving ends."""
        time = self.times(np.array([step]))[0]
        wall_time, wall_time_an_hour_later = to_wall_times(np.array([time, time + HOUR]), self.zone)
        return bool(wall_time == wall_time_an_hour_later)

    def show(self, step: int) -> str:
        """Write a step's time for a message."""
        return self.show_time(self.times(np.array([step]))[0])

    def show_time(self, time: int) -> str:
        """Write a time for a message, in local time. Midnight is written as the date alone."""
        if self.has_integer_times:
            return str(time)
        text = str(to_wall_times(np.array([time]), self.zone).astype("M8[us]")[0])
        return text.removesuffix(".000000").removesuffix("T00:00:00")
