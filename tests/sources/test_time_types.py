"""Periods, INT96, days in UTC, weeks and times in several columns, and the advice that their errors give."""

import io
import subprocess
import sys
from functools import partial

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from raypipe import InputError
from tests.business import Case, advice_in, series_at, stamps
from tests.sources.twins import assert_twins, counts

BERLIN = "Europe/Berlin"
HOURS = pd.date_range("2024-06-01", periods=72, freq="h", tz=BERLIN)
MIDNIGHTS = pd.date_range("2024-03-01", periods=60, tz=BERLIN)


@pytest.fixture
def case(tmp_path):
    return partial(Case, tmp_path)


def as_spark_writes(frame):
    sink = io.BytesIO()
    table = pa.Table.from_pandas(frame).replace_schema_metadata()
    pq.write_table(table, sink, use_deprecated_int96_timestamps=True, store_schema=False)
    return {"data/a.parquet": sink.getvalue()}


@pytest.mark.parametrize("frequency", ["M", "Q-MAR", "Y", "W-SAT", "D", "h"])
def test_periods_are_times_and_come_back_as_periods(case, frequency):
    periods = pd.period_range("2001-01-01", periods=28, freq=frequency)
    prepared = case(series_at(periods[:24]))
    assert_twins(prepared, case(series_at(periods[:24].start_time)))
    assert prepared.forecast_times() == list(periods[24:])


def test_periods_in_the_job_and_in_older_runs(case):
    frame = series_at(pd.period_range("2020-01", "2023-12", freq="M"))
    prepared = case(frame, end="2023-06")
    assert (prepared.report.rows, str(prepared.forecast_times(origin="2023-02")[0])) == (2 * 42, "2023-02")
    assert case(frame, reading_version=2).forecast_times() == [648, 649, 650, 651]
    with pytest.raises(InputError, match=r"periods of M in \S+, but periods of D"):
        case({"data/a.parquet": frame, "data/b.parquet": frame.assign(t=frame.t.dt.asfreq("D"))})


def test_periods_are_read_in_a_process_where_pandas_has_not_registered_them(tmp_path):
    series_at(pd.period_range("2020-01", periods=40, freq="M")).to_parquet(tmp_path / "a.parquet")
    job = subprocess.check_output([sys.executable, "-m", "raypipe", "init", tmp_path], text=True, timeout=120)
    assert "time: t " in job and "frequency: 1M" in job and "does not pass" not in job


def test_int96_is_utc(case):
    prepared = case(as_spark_writes(series_at(HOURS)), time_zone=BERLIN, calendar=["hour"])
    assert_twins(prepared, case(series_at(HOURS), calendar=["hour"]))
    assert (prepared.forecast_times()[0], counts(prepared, "int96_time")) == (
        *stamps("2024-06-04", zone=BERLIN),
        {"t": 1},
    )


@pytest.mark.parametrize("data", [{"time_format": "local"}, {"reading_version": 2}])
def test_int96_may_be_local(case, data):
    prepared = case(as_spark_writes(series_at(HOURS.tz_localize(None))), time_zone=BERLIN, **data)
    assert_twins(prepared, case(series_at(HOURS)))


def test_int96_that_is_all_midnight_holds_dates(case):
    days = MIDNIGHTS.tz_localize(None)
    prepared = case(as_spark_writes(series_at(days)), time_zone="America/New_York")
    assert prepared.forecast_times()[:1] == stamps("2024-04-30", zone="America/New_York")


IN_UTC = series_at(MIDNIGHTS.tz_convert("UTC"))


@pytest.mark.parametrize(
    ("files", "data"),
    [
        (IN_UTC, {}),
        (IN_UTC, {"frequency": "D"}),
        (IN_UTC, {"frequency": "D", "snap_times": "down"}),
        (IN_UTC, {"gaps": "zero"}),
        (IN_UTC, {"time_zone": "America/Chicago"}),
        (IN_UTC.to_csv(), {}),
        (as_spark_writes(IN_UTC), {}),
        (IN_UTC.assign(t=IN_UTC.t.dt.tz_localize(None)), {}),
        (IN_UTC.assign(t=IN_UTC.t.dt.tz_localize(None)), {"time_zone": BERLIN}),
    ],
)
def test_local_midnights_in_utc_get_advice_that_gives_the_right_days(case, files, data):
    with pytest.raises(InputError, match="midnight in Europe/Berlin") as error:
        case(files, **data)
    advice = advice_in(error.value)
    assert not {f"data.{key}={value}" for key, value in data.items()} & set(advice)
    assert case(files, advice, **data).forecast_times()[:1] == stamps("2024-04-30", zone=BERLIN)


