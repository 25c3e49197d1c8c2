import pandas as pd
import pytest

from raypipe import InputError
from raypipe.sources.formats import csv as csv_format
from tests.helpers import predict_here
from tests.sources.twins import assert_twins, counts, panel


def spelled(frame, pattern):
    return frame.assign(date=frame.date.dt.strftime(pattern))


def times(start, frequency, zone=None, periods=20):
    return pd.date_range(start, periods=periods, freq=frequency, tz=zone)


@pytest.mark.parametrize(
    "pattern",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%m/%d/%y", "%d-%b-%y"),
        *("%B %d, %Y", "%a %d %b %Y", "%Y-%m-%dT%H:%M:%S.%f", "%m/%d/%Y %I:%M %p", "%d.%m.%Y %H:%M"),
    ],
)
def test_dates_as_people_spell_them(prepare, clean, pattern):
    frame = spelled(panel(), pattern).sample(frac=1, random_state=0)
    assert_twins(prepare(frame.to_csv()), clean)
    assert_twins(prepare(frame), clean)


def test_the_whole_column_decides_between_day_and_month(prepare, monkeypatch):
    monkeypatch.setattr(csv_format, "_SAMPLE_BYTES", 64)
    frame = panel(times("2024-03-01", "D", periods=13))
    files = {
        f"{(day + 5) % 13:02}.csv": spelled(rows, "%m/%d/%Y").to_csv() for day, rows in frame.groupby(frame.date.dt.day)
    }
    assert_twins(prepared := prepare(files), prepare(frame))
    assert "read as month_first" in prepared.manifest.report.lines()[-1]


def test_an_order_that_nothing_decides_is_asked_for(prepare):
    frame = panel(times("2022-01-01", "MS"))
    text = spelled(frame, "%d/%m/%Y").to_csv()
    with pytest.raises(InputError, match=r"'date' in .*a\.csv has '01/02/2022'.* data\.time_format to day_first"):
        prepare(text)
    for time_format in ("day_first", "%d/%m/%Y"):
        assert_twins(prepare(text, time_format=time_format), prepare(frame))


@pytest.mark.parametrize(
    ("frequency", "pattern", "following"),
    [("D", "%Y%m%d", [20240114, 20240115]), ("MS", "%Y%m", [202509, 202510]), ("W-MON", "%G%V", [202420, 202421])],
)
def test_dates_in_integers_are_dates_and_come_back_as_integers(prepare, tmp_path, frequency, pattern, following):
    frame = panel(times("2023-12-25", frequency))
    packed = spelled(frame, pattern).astype({"date": "int32"})
    assert_twins(prepared := prepare(packed), prepare(frame))
    forecasts, _ = predict_here(prepared.save_untrained_model(), tmp_path / "out")
    assert forecasts.date.tolist() == following * 3 and forecasts.date.dtype == "int32"
    bounded = prepare(packed, start=int(packed.date[2]), validation={"start": int(packed.date[16])})
    assert_twins(bounded, prepare(frame[frame.date >= frame.date[2]], validation={"length": 4}))


def test_a_counter_that_looks_like_dates_can_be_declared(prepare):
    frame = panel(range(20240101, 20240121))
    assert prepare(frame, time_format="integer").manifest.grid.unit == "integer"
    assert prepare(panel(range(200001, 200061))).manifest.grid.unit == "integer"


@pytest.mark.parametrize("frequency", ["min", "15min", "h", "B", "W-SUN", "ME", "QS", "YE"])
def test_any_step_from_text(prepare, frequency):
    frame = panel(times("2024-01-31", frequency))
    assert_twins(prepared := prepare(frame.to_csv()), prepare(frame))
    assert prepared.manifest.report.missing_steps == 0


@pytest.mark.parametrize("start", ["2024-03-30 20:00", "2024-10-26 20:00"])
@pytest.mark.parametrize("frequency", ["h", "D"])
def test_offsets_across_daylight_saving_make_no_gap_or_duplicate(prepare, start, frequency):
    frame = panel(times(start, frequency, "Europe/Berlin"))
    assert_twins(prepare(frame.to_csv(), time_zone="Europe/Berlin"), prepare(frame))
    report = prepare(frame.to_csv()).manifest.report
    assert (report.time_steps, report.missing_steps) == (60, 0)


def test_files_in_several_zones_need_one(prepare):
    frame = panel(times("2024-03-30 20:00", "h", "Europe/Berlin"))
    files = {"a.parquet": frame[:30], "b.parquet": frame[30:].assign(date=frame.date.dt.tz_convert("UTC"))}
    with pytest.raises(InputError, match=r"a\.parquet but .*b\.parquet\. Set data\.time_zone"):
        prepare(files)
    assert_twins(prepare(files, time_zone="Europe/Berlin"), prepare(frame))


