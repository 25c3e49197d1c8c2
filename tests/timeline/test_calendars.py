"""Each calendar against times that pandas or a plain loop lists."""

import holidays
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas import offsets
from pydantic import TypeAdapter

from raypipe import InputError
from raypipe.job.data import DataSettings
from raypipe.job.opening_times import format_opening_times, parse_opening_times
from raypipe.timeline.choice import find_grid
from raypipe.timeline.fiscal import LabelForm
from raypipe.timeline.snapping import snap_to_steps
from raypipe.timeline.stored import StoredGrid
from raypipe.timeline.summary import TimeSummary

COUNT = 300
BERLIN = "Europe/Berlin"
US_HOLIDAYS = list(holidays.country_holidays("US", years=range(2019, 2050)))
RETAIL_YEAR_STARTS = pd.date_range("2016", "2060", freq="RE-N-JAN-SAT") + pd.Timedelta(days=1)


def on_offset(offset, start="2021-03-01 00:00"):
    return pd.date_range(start, periods=COUNT, freq=offset)


def fiscal_periods(weeks, year_starts=RETAIL_YEAR_STARTS):
    """The first days. The last period of a year takes its 53rd week."""
    first_weeks = np.cumsum([0, *weeks[:-1]])
    return pd.DatetimeIndex([start + pd.Timedelta(weeks=week) for start in year_starts for week in first_weeks])[:COUNT]


def labels(periods, long_years=()):
    return np.array([100 * y + p for y in range(2016, 2100) for p in range(1, periods + 1 + (y in long_years))])[:COUNT]


def shop_hours():
    times = pd.date_range("2024-03-25", "2024-05-01", freq="30min")
    minutes = 60 * times.hour + times.minute
    on_weekdays = (times.weekday < 5) & (((minutes >= 540) & (minutes < 720)) | ((minutes >= 840) & (minutes < 1080)))
    return times[on_weekdays | ((times.weekday == 5) & (minutes >= 540) & (minutes < 780))][:COUNT]


def night_hours():
    times = pd.date_range("2024-10-01 22:00", "2025-01-01", freq="h", tz=BERLIN)
    return times[(times.hour >= 22) | (times.hour < 4)][:COUNT]


