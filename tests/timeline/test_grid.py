import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from raypipe import InputError
from raypipe.job.data import DataSettings
from raypipe.timeline.choice import find_grid
from raypipe.timeline.clock import parse_time
from raypipe.timeline.summary import TimeSummary


def microseconds(times):
    return times.as_unit("us").asi8


def grid_of(times, zone=None, frequency=None, integer=False):
    halves = [TimeSummary.of(part, np.ones(len(part), bool), zone) for part in (times[1::2], times[::2])]
    data = DataSettings(path="x", time="t", target="y", frequency=frequency)
    return find_grid(halves[0] | halves[1], data, integer, zone)


@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
@pytest.mark.parametrize(
    ("frequency", "named"),
    [
        ("15min", "15min"),
        ("h", "1h"),
        ("D", "1D"),
        ("B", "1B"),
        ("W", "1W"),
        ("MS", "1M"),
        ("ME", "1M"),
        ("QE", "3M"),
        ("YS", "12M"),
    ],
)
def test_the_inferred_grid_numbers_the_times_and_continues_them(frequency, named, zone):
    times = pd.date_range("2003-03-29", periods=130, freq=frequency, tz=zone)  # across daylight saving
    seen = np.delete(np.arange(100), [7, 8, 50])
    grid = grid_of(microseconds(times[seen]), zone)
    assert grid.frequency == named
    np.testing.assert_array_equal(grid.steps(microseconds(times), "time"), np.arange(130))
    assert grid.column(np.arange(130)).cast(pa.timestamp("ns", zone)).to_pylist() == list(times)
    assert grid.calendar(np.arange(130), "hour").to_pylist() == list(times.hour)
    assert grid.calendar(np.arange(130), "day_of_week").to_pylist() == list(times.dayofweek)


def test_integer_times_have_a_step_too():
    grid = grid_of(np.array([-10, 0, 5, 20]), integer=True)
    assert grid.steps(np.array([-10, 20]), "time").tolist() == [0, 6]
    assert grid.steps_from(np.array([1])).tolist() == [3]


def test_a_given_frequency_wins_and_times_off_it_are_named():
    times = microseconds(pd.date_range("2024-01-01", periods=10, freq="2D"))
    assert grid_of(times, frequency="D").steps(times, "time")[-1] == 18
    with pytest.raises(InputError, match="time is 2024-01-03, between the time steps 2024-01-01 and 2024-01-08"):
        grid_of(times, frequency="W").steps(times, "time")
    with pytest.raises(InputError, match="such as 15min"):
        grid_of(times, frequency="15m")


def test_a_time_without_an_offset_is_local_to_the_data():
    local, explicit = (parse_time(text, False, "Europe/Berlin", "x") for text in ("2024-07-01", "2024-06-30T22:00Z"))
    assert local == explicit
    with pytest.raises(InputError, match="must be a date"):
        parse_time("01/07/2024", False, None, "--origin")
