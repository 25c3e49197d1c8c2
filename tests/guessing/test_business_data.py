"""`init` on data as businesses have it. Each job must pass `prepare`, or say why it does not."""

import io

import numpy as np
import pandas as pd
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

import raypipe
from raypipe.cli import app
from raypipe.guessing import sample
from tests.business import series_at
from tests.helpers import Prepared
from tests.sources.test_time_types import IN_UTC, as_spark_writes, parts_of
from tests.sources.twins import write
from tests.timeline.test_calendars import CALENDARS

DAYS = pd.date_range("2024-01-01", periods=80)
SALES = series_at(DAYS).rename(columns={"id": "store", "t": "date", "y": "sales"})


def init(folder, files, *overrides):
    """The prepared job, and its text."""
    text = raypipe.init(write(folder / "data", files if isinstance(files, dict) else {"a.parquet": files}), overrides)
    assert "does not pass" not in text
    return Prepared(raypipe.Job(**yaml.safe_load(text), storage=folder / "runs")), text


@pytest.mark.parametrize("name", [name for name in CALENDARS if "holidays" not in name and "second" not in name])
def test_it_chooses_the_calendar(tmp_path, name):
    times = CALENDARS[name][1]
    prepared, _ = init(tmp_path, series_at(times[:-20]))
    assert (prepared.manifest.report.missing_steps, prepared.manifest.report.warnings) == (0, [])
    assert prepared.manifest.grid.column(np.arange(len(times))).to_pylist() == list(times)


@pytest.mark.parametrize("files", [IN_UTC, {"a.parquet": as_spark_writes(IN_UTC)["data/a.parquet"]}])
def test_it_finds_the_zone_of_midnights_in_utc(tmp_path, files):
    grid = init(tmp_path, files)[0].manifest.grid
    assert (grid.zone, grid.show(0), grid.frequency) == ("Europe/Berlin", "2024-03-01", "1D")


@pytest.mark.parametrize(
    ("parts", "frequency"),
    [
        (["year", "month", "day"], "1D"),
        (["date", "hour"], "1h"),
        (["date", "time"], "30min"),
        (["year", "month"], "1M"),
    ],
)
def test_it_puts_a_time_together(tmp_path, parts, frequency):
    times = pd.date_range("2023-01-01", periods=120, freq=frequency.replace("M", "MS"))
    data = init(tmp_path, parts_of(times)[["id", *parts, "y"]])[0].job.data
    assert (data.time, data.frequency, data.group_ids) == (parts, frequency, ["id"])


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
@pytest.mark.parametrize("column", ["sales", "price"])
def test_one_dirty_cell_changes_no_role_and_is_named(tmp_path, name, column):
    frame = SALES.assign(price=np.arange(160) / 8).astype({column: str})
    frame.loc[7, column] = "about 950"
    write(tmp_path, {name: frame.to_csv(index=False) if name == "a.csv" else frame})
    result = CliRunner().invoke(app, ["init", str(tmp_path)])
    assert yaml.safe_load(result.stdout)["data"]["target"] == "sales"
    if (name, column) != ("a.parquet", "price"):  # text that is stored as such may be a category
        assert "'about 950'" in result.stderr and result.stdout.split("\n")[1].startswith("# It does not pass")
        mended, _ = init(tmp_path / "mended", {name: (tmp_path / name).read_bytes()}, "data.missing_values=[about 950]")
        assert mended.job.data.time_varying_unknown_reals == ["price"]


def test_a_code_with_a_letter_is_no_dirty_cell(tmp_path):
    frame = series_at(DAYS[:20], [*map(str, range(150)), "A1"]).rename(columns={"id": "branch"})
    prepared, text = init(tmp_path, {"a.csv": frame.to_csv(index=False)})
    assert prepared.manifest.report.series == 151 and "A1" not in text