SIX_DAYS = offsets.CustomBusinessDay(weekmask="Mon Tue Wed Thu Fri Sat")
CALENDARS = {
    "quarter hours": ({"frequency": "15min"}, on_offset("15min")),
    "an hour and a half": ({"frequency": "1h30min"}, on_offset("90min")),
    "days": ({}, on_offset("D")),
    "business days": ({}, on_offset("B")),
    "month ends": ({}, on_offset("ME")),
    "semi-month starts": ({}, on_offset("SMS")),
    "semi-months from the 16th": ({}, on_offset("SMS-16")),
    "semi-month ends": ({"frequency": "SME"}, on_offset("SME")),
    "business month ends": ({}, on_offset("BME")),
    "every second of those": ({"frequency": "2BME"}, on_offset("2BME")),
    "those without holidays": (
        {"frequency": "BME", "closed_on": "US"},
        on_offset(offsets.CustomBusinessMonthEnd(holidays=US_HOLIDAYS)),
    ),
    "third Fridays": ({}, on_offset("WOM-3FRI")),
    "business hours": ({"frequency": "bh"}, on_offset("bh", "2021-03-01 09:00")),
    "business hours at half past": ({"frequency": "bh"}, on_offset("bh", "2021-03-01 09:30")),
    "business hours without holidays": (
        {"frequency": "cbh", "closed_on": ["US"]},
        on_offset(offsets.CustomBusinessHour(holidays=US_HOLIDAYS), "2021-12-01 09:00"),
    ),
    "a six-day week": ({"opening_times": "Mon-Sat"}, on_offset(SIX_DAYS)),
    "Sunday to Thursday": (
        {"frequency": "C", "opening_times": "Sun-Thu"},
        on_offset(offsets.CustomBusinessDay(weekmask="Sun Mon Tue Wed Thu")),
    ),
    "business days without holidays": (
        {"closed_on": ["US", "2021-03-10"]},
        on_offset(offsets.CustomBusinessDay(holidays=[*US_HOLIDAYS, "2021-03-10"])),
    ),
    "a shop's half hours": (
        {"opening_times": ["Mon-Fri 09:00-12:00 14:00-18:00", "Sat 9:00-13:00"]},
        shop_hours().tz_localize(BERLIN),
    ),
    "a bar's nights, over a clock change": ({"frequency": "h", "opening_times": "22:00-04:00"}, night_hours()),
    "local six hours": ({}, on_offset("6h").tz_localize(BERLIN)),
    "six hours of UTC": ({}, on_offset("6h").tz_localize("UTC").tz_convert(BERLIN)),
    "52/53-week quarters": ({"frequency": "REQ-N-JAN-SAT-4"}, on_offset("REQ-N-JAN-SAT-4")),
    "those, inferred": ({}, on_offset("REQ-N-JAN-SAT-4")),
    "4-5-4": ({}, fiscal_periods([4, 5, 4] * 4)),
    "4-4-5 by its last days": ({"frequency": "4-4-5"}, fiscal_periods([4, 4, 5] * 4) - pd.Timedelta(days=1)),
    "5-4-4 without long years": (
        {},
        fiscal_periods([5, 4, 4] * 4, pd.date_range("2019-07-01", periods=30, freq="364D")),
    ),
    "13 periods from September": (
        {"frequency": "13-periods", "fiscal_year": "RE-L-AUG-SUN"},
        fiscal_periods([4] * 13, pd.date_range("2016", "2060", freq="RE-L-AUG-SUN") + pd.Timedelta(days=1)),
    ),
    "labels of 13 periods": ({"time_format": "fiscal"}, labels(13)),
    "labels of retail weeks": ({"time_format": "fiscal"}, labels(52, [2017, 2023])),
}


def as_integers(times):
    return times if isinstance(times, np.ndarray) else times.as_unit("us").asi8


def grid_for(times, **data):
    zone = str(times.tz) if getattr(times, "tz", None) else None
    values = as_integers(times)
    halves = [TimeSummary.of(part, np.ones(len(part), bool), zone) for part in (values[1::2], values[::2])]
    data = DataSettings(path="x", time="t", target="y", **data)
    grid = find_grid(
        halves[0] | halves[1], data, isinstance(times, np.ndarray), zone, LabelForm() if data.time_format else None
    )
    stored = TypeAdapter(StoredGrid)
    assert stored.validate_json(stored.dump_json(grid)) == grid
    return grid


@pytest.mark.parametrize("name", CALENDARS)
@settings(max_examples=6)
@given(first=st.integers(0, 30), seed=st.integers(0, 999))
def test_steps_and_times_round_trip(name, first, seed):
    """The grid sees 170 of the times, less a few, and must give those before and after them too."""
    data, times = CALENDARS[name]
    random = np.random.default_rng(seed)
    grid = grid_for(times[np.delete(first + np.arange(170), random.integers(1, 169, 4))], **data)
    values, steps = as_integers(times), np.arange(COUNT) - first
    np.testing.assert_array_equal(grid.times(steps), values)
    np.testing.assert_array_equal(grid.steps(values, "time"), steps)
    np.testing.assert_array_equal(grid.steps_from(random.integers(values[:-1] + 1, values[1:] + 1)), steps[1:])


