"""The times that forecasts get on the calendars of businesses, and the warnings where a job has the wrong one."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

from raypipe import InputError, Job
from tests.business import Case, advice_in, series_at, stamps

BERLIN = "Europe/Berlin"
TRADING_HOURS = pd.date_range("2024-01-01 09:00", "2024-02-09 16:00", freq="bh")
RETAIL_WEEKS = [100 * year + week for year in (2022, 2023, 2024) for week in range(1, 54 if year == 2023 else 53)]
THIRTEEN_PERIODS = [100 * year + period for year in range(2021, 2025) for period in range(1, 14)]
AUCTIONS = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.random.default_rng(0).integers(1, 9, 44).cumsum(), "D")


@pytest.fixture
def case(tmp_path):
    return partial(Case, tmp_path)


def days_without(weekdays, start="2024-01-01", end="2024-03-02"):
    days = pd.date_range(start, end)
    return days[~days.weekday.isin(weekdays)]


@pytest.mark.parametrize(
    ("times", "data", "expected"),
    [
        (TRADING_HOURS, {"frequency": "bh"}, list(pd.date_range("2024-02-12 09:00", periods=4, freq="h"))),
        (
            pd.Timestamp("2020-02-02") + pd.to_timedelta(np.cumsum([0, *[4, 4, 5] * 16]), "W"),
            {},
            stamps("2024-02-25", "2024-03-24", "2024-04-28", "2024-05-26"),
        ),
        (THIRTEEN_PERIODS, {"calendar": ["fiscal_period"]}, [202501, 202502, 202503, 202504]),
        (RETAIL_WEEKS, {}, [202501, 202502, 202503, 202504]),
        (RETAIL_WEEKS[:102], {"fiscal_year": "RE-N-JAN-SAT"}, [202351, 202352, 202353, 202401]),
        (
            [f"FY{t // 100 % 100} P{t % 100}" for t in THIRTEEN_PERIODS[:-2]],
            {},
            ["FY24 P12", "FY24 P13", "FY25 P1", "FY25 P2"],
        ),
        ([f"{t // 100}-W{t % 100:02d}" for t in RETAIL_WEEKS], {}, ["2025-W01", "2025-W02", "2025-W03", "2025-W04"]),
        (
            [10 * year + quarter for year in range(2018, 2025) for quarter in range(1, 5)],
            {},
            [20251, 20252, 20253, 20254],
        ),
        (
            pd.date_range("2024-03-15", periods=120, freq="6h").tz_localize(BERLIN),
            {"frequency": "6h", "snap_times": "nearest"},
            list(pd.date_range("2024-04-14", periods=4, freq="6h", tz=BERLIN)),
        ),
        (
            pd.date_range("2024-03-15", "2024-03-30 18:00", freq="6h", tz=BERLIN),
            {},
            stamps(*(f"2024-03-31 {hour}:00" for hour in (0, 6, 12, 18)), zone=BERLIN),
        ),
        (
            pd.date_range("2022", "2023-12-15", freq="SMS"),
            {},
            stamps("2024-01-01", "2024-01-15", "2024-02-01", "2024-02-15"),
        ),
    ],
)
def test_forecasts_continue_the_calendar(case, times, data, expected):
    prepared = case(series_at(times), **data)
    assert (prepared.report.missing_steps, prepared.report.time_steps) == (0, 2 * len(times))
    assert (prepared.forecast_times(), prepared.report.warnings) == (expected, [])


def test_labels_in_the_job_are_written_as_in_the_files(case):
    frame = series_at([f"{t // 100}-P{t % 100:02d}" for t in THIRTEEN_PERIODS])
    prepared = case(frame, ["validation.start=2024-P01"], start="2021-P05")
    assert (prepared.report.rows, prepared.report.validation_windows) == (2 * 48, 2 * 10)
    assert prepared.forecast_times(origin="2023-P13") == ["2023-P13", "2024-P01", "2024-P02", "2024-P03"]


def test_a_53rd_week_that_training_lacked_is_a_step_too(case):
    prepared = case(series_at(RETAIL_WEEKS[:90]), time_format="fiscal")
    assert prepared.forecast_times(series_at(RETAIL_WEEKS[95:106]), origin=202352) == [202352, 202353, 202401, 202402]


@pytest.mark.parametrize(
    ("times", "data", "expected"),
    [
        (TRADING_HOURS, {"max_gap": 70}, list(pd.date_range("2024-02-12 09:00", periods=4, freq="h"))),
        (
            TRADING_HOURS,
            {"frequency": "h", "opening_times": "Mon-Sat 08:00-18:00", "max_gap": 70},
            list(pd.date_range("2024-02-12 09:00", periods=4, freq="h")),
        ),
        (days_without([6]), {}, stamps("2024-03-04", "2024-03-05", "2024-03-06", "2024-03-07")),
        (days_without([4, 5], end="2024-02-28"), {}, stamps("2024-02-29", "2024-03-03", "2024-03-04", "2024-03-05")),
        (
            pd.date_range("2022", "2023-12-15", freq="SMS"),
            {"frequency": "D", "max_gap": 20},
            stamps("2024-01-01", "2024-01-15", "2024-02-01", "2024-02-15"),
        ),
        (THIRTEEN_PERIODS, {"time_format": "yyyyww"}, [202501, 202502, 202503, 202504]),
        (
            [100 * year + week for year in range(2019, 2027) for week in range(1, 53)],
            {},
            [202701, 202702, 202703, 202704],
        ),
    ],
)
def test_steps_that_never_have_a_row_are_named_and_the_advice_mends_them(case, times, data, expected):
    wrong = case(series_at(times), **data)
    (warning,) = wrong.report.warnings
    assert advice_in(*wrong.forecast()[1].warnings) == advice_in(warning)
    mended = case(series_at(times), advice_in(warning), **data)
    assert (mended.report.missing_steps, mended.report.warnings, mended.forecast_times()) == (0, [], expected)


@pytest.mark.parametrize("seed", range(20))
def test_rows_that_are_missing_by_chance_give_no_warning(case, seed):
    random = np.random.default_rng(seed)
    times = pd.date_range("2024", periods=random.integers(60, 900), freq=random.choice(["h", "D", "W"]))
    sparse = times[random.random(len(times)) < random.uniform(0.4, 0.95)]
    assert case(series_at(sparse, ["a"]), frequency=times.freqstr, gaps="zero").report.warnings == []


def test_a_row_at_a_closed_time_is_refused(case):
    frame = series_at(days_without([6]).union(stamps("2024-02-04")))
    with pytest.raises(InputError, match=r"2024-02-04, between .* 2024-02-03 and 2024-02-05.* data\.opening_times"):
        case(frame, opening_times="Mon-Sat")
    merged = case(frame, frequency="D", opening_times="Mon-Sat", snap_times="down", duplicates="sum")
    assert merged.report.duplicate_rows == 2


def test_observed_times_come_from_the_known_rows(case):
    frame = series_at(AUCTIONS)
    prepared = case(
        frame.assign(y=frame.y.where(frame.t <= AUCTIONS[29])).query("t <= @AUCTIONS[33]"), frequency="observed"
    )
    assert (prepared.report.missing_steps, prepared.forecast_times()) == (0, list(AUCTIONS[30:34]))
    newer = frame.assign(y=frame.y.where(frame.t <= AUCTIONS[39])).query("t > @AUCTIONS[25] and t != @AUCTIONS[32]")
    forecasts, summary = prepared.forecast(newer)
    assert (forecasts.t[:4].tolist(), summary.inside_training) == (list(AUCTIONS[40:]), 0)
    assert prepared.forecast_times(newer, origin=AUCTIONS[38]) == list(AUCTIONS[38:42])


def test_observed_times_come_from_a_calendar_file(case):
    files = {"data/a.parquet": series_at(AUCTIONS[:36]), "days.csv": pd.DataFrame({"t": AUCTIONS}).to_csv()}
    without = case(files, frequency="observed")
    with pytest.raises(
        InputError, match=r"(?s)needs 4 more times after.*data\.calendar_path=FILE.*--origin (\S+) or"
    ) as error:
        without.forecast()
    assert without.forecast_times(origin=str(error.value).split()[-3]) == list(AUCTIONS[32:36])
    assert without.forecast_times(overrides=[f"data.calendar_path={without.folder}/days.csv"]) == list(AUCTIONS[36:40])
    assert case(files, frequency="observed", calendar_path="{}/days.csv").forecast_times() == list(AUCTIONS[36:40])
    with pytest.raises(InputError, match="needs its times in 't'"):
        case(files | {"days.csv": "day,open\n2024-01-01,1\n"}, frequency="observed", calendar_path="{}/days.csv")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"opening_times": "weekdays 9-5"}, "not days followed by hours"),
        ({"closed_on": [False]}, "For Norway"),
        ({"closed_on": "24.12.2024"}, "neither a date"),
        ({"frequency": "observed", "closed_on": "US"}, "takes the times as they are"),
        ({"calendar_path": "x"}, "for frequency: observed"),
        ({"time_format": "%Y-%V"}, "Write %G"),
    ],
)
def test_wrong_keys_are_explained(data, message):
    with pytest.raises(InputError, match=message):
        Job(
            data={"path": "x", "time": "t", "target": "y"} | data,
            window={"max_encoder_length": 1, "max_prediction_length": 1},
        )


def test_older_reading_versions_keep_their_even_steps(case):
    assert case(series_at(THIRTEEN_PERIODS), reading_version=2).forecast_times() == [202414, 202415, 202416, 202417]


@pytest.mark.parametrize(
    ("spelling", "years", "periods", "expected"),
    [
        ("FY{short}-W{period:02d}", 1, 13, "FY21-W14"),
        ("FY{year}-H{period}", 9, 2, "FY2030-H1"),
        ("P{period:02d} FY{short}", 2, 13, "P01 FY23"),
        ("Q{period} FY{short}", 5, 4, "Q1 FY26"),
        ("FY{year}/{next} P{period}", 2, 12, "FY2023/24 P1"),
    ],
)
def test_labels_come_back_as_they_are_spelled(case, spelling, years, periods, expected):
    labels = [
        spelling.format(year=year, short=year % 100, next=year % 100 + 1, period=period)
        for year in range(2021, 2021 + years)
        for period in range(1, periods + 1)
    ]
    assert case(series_at(labels), horizon=2).forecast_times()[0] == expected


def test_what_labels_leave_open_is_asked_or_named(case):
    with pytest.raises(InputError, match=r"how many periods a year has\. Set data\.frequency"):
        case(series_at(THIRTEEN_PERIODS[:12]), horizon=2, time_format="fiscal")
    with pytest.raises(InputError, match=r"has '2021\.01'"):
        case(series_at(np.array(THIRTEEN_PERIODS) / 100), time_format="fiscal")
    prepared = case(series_at(RETAIL_WEEKS[:104]), time_format="fiscal")
    (warning,) = prepared.forecast()[1].warnings
    assert "take 202352 for the last week" in warning
    frame = series_at(RETAIL_WEEKS[:105])
    assert prepared.forecast_times(frame.assign(y=frame.y.mask(frame.t == 202353)))[:2] == [202353, 202401]


def test_six_hours_stay_local_where_the_winter_is_utc(case):
    times = pd.date_range("2024-03-01", "2024-03-30 18:00", freq="6h", tz="Europe/London")
    assert [time.hour for time in case(series_at(times)).forecast_times()] == [0, 6, 12, 18]


def test_thirds_of_months_are_not_moved_onto_steps_of_ten_days(case):
    days = pd.date_range("2022", "2023-12-31")
    frame = series_at(days[days.day.isin([1, 11, 21])])
    with pytest.raises(InputError, match="mostly 10D apart") as error:
        case(frame)
    assert case(frame, advice_in(error.value)).forecast_times(origin="2023-11-21")[1:] == stamps(
        "2023-12-01", "2023-12-11", "2023-12-21"
    )