def test_local_times_without_an_offset_take_the_jobs_zone(prepare):
    frame = panel(times("2024-03-30 20:00", "h", "Europe/Berlin"))
    local, utc = (frame.assign(date=each) for each in (frame.date.dt.tz_localize(None), frame.date.dt.tz_convert(None)))
    assert_twins(prepare(local, time_zone="Europe/Berlin"), prepare(frame))
    assert_twins(prepare(utc, time_zone="Europe/Berlin", time_format="utc"), prepare(frame))


def test_one_stray_time_does_not_halve_the_step(prepare, clean):
    frame = panel()
    frame.loc[5, "date"] += pd.Timedelta(hours=12)
    with pytest.raises(InputError, match=r"mostly 1D apart.* data\.frequency=1D data\.snap_times=down"):
        prepare(frame)
    with pytest.raises(InputError, match=r"2024-01-06T12:00:00, between .* data\.snap_times.* See \S*a\.parquet"):
        prepare(frame, frequency="D")
    assert_twins(prepared := prepare(frame, frequency="D", snap_times="down"), clean)
    assert counts(prepared, "snapped_time") == {"date": 1}


def test_uneven_times_are_moved_onto_round_steps(prepare):
    with pytest.raises(InputError, match=r"data\.frequency=M "):
        prepare(ends := panel(times("2024-01-01", "BME")), reading_version=2)
    assert_twins(prepare(ends, frequency="M", snap_times="down"), prepare(panel(times("2024-01-01", "MS"))))
    hours = panel(times("2024-10-26 20:00", "h", "Europe/Berlin"))
    jittered = hours.assign(date=hours.date + pd.to_timedelta(hours.price - 2, "min"))
    assert_twins(prepare(jittered, frequency="h", snap_times="nearest"), prepare(hours))


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("9999-12-31", r"'date' in .*a\.csv has 9999-12-31, which stands for no real time.* data\.end"),
        ("0001-01-01", r"has 0001-01-01.* data\.start"),
        ("2124-01-20", "The last target is at 2124-01-20; if that is a stray time, set data.end"),
        ("2024-02-30", r"'date' in .*a\.csv has '2024-02-30', which is no date"),
        ("03/04/2024", r"has '03/04/2024'.* data\.time_format"),
        ("2024-01-21T00:00+01:00", "only some of its times have an offset"),
    ],
)
def test_a_wrong_time_is_named(prepare, value, message):
    with pytest.raises(InputError, match=message):
        prepare(panel().to_csv(index=False) + f"a,{value},1,1,calm\n")


def test_a_placeholder_can_be_left_out(prepare, clean):
    assert_twins(prepare(panel().to_csv(index=False) + "a,9999-12-31,1,1,calm\n", end="2030-01-01"), clean)


def test_folders_may_spell_the_time(prepare):
    frame = panel()
    files = {f"Date={day:%Y%m%d}/a.parquet": rows.drop(columns="date") for day, rows in frame.groupby("date")}
    files["Date=20240101/a.parquet"] = b"never opened"
    assert_twins(prepare(files, start="2024-01-02"), prepare(frame[frame.date > "2024-01-01"]))


def test_a_pattern_with_an_offset_keeps_the_local_day(prepare):
    frame, pattern = panel(times("2024-03-25", "D", "Europe/Berlin")), "%d/%m/%Y %H:%M %z"
    assert prepare(spelled(frame, pattern), time_format=pattern).manifest.grid.show(0) == "2024-03-25"


def test_two_digits_are_a_year_only_where_they_cannot_be_days(prepare):
    frame = panel(times("1968-01-01", "MS"))
    assert_twins(prepare(spelled(frame, "%b-%y")), prepare(frame))
    with pytest.raises(InputError, match="may be a day or a year"):
        prepare(spelled(panel(times("2024", "D", periods=40)), "%b-%d"))


def test_the_weeks_of_one_year_are_a_counter(prepare):
    assert prepare(panel(range(202401, 202414))).manifest.grid.unit == "integer"


def test_the_hour_that_the_clocks_repeat_is_explained(prepare):
    frame = spelled(panel(times("2024-10-26 20:00", "h", "Europe/Berlin")), "%Y-%m-%d %H:%M")
    with pytest.raises(InputError, match="at 2024-10-27T02:00:00 has several rows, in the hour that the clocks repeat"):
        prepare(frame, time_zone="Europe/Berlin")


def test_a_wrong_pattern_is_refused_with_the_job(prepare):
    with pytest.raises(InputError, match="no pattern of strptime"):
        prepare(panel(), time_format="%Y-%m-%m")