@given(seed=st.integers(0, 999), trained=st.integers(2, 60), new=st.integers(1, 60))
def test_observed_steps_round_trip_and_keep_their_numbers_as_the_data_grows(seed, trained, new):
    random = np.random.default_rng(seed)
    times = random.choice([1, 1, 1, 3, 10], trained + new).cumsum() * 2
    grid = grid_for(times[:trained], frequency="observed")
    np.testing.assert_array_equal(grid.steps(times[:trained], "time"), np.arange(trained))
    later = grid.continued(times[random.integers(trained) :], trained - 1)
    np.testing.assert_array_equal(later.times(np.arange(len(times))), times)
    assert (grid.last_step, later.last_step) == (trained - 1, len(times) - 1)
    with_an_earlier_time = grid.continued(np.append(times[0] + 1, times[trained:]), trained - 1)
    np.testing.assert_array_equal(with_an_earlier_time.steps(times[1:], "time"), np.arange(1, len(times)))


@pytest.mark.parametrize(
    ("name", "season"),
    [
        ("semi-month starts", 24),
        ("business hours", 8),
        ("a six-day week", 6),
        ("business days without holidays", 5),
        ("a shop's half hours", 5 * 14 + 8),
        ("4-5-4", 12),
        ("52/53-week quarters", 4),
        ("labels of 13 periods", 13),
    ],
)
def test_the_season_is_a_day_or_a_week_or_a_year_of_steps(name, season):
    data, times = CALENDARS[name]
    assert grid_for(times, **data).season == season


def test_the_fiscal_period_counts_from_the_start_of_the_year():
    periods = grid_for(CALENDARS["4-5-4"][1][5:]).calendar(np.arange(-1, 9), "fiscal_period")
    assert periods.to_pylist() == [5, 6, 7, 8, 9, 10, 11, 12, 1, 2]


@pytest.mark.parametrize(
    ("data", "time", "down", "nearest"),
    [
        ({"frequency": "SMS"}, "2024-02-13", "2024-02-01", "2024-02-15"),
        ({"frequency": "bh"}, "2024-02-11 23:00", "2024-02-09 16:00", "2024-02-12 09:00"),
        (
            {"frequency": "h", "opening_times": "09:30-17:30"},
            "2024-02-12 10:20",
            "2024-02-12 09:30",
            "2024-02-12 10:30",
        ),
        ({"frequency": "6h"}, "2024-03-31 05:00", "2024-03-31 00:00", "2024-03-31 06:00"),
    ],
)
def test_times_snap_onto_each_calendar(data, time, down, nearest):
    def value(text):
        return as_integers(pd.DatetimeIndex([text], tz=BERLIN))

    for way, expected in {"down": down, "nearest": nearest}.items():
        settings = DataSettings(path="x", time="t", target="y", snap_times=way, **data)
        assert snap_to_steps(value(time), settings, False, BERLIN) == value(expected)


@pytest.mark.parametrize(
    "entries", [["Mon-Sat"], ["Mon Wed-Thu 09:00-12:00 14:00-18:30", "Sun"], ["Mon-Fri 09:00-18:00", "Sat 09:00-13:00"]]
)
def test_opening_times_are_written_as_they_are_read(entries):
    assert format_opening_times(parse_opening_times(entries)) == entries


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"frequency": "fortnight"}, "one of pandas' aliases"),
        ({"frequency": "4-4-5"}, "neither the first nor the last days .* observed"),
        ({"frequency": "4-4-5", "fiscal_year": "January"}, "Write RE-N-JAN-SAT"),
        ({"frequency": "W", "opening_times": "Mon-Sat"}, "steps of a day or less"),
        ({"frequency": "D", "opening_times": "Mon 09:00-17:00"}, "Give only days"),
        ({"closed_on": "Atlantis"}, "data.closed_on: 'Atlantis' is not the code"),
    ],
)
def test_a_calendar_that_cannot_be_is_explained(data, message):
    with pytest.raises(InputError, match=message):
        grid_for(on_offset("D"), **data)


def test_a_time_centuries_away_is_refused_before_its_steps_are_listed():
    with pytest.raises(InputError, match="over 128 years"):
        grid_for(on_offset("SMS")).steps_from(as_integers(pd.DatetimeIndex(["2250-01-01"])))