def test_snapping_that_gives_the_right_days_stays_allowed(case):
    assert case(IN_UTC, frequency="D", snap_times="nearest").forecast_times()[:1] == stamps("2024-04-30", zone="UTC")


def test_without_a_clock_change_such_midnights_get_a_warning(case):
    frame = series_at(pd.date_range("2024-03-01", periods=31, tz="Asia/Tokyo").tz_convert("UTC"))
    (warning,) = case(frame).report.warnings
    mended = case(frame, advice_in(warning))
    assert (mended.forecast_times()[:1], mended.report.warnings) == (stamps("2024-04-01", zone="Asia/Tokyo"), [])


@pytest.mark.parametrize(("pattern", "first_day"), [("%Y-%W", "MON"), ("%Y/%U", "SUN"), ("KW %V %G", "MON")])
def test_a_week_in_a_pattern_stands_for_its_first_day(case, pattern, first_day):
    weeks = pd.date_range("2020-06-01", periods=100, freq=f"W-{first_day}")
    assert_twins(case(series_at(weeks.strftime(pattern)).to_csv(), time_format=pattern), case(series_at(weeks)))


def test_a_week_that_its_year_lacks_is_refused_with_advice_that_works(case):
    frame = series_at([f"{year}-{week:02d}" for year in (2022, 2023) for week in range(1, 54)][:-30])
    with pytest.raises(InputError, match="has '2022-53', which is no date") as error:
        case(frame.to_csv(), time_format="%Y-%W")
    assert case(frame.to_csv(), advice_in(error.value)).forecast_times() == ["2023-24", "2023-25", "2023-26", "2023-27"]


def test_an_iso_week_that_its_year_lacks_is_refused_with_advice_that_works(case):
    frame = series_at([100 * year + week for year in (2023, 2024) for week in range(1, 54)][:-1])
    with pytest.raises(InputError, match="has '202353'") as error:
        case(frame, time_format="yyyyww")
    assert case(frame, advice_in(error.value)).forecast_times()[0] == 202501


@pytest.mark.parametrize(
    ("times", "moved", "first_forecast"),
    [
        (pd.date_range("2024-01-01", periods=30), "13h", "2024-01-31"),
        (pd.date_range("2024-01-01", periods=30, freq="h"), "-2min", "2024-01-02 06:00"),
        (pd.date_range("2024-01-01", periods=30, freq="W-MON"), "4D", "2024-07-29"),
    ],
)
def test_the_advice_for_a_stray_time_keeps_all_in_their_steps(case, times, moved, first_forecast):
    frame = series_at(times)
    frame.loc[7, "t"] += pd.Timedelta(moved)
    with pytest.raises(InputError, match="mostly") as error:
        case(frame)
    mended = case(frame, advice_in(error.value))
    assert_twins(mended, case(series_at(times)))
    assert mended.forecast_times()[:1] == stamps(first_forecast)


def test_a_forecast_can_follow_the_advice_to_snap_and_is_not_given_it_twice(case):
    def forecast_late_rows(day, *overrides):
        frame = series_at(pd.date_range("2024-01-01", periods=20, freq=f"W-{day}"))
        return case(frame).forecast_times(frame.assign(t=frame.t + pd.Timedelta("3h")), overrides=overrides)

    with pytest.raises(InputError, match=r"set data\.snap_times"):
        forecast_late_rows("MON")
    assert forecast_late_rows("MON", "data.snap_times=down")[:1] == stamps("2024-05-20")
    with pytest.raises(InputError, match=r"Correct the times, or train with it"):
        forecast_late_rows("SUN", "data.snap_times=down")


def parts_of(times):
    frame = series_at(times)
    t = frame.t.dt
    return frame.assign(
        **{name: getattr(t, name) for name in ("year", "month", "day", "hour", "minute", "quarter", "date", "time")},
        week=t.isocalendar().week.astype(int),
        iso_year=t.isocalendar().year.astype(int),
        month_name=t.strftime("%b"),
        local_date=t.strftime("%d.%m.%Y"),
        clock=t.strftime("%H:%M"),
        yyyymmdd=t.strftime("%Y%m%d").astype(int),
        a=t.year.astype(float),
        b=t.month,
    ).drop(columns="t")