@pytest.mark.parametrize("name", ["store", "branch"])
def test_series_on_different_weekdays_stay_apart(tmp_path, name):
    stores = [series_at(pd.date_range("2024", periods=40, freq=f"W-{day}"), [day[0] + "1"]) for day in ("MON", "THU")]
    prepared, _ = init(tmp_path, pd.concat(stores).rename(columns={"id": name}))
    report = prepared.manifest.report
    assert (prepared.job.data.group_ids, report.series, report.time_steps) == ([name], 2, 80)


def test_series_of_different_years_stay_apart_but_weekdays_and_campaigns_make_none(tmp_path):
    ended = pd.concat([series_at(DAYS, ["a"]), series_at(DAYS - pd.Timedelta(days=900), ["b"])])
    assert init(tmp_path / "1", ended)[0].job.data.group_ids == ["id"]
    days = DAYS[DAYS.weekday < 6]
    one = series_at(days, ["a"]).assign(
        name=days.day_name(), campaign_id=days.month, weekend=np.where(days.weekday > 4, "y", "n")
    )
    assert init(tmp_path / "2", one)[0].job.data.group_ids == []


def test_rows_after_the_last_target_give_the_horizon_and_the_known_inputs(tmp_path):
    random = np.random.default_rng(0)
    frame = SALES.assign(
        price=random.uniform(1, 2, 160),
        event=np.where(SALES.date.dt.day % 7, None, "fair"),
        weather=random.choice(["sun", "rain"], 160),
        visits=random.uniform(9, 99, 160),
    )
    frame.loc[frame.date > DAYS[-12], ["sales", "weather", "visits"]] = [np.nan, None, 0]
    job = init(tmp_path, frame)[0].job
    assert (job.window.max_prediction_length, job.data.known_columns) == (11, ["event", "price"])
    assert job.data.time_varying_unknown_categoricals + job.data.time_varying_unknown_reals == ["weather", "visits"]


def test_it_joins_the_other_tables_in_the_folder(tmp_path):
    random = np.random.default_rng(0)
    days = pd.date_range("2023-12-01", "2024-06-01")
    plans = series_at(days).rename(columns={"id": "store", "t": "date"}).drop(columns="y")
    files = {f"sales/part-{n}.parquet": SALES[n::16] for n in range(16)} | {
        "prices.parquet": plans[::23].assign(price=lambda rows: random.uniform(1, 2, len(rows))),
        "promotions.parquet": plans.sample(frac=0.2, random_state=0).assign(discount=0.1),
        "calendar.parquet": pd.DataFrame(
            {"day": days, "month": days.month, "event": np.where(days.day % 9, None, "fair")}
        ),
        "weather.parquet": pd.DataFrame({"date": DAYS, "rain": random.uniform(0, 9, 80)}),
        "stores.parquet": pd.DataFrame({"store": ["a", "b"], "area": [1.5, 2.5], "opened": DAYS[:2]}),
        "twice.parquet": pd.DataFrame({"date": DAYS.repeat(2), "noise": 1.0}),
    }

    prepared, text = init(tmp_path, files)
    data = prepared.job.data
    assert {entry.path.rpartition("/")[2]: (entry.on, entry.match, entry.fill_value) for entry in data.join} == {
        "calendar.parquet": ({"date": "day"}, "exact", None),
        "prices.parquet": ({"store": "store", "date": "date"}, "as_of", None),
        "promotions.parquet": ({"store": "store", "date": "date"}, "exact", 0),
        "weather.parquet": ({"date": "date"}, "exact", None),
    }
    assert (data.known_columns, data.time_varying_unknown_reals) == (["event", "price", "discount"], ["rain"])
    assert (data.static_reals, prepared.manifest.report.rows) == (["area"], 160) and "twice.parquet" in text


def test_a_file_of_future_rows_is_more_data(tmp_path):
    frame = SALES.assign(id=range(160), price=np.arange(160) % 5 / 2)
    files = {
        "train.csv": frame.query("date <= @DAYS[72]"),
        "test.csv": frame.query("date > @DAYS[72]").drop(columns="sales"),
    }
    job = init(tmp_path, {name: rows.to_csv(index=False) for name, rows in files.items()})[0].job
    assert (job.window.max_prediction_length, job.data.join) == (7, []) and "price" in job.data.known_columns


