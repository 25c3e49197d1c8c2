"""Recognises local days that are stored in UTC, as 23:00 and 22:00 stand for the midnights of Berlin."""

from contextlib import suppress
from dataclasses import dataclass
from zoneinfo import available_timezones

import numpy as np
import pyarrow as pa

from raypipe.job.data import DataSettings
from raypipe.timeline.advice import DataAdvice, format_advice
from raypipe.timeline.clock import DAY, HOUR, to_wall_times

# Many zones have the same clocks. These are tried first, so that the advice names a familiar one.
_FAMILIAR_ZONES = (
    *("UTC", "Europe/Berlin", "Europe/London", "Europe/Athens", "Europe/Moscow", "America/New_York"),
    *("America/Chicago", "America/Denver", "America/Los_Angeles", "America/Sao_Paulo", "Asia/Dubai", "Asia/Kolkata"),
    *("Asia/Bangkok", "Asia/Shanghai", "Asia/Tokyo", "Australia/Sydney", "Pacific/Auckland"),
)
_NOON = 12 * HOUR  # is a usual time for a day in UTC
_MIN_TIMES = 4
_SHORTEST_DAY = DAY - 2 * HOUR  # read in the wrong way, a day loses the hour of a clock change twice
_MAX_TIMES_OF_DAY = 3  # two zones may change their clocks on different days


@dataclass(frozen=True)
class LocalDays:
    """Says in which zone the data's times are whole days apart."""

    zone: str
    wall_times: np.ndarray  # of the distinct times, in that zone
    is_certain: bool  # the times move with the zone's clock changes, which is no chance
    advice: DataAdvice

    def explanation(self, column: str) -> str:
        """Tell the user what the times seem to be, and how to read them so."""
        hour = "midnight" if self.wall_times[0] % DAY == 0 else "the same hour"
        return (
            f"The times in {column!r} are all at {hour} in {self.zone}, or in a zone with its clocks, but are not read "
            f"in it. If they stand for days there, their dates may be one off. Set {format_advice(self.advice)}"
        )


def find_local_days(times: np.ndarray | None, zone: str | None, data: DataSettings, is_naive: bool) -> LocalDays | None:
    """Check sorted, distinct times that are read in `zone`. `is_naive` says that they are taken as local times."""
    if times is None or len(times) < _MIN_TIMES or np.diff(times).min() < _SHORTEST_DAY or data.reading_version < 3:
        return None
    wall_times = to_wall_times(times, zone)
    times_of_day = np.unique(wall_times % DAY)
    is_certain = len(times_of_day) > 1
    may_be_utc = not is_naive and data.time_zone is None and zone in (None, "UTC", "+00:00", "Etc/UTC")
    if len(times_of_day) > _MAX_TIMES_OF_DAY or not (is_certain or (may_be_utc and times_of_day[0] not in (0, _NOON))):
        return None
    if is_naive and data.time_format:  # the key that would say that they are in UTC is taken
        return None
    instants = wall_times if is_naive else times
    found = _find_zone(instants, [data.time_zone or "UTC", *_FAMILIAR_ZONES], is_certain)
    if found is None:
        return None
    advice = {} if found == data.time_zone else {"time_zone": found}
    if is_naive:
        advice["time_format"] = "utc"
    return LocalDays(found, to_wall_times(instants, found), is_certain, advice)


def _find_zone(instants: np.ndarray, familiar: list[str], is_certain: bool) -> str | None:
    """Find a zone in which all instants are midnights. If they surely belong to some zone, any one hour will do."""
    searches = [(familiar, True)]
    if is_certain:
        others = sorted(available_timezones())
        searches += [(["UTC"], False), (others, True), (familiar + others, False)]
    for zones, needs_midnight in searches:
        for zone in zones:
            with suppress(pa.ArrowInvalid):  # Arrow's database may lack the zone
                times_of_day = to_wall_times(instants, zone) % DAY
                if (times_of_day == (0 if needs_midnight else times_of_day[0])).all():
                    return zone
    return None
