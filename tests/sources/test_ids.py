from functools import partial

import pandas as pd
import pytest

from raypipe import InputError
from tests.business import Case, advice_in, series_at
from tests.sources.twins import assert_twins, counts

DAYS = pd.date_range("2024-01-01", periods=30)
IDS = {"group_ids": ["province", "id"], "static_categoricals": ["province"]}


@pytest.fixture
def case(tmp_path):
    return partial(Case, tmp_path)


def countries(provinces):
    return series_at(DAYS, ["Aland", "Borea", "Corin"]).assign(province=pd.Series(provinces).repeat(30).array)


@pytest.mark.parametrize("as_csv", [False, True])
@pytest.mark.parametrize("provinces", [[None, "North", None], pd.array([None, 7, None], "Int64"), [None, 7.0, None]])
def test_an_empty_part_of_an_id_is_a_value_and_comes_back_empty(case, provinces, as_csv):
    frame = countries(provinces)
    prepared = case(frame.to_csv(index=False) if as_csv else frame, **IDS)
    assert (prepared.report.series, prepared.report.rows, counts(prepared, "empty_id")) == (3, 90, {"province": 60})
    first_steps = prepared.forecast()[0].query("horizon == 1").set_index("id").province
    assert (first_steps["Borea"], first_steps.isna().sum()) == (provinces[1], 2)


def test_such_an_id_finds_its_statics(case):
    frame = countries([None, "North", None])
    side = frame[["province", "id"]].drop_duplicates().assign(area=[1.0, 2.0, 3.0])
    joined = case(
        {"data/a.parquet": frame, "side.csv": side.to_csv()}, static_path="{}/side.csv", static_reals=["area"], **IDS
    )
    assert_twins(joined, case(frame.merge(side), static_reals=["area"], **IDS))


def test_rows_are_still_dropped_or_refused_where_the_job_says_so(case):
    frame = countries([None, "North", None])
    assert case(frame, null_ids="drop", **IDS).report.series == 1
    with pytest.raises(InputError, match="empty 'province'"):
        case(frame, group_ids=["province"])


@pytest.mark.parametrize(
    "spelling", ["North Side ", " North Side", "North\N{NO-BREAK SPACE}Side", "North  Side", "North Side\u200b"]
)
def test_ids_that_differ_in_white_space_are_named_and_can_be_made_one(case, spelling):
    clean = series_at(DAYS, ["North Side", "South"])
    frame = clean.assign(id=clean.id.mask((clean.id == "North Side") & (clean.t > "2024-01-15"), spelling))
    (warning,) = case(frame).report.warnings
    assert repr(spelling) in warning and "'North Side'" in warning
    assert_twins(case(frame, advice_in(warning), filters={"id": ["North Side", "South"]}), case(clean))

    trained = case(clean)
    (warning,) = trained.forecast(clean.replace("North Side", spelling))[1].warnings
    forecasts, summary = trained.forecast(frame, overrides=advice_in(warning))
    assert forecasts.equals(trained.forecast()[0]) and not summary.warnings


def test_a_missing_space_is_named_without_advice_that_would_not_help(case):
    (warning,) = case(series_at(DAYS, ["North Side", "NorthSide"])).report.warnings
    assert "spell them alike" in warning and "trim_ids" not in warning


@pytest.mark.parametrize("key", ["static_path", "join"])
def test_so_is_a_difference_between_the_data_and_a_side_table(case, key):
    sales = series_at(DAYS, ["North Side", "South"])
    table = sales.drop(columns="y").assign(area=sales.id.str.len()).replace("North Side", "North\N{NO-BREAK SPACE}Side")
    role = "time_varying_unknown_reals" if key == "join" else "static_reals"
    files = {"data/a.parquet": sales, "side.parquet": table if key == "join" else table.drop(columns="t")}
    data = {key: "{}/side.parquet", role: ["area"]}
    (warning,) = case(files, **data).report.warnings
    assert_twins(case(files, advice_in(warning), **data), case(sales.assign(area=table.area), **{role: ["area"]}))