def test_an_id_that_the_two_ends_of_large_data_do_not_need_is_found(tmp_path, monkeypatch):
    monkeypatch.setattr(sample, "_MAX_SAMPLE_ROWS", 240)
    items = series_at(DAYS, range(9)).rename(columns={"id": "item"})
    frame = pd.concat(items.assign(branch=branch, region=branch > "a") for branch in "abc")
    frame.to_parquet(file := io.BytesIO(), index=False, row_group_size=240)
    prepared, text = init(tmp_path, {"a.parquet": file.getvalue()})
    assert prepared.job.data.group_ids == ["item", "branch"] and "a sample of" in text


def test_ids_that_differ_in_white_space_become_one(tmp_path):
    frame = SALES.assign(store=SALES.store.mask(SALES.date > DAYS[40], SALES.store + " "))
    assert init(tmp_path, frame)[0].manifest.report.series == 2


def test_what_is_wrong_with_the_data_stays_a_comment(tmp_path):
    frame = pd.concat([SALES, SALES[:1]]).replace("a", "a\u2028name: x\x1b")
    text = raypipe.init(write(tmp_path, {"a.parquet": frame}))
    assert "There are several rows" in text and set(yaml.safe_load(text)) == {"data", "window", "train"}


@settings(max_examples=25)
@given(seed=st.integers(0, 9999))
def test_the_job_for_any_clean_series_passes_prepare(tmp_path_factory, seed):
    """The series begin and end where they like, and lack rows at random."""
    random = np.random.default_rng(seed)
    times = pd.date_range("2020-01-01", periods=300, freq=random.choice(["h", "D", "B", "W", "MS"]))
    frames = []
    for name in "abcd"[: random.integers(1, 5)]:
        first, length = random.integers(0, 150), random.integers(12, 150)
        own = times[first : first + length]
        frames.append(series_at(own[random.random(length) < random.choice([0.6, 0.9, 1])], [name]))
    assert init(tmp_path_factory.mktemp("any"), pd.concat(frames))[0].manifest.report.training_windows


LATER = pd.date_range("2024-01-01", periods=81)


@pytest.mark.parametrize(
    ("name", "table", "entry", "known"),
    [
        ("footfall", {"date": LATER, "visitors": np.arange(81.0)}, ("exact", None), []),
        ("promotions", {"date": LATER[::10], "pct": 0.2, "display": 1}, ("exact", 0), ["pct", "display"]),
        ("promotions", {"start_date": LATER[::10], "end_date": LATER[::10], "discount": 0.2}, "ranges of dates", []),
        ("totals", {"date": LATER[LATER.day == 1], "revenue": [1.5, 2, 3]}, "may sum up steps", []),
    ],
)
def test_it_joins_no_table_in_a_way_that_shows_the_future_or_prolongs_a_promotion(tmp_path, name, table, entry, known):
    prepared, text = init(tmp_path, {"sales.parquet": SALES, f"{name}.parquet": pd.DataFrame(table)})
    data = prepared.job.data
    assert [(each.match, each.fill_value) for each in data.join] == ([] if isinstance(entry, str) else [entry])
    assert data.known_columns == known and (data.join or entry in text)


def test_month_starts_are_joined_to_month_ends(tmp_path):
    months = pd.date_range("2020", periods=48, freq="MS")
    sales = series_at(months + pd.offsets.MonthEnd()).rename(columns={"y": "sales"})
    prepared, _ = init(
        tmp_path, {"sales.parquet": sales, "cpi.parquet": pd.DataFrame({"t": months, "cpi": np.arange(48) / 8})}
    )
    assert [entry.match for entry in prepared.job.data.join] == ["as_of"]
