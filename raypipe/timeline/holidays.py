"""Names the public holiday in each time step, by the `holidays` package."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from raypipe.timeline.clock import DAY
from raypipe.timeline.grid import TimeGrid

if TYPE_CHECKING:
    from holidays import HolidayBase

_LANGUAGE = "en_US"  # so that countries share their labels, and the machine's locale does not change them


def holidays_of(place: str, years: Iterable[int] = ()) -> "HolidayBase":
    """Look up a country's code, such as DE, or a subdivision's, such as DE-BY. Raises ValueError for an unknown one."""
    from holidays import country_holidays

    country, _, subdivision = place.strip().upper().partition("-")
    try:
        known = country_holidays(country, subdivision or None)
    except (NotImplementedError, TypeError):
        raise ValueError(
            f"{place!r} is not the code of a country or a subdivision in the holidays package, such as US or DE-BY"
        ) from None
    language = _LANGUAGE if _LANGUAGE in known.supported_languages else known.default_language
    return country_holidays(country, subdivision or None, years=list(years), language=language)


def holiday_names(grid: TimeGrid, steps: np.ndarray, place: str) -> pa.Array:
    """Name the first holiday from each step's local day up to the next step's day. It is null if there is none."""
    first_days = _local_days(grid, steps)
    stop_days = np.maximum(_local_days(grid, steps + 1), first_days + 1)
    first_year, last_year = (day.item().year for day in (first_days.min(), stop_days.max()))
    calendar = holidays_of(place, range(first_year, last_year + 1))
    dates = sorted(calendar)
    days = np.array(dates, "M8[D]")
    following = np.searchsorted(days, first_days)  # [step]: the position of the next holiday
    has_none = following == np.searchsorted(days, stop_days)
    names = pa.array([calendar[date] for date in dates], pa.large_string())
    return names.take(pa.array(following, mask=has_none))


def _local_days(grid: TimeGrid, steps: np.ndarray) -> np.ndarray:
    return np.asarray((grid.wall_times(steps) // DAY).astype("M8[D]"))