@pytest.mark.parametrize("as_csv", [False, True])
@pytest.mark.parametrize(
    ("parts", "frequency"),
    [
        (["year", "month", "day"], "D"),
        (["day", "month_name", "year"], "D"),
        (["year", "month", "day", "hour"], "5h"),
        (["year", "month", "day", "hour", "minute"], "45min"),
        (["date", "hour"], "h"),
        (["date", "time"], "30min"),
        (["local_date", "clock"], "15h"),
        (["yyyymmdd", "hour", "minute"], "30min"),
        (["a", "month_name"], "MS"),
        (["a", "b", "day"], "D"),
        (["year", "quarter"], "QS"),
        (["iso_year", "week"], "W-MON"),
    ],
)
def test_a_time_in_several_columns_equals_that_in_one(case, parts, frequency, as_csv):
    times = pd.date_range("2020-11-30", periods=44, freq=frequency)
    frame = parts_of(times[:40])[["id", *parts, "y"]]
    prepared = case(frame.to_csv(index=False) if as_csv else frame, time=parts)
    assert_twins(prepared, case(series_at(times[:40])))
    assert prepared.forecast_times() == list(times[40:])


def test_the_parts_may_be_folders_and_inputs_and_filtered(case):
    frame = parts_of(pd.date_range("2023-11-01", "2024-02-29"))
    files = {
        f"data/year={year}/month={month:02d}/a.parquet": rows[["id", "day", "y"]]
        for (year, month), rows in frame.groupby(["year", "month"])
    }
    prepared = case(
        files,
        time=["year", "month", "day"],
        end="2024-01-31",
        time_varying_unknown_reals=["day"],
        filters={"year": 2024},
    )
    assert (prepared.report.rows, prepared.forecast_times()[:1]) == (2 * 31, stamps("2024-03-01"))


@pytest.mark.parametrize(
    ("change", "parts", "message"),
    [
        ({"day": 31}, ["year", "month", "day"], "has '2023-2-31', which is no date"),
        ({"day": None}, ["year", "month", "day"], "empty 'time'"),
        ({}, ["year", "month", "hour"], "do not make a time"),
        ({}, ["year", "mnth", "day"], "Did you mean 'month'"),
    ],
)
def test_parts_that_make_no_time_are_explained(case, change, parts, message):
    with pytest.raises(InputError, match=message):
        case(parts_of(pd.date_range("2023-01-01", periods=50)).assign(**change), time=parts)


@pytest.mark.parametrize("as_int96", [False, True])
def test_a_date_beside_its_hour_may_be_a_local_midnight_in_utc(case, as_int96):
    frame = series_at(HOURS).assign(
        date=lambda rows: rows.t.dt.normalize().dt.tz_convert("UTC"), hour=lambda rows: rows.t.dt.hour
    )
    files = as_spark_writes(frame) if as_int96 else frame
    with pytest.raises(InputError, match=r"local midnights in UTC, set data\.time_zone"):
        case(files, time=["date", "hour"])
    assert_twins(case(files, time=["date", "hour"], time_zone=BERLIN), case(series_at(HOURS)))


def test_parts_that_need_not_be_calendar_months_make_labels_or_are_refused(case):
    months = pd.date_range("2019-07", periods=48, freq="MS")
    frame = series_at(months).assign(fiscal_year=lambda rows: rows.t.dt.year + (rows.t.dt.month > 6))
    frame = frame.assign(month=frame.t.dt.month, fiscal_month=(frame.t.dt.month + 5) % 12 + 1)
    with pytest.raises(InputError, match="is a fiscal year, which makes no date"):
        case(frame, time=["fiscal_year", "month"])
    assert case(frame, time=["fiscal_year", "fiscal_month"]).forecast_times()[0] == "FY2024-P01"
    halves = parts_of(pd.date_range("2010", periods=28, freq="6MS")).assign(half=lambda rows: rows.month // 6 + 1)
    assert case(halves, time=["year", "half"]).forecast_times() == ["2024-P01", "2024-P02", "2025-P01", "2025-P02"]


def test_a_fixed_hour_of_utc_is_not_taken_for_some_far_zones_midnight(case):
    for hour in (12, 18):
        assert not case(series_at(pd.date_range(f"2024-01-01 {hour}:00", periods=40, tz="UTC"))).report.warnings
    with pytest.raises(InputError, match=r"data\.time_zone=UTC"):
        case(series_at(pd.date_range("2024-03-01 06:00", periods=40, tz="UTC").tz_convert("America/New_York")))
