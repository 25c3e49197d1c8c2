"""Tables of `data.join`, against the same values merged into the data by pandas."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import raypipe
from raypipe import InputError
from raypipe.dataset import gather, tiles
from raypipe.dataset.cache_upkeep import cache_entries
from tests.business import Case, advice_in, series_at
from tests.sources.twins import assert_twins, counts, write

DAYS = pd.date_range("2024-01-01", periods=34)
SALES = series_at(DAYS[:30])
PRICES = series_at(DAYS).rename(columns={"y": "price"})
PRICE = {"time_varying_known_reals": ["price"]}


@pytest.fixture
def case(tmp_path):
    return partial(Case, tmp_path)


def with_table(case, table, sales=SALES, name="table.parquet", overrides=(), entry=None, **data):
    entry = {"path": f"{{}}/{name}", **(entry or {})}
    return case({"data/a.parquet": sales, name: table}, overrides, join=[entry], **data)


def assert_same_forecasts(joined, merged):
    assert_twins(joined, merged)
    pd.testing.assert_frame_equal(joined.forecast()[0], merged.forecast()[0])


@settings(max_examples=30)
@given(
    seed=st.integers(0, 999),
    ids=st.sampled_from([[], ["shop"], ["id"], ["shop", "id"]]),
    match=st.sampled_from(["exact", "as_of"]),
    task_values=st.sampled_from([120, 600, 10**6]),
)
def test_a_join_equals_the_merged_rows(tmp_path_factory, seed, ids, match, task_values):
    """The data has no rows for the future or for days without sales. Small tasks take long series tile by tile."""
    random = np.random.default_rng(seed)
    keys = pd.MultiIndex.from_product([["x", "y"], [1, 2, 3]], names=["shop", "id"]).to_frame(index=False)
    steps = keys.assign(first=random.integers(0, 15, 6)).merge(pd.DataFrame({"t": range(44)}), how="cross")
    steps = steps.query("t >= first").assign(y=lambda rows: random.integers(0, 3, len(rows)).astype(float))
    steps.loc[(steps.t == steps["first"]) | (steps.t == 39), "y"] = 5
    steps.loc[steps.t >= 40, "y"] = np.nan

    table = keys[ids].drop_duplicates() if ids else pd.DataFrame(index=[0])
    table = table.merge(pd.DataFrame({"t": range(-9, 60)}), how="cross").sample(frac=0.5, random_state=seed)
    table = table.assign(price=random.uniform(1, 2, len(table)), event=random.choice(["a", "b", None], len(table)))
    if match == "exact":
        merged = steps.merge(table, how="left", on=[*ids, "t"], indicator="found")
        is_unmatched = merged.found == "left_only"
    else:
        merged = pd.merge_asof(steps.sort_values("t"), table.sort_values("t"), on="t", by=ids or None)
        is_unmatched = merged.price.isna()

    case = partial(
        Case,
        tmp_path_factory.mktemp("join"),
        group_ids=["shop", "id"],
        gaps="zero",
        **PRICE,
        time_varying_known_categoricals=["event"],
    )
    files = {"data/a.parquet": steps.query("y > 0"), **{f"table/{n}.parquet": table[n::3] for n in range(3)}}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gather, "VALUES_PER_TASK", task_values)
        patch.setattr(tiles, "TILE_STEPS", 8)
        joined = case(files, join=[{"path": "{}/table", "match": match, "fill_value": 0}])
        forecasts, _ = joined.forecast()
    expected = case(merged[[*steps, "price", "event"]].fillna({"price": 0}))
    windows = [each.windows("training") for each in (joined, expected)]
    orders = [
        np.lexsort((batch["origin"], np.array(list(map(str, each.keys(batch))))))
        for each, batch in zip((joined, expected), windows, strict=True)
    ]
    for name in windows[0].keys() - {"series", "window"}:
        np.testing.assert_allclose(windows[0][name][orders[0]], windows[1][name][orders[1]], 1e-5, 1e-6, err_msg=name)
    pd.testing.assert_frame_equal(forecasts, expected.forecast()[0], atol=1e-4)
    assert sum(counts(joined, "not_in_joined_table").values()) == (is_unmatched & (merged.y > 0)).sum()


@pytest.mark.parametrize(
    ("table", "name", "entry"),
    [
        (PRICES, "table.parquet", {}),
        (PRICES, "data/table.parquet", {"on": ["id", "t"]}),
        (PRICES.rename(columns={"id": "shop", "t": "day"}), "table.parquet", {True: {"id": "shop", "t": "day"}}),
        (PRICES.rename(columns=str.upper).to_csv(sep=";", decimal=",", date_format="%d.%m.%Y"), "table.csv", {}),
        (
            PRICES.assign(y=2024, m=PRICES.t.dt.month, d=PRICES.t.dt.day),
            "table.parquet",
            {"on": {"id": "id", "t": ["y", "m", "d"]}},
        ),
    ],
)
def test_the_table_may_be_written_in_its_own_way(case, table, name, entry):
    joined = with_table(case, table, name=name, entry=entry, **PRICE)
    assert_same_forecasts(joined, case(PRICES.merge(SALES, how="left"), **PRICE))


def test_the_rows_own_values_come_first_and_a_table_without_a_time_gives_statics(case):
    sales = SALES.assign(price=np.where(SALES.t.dt.day % 2, 9.0, np.nan))
    shops = pd.DataFrame({"shop": ["a", "b"], "area": [1.0, 2.0]})
    files = {"data/a.parquet": sales, "prices.parquet": PRICES, "shops.csv": shops.to_csv(index=False)}
    join = ["{}/prices.parquet", {"path": "{}/shops.csv", "on": {"id": "shop"}}]
    merged = PRICES.merge(sales, how="left", on=["id", "t"]).merge(shops, left_on="id", right_on="shop")
    merged["price"] = merged.price_y.fillna(merged.price_x)
    assert_same_forecasts(
        case(files, join=join, static_reals=["area"], **PRICE), case(merged, static_reals=["area"], **PRICE)
    )


def test_a_table_of_dates_gives_its_row_to_each_hour_of_the_local_day(case):
    hours = series_at(pd.date_range("2024-03-29", periods=90, freq="h", tz="Europe/Berlin"))
    hours.loc[hours.t > hours.t[85], "y"] = np.nan
    events = pd.DataFrame({"t": pd.to_datetime(["2024-03-29", "2024-04-01"]).date, "event": ["Friday", "Monday"]})
    merged = hours.assign(event=hours.t.dt.date.map(events.set_index("t").event))
    role = {"time_varying_known_categoricals": ["event"]}
    joined = with_table(case, events, hours.dropna(), **role)
    assert_same_forecasts(joined, case(merged, **role))
    assert not joined.forecast()[1].warnings


def test_the_table_is_snapped_like_the_data(case):
    thursdays = pd.date_range("2024-01-04", periods=24, freq="7D")
    prices, snap = series_at(thursdays).rename(columns={"y": "price"}), {"frequency": "W", "snap_times": "down"}
    joined = with_table(case, prices, series_at(thursdays[:20]), **snap, **PRICE)
    assert_same_forecasts(joined, case(prices.merge(series_at(thursdays[:20]), how="left"), **snap, **PRICE))


def test_a_row_for_each_series_can_have_inputs_that_vary(case):
    rows = SALES.pivot(index="id", columns="t", values="y").rename(columns=lambda day: str(day.date()))
    joined = with_table(case, PRICES, rows.rename_axis(columns=None).reset_index(), layout="rows", target=None, **PRICE)
    assert joined.manifest.blocks == case(PRICES.merge(SALES), **PRICE).manifest.blocks


def test_an_unknown_input_after_the_origin_changes_no_forecast(case):
    role = {"time_varying_unknown_reals": ["price"]}
    prepared = with_table(case, PRICES, entry={"match": "as_of"}, **role)

    def forecast_with_change_from(day):
        write(prepared.folder, {"new.parquet": PRICES.assign(price=PRICES.price.mask(PRICES.t >= day, 0))})
        return prepared.forecast(origin="2024-01-20", overrides=[f"data.join.0.path={prepared.folder}/new.parquet"])[0]

    before = prepared.forecast(origin="2024-01-20")[0]
    assert forecast_with_change_from("2024-01-20").equals(before)
    assert not forecast_with_change_from("2024-01-19").equals(before)


def test_a_table_that_ends_before_the_horizon_does(case):
    short = PRICES.query("id == 'a' or t < '2024-02-02'")
    skipped = with_table(case, short, **PRICE).forecast()[1].skipped
    assert skipped.select(["label:id", "supply"]).to_pylist() == [
        {"label:id": "b", "supply": "price from 2024-02-02 to 2024-02-03"}
    ]
    assert not len(with_table(case, short, entry={"match": "as_of"}, **PRICE).forecast()[1].skipped)
    (warning,) = (
        with_table(case, PRICES.query("t < '2024-02-02'"), entry={"fill_value": 0}, **PRICE).forecast()[1].warnings
    )
    assert "ends at 2024-02-01, and the forecasts at 2024-02-03" in warning


@pytest.mark.parametrize("task_values", [40, 10**6])
@pytest.mark.parametrize(
    ("table", "message"),
    [
        (pd.concat([PRICES, PRICES[40:41]]), r"several rows for \(id='b'\) at 2024-01-07"),
        (
            pd.concat([PRICES[:34], PRICES[9:10]]).drop(columns="id"),
            r"several rows for 2024-01-10\. .* data\.join\.0\.on",
        ),
    ],
)
def test_a_key_that_comes_twice_is_refused(case, monkeypatch, table, message, task_values):
    monkeypatch.setattr(gather, "VALUES_PER_TASK", task_values)
    with pytest.raises(InputError, match=message):
        with_table(case, table, **PRICE)


@pytest.mark.parametrize(
    ("table", "entry", "message"),
    [
        (PRICES.assign(id=PRICES.id + "!"), {}, r"matches no row of the data, such as 2024-01-01 of \(id="),
        (PRICES.rename(columns={"price": "cost"}), {}, "takes no input from .* which has id, t, cost"),
        (PRICES[["price"]], {}, r"neither the time nor a group id.*data\.join\.0\.on"),
        (PRICES, {"on": {"t": "date"}}, r"no column 'date', which data\.join\.0\.on names"),
        (PRICES, {"on": ["price"]}, "neither the time nor a group id"),
        (PRICES, {"matsh": "as_of"}, r"data\.join\.0\.matsh: unknown key\. Did you mean 'match'"),
        (PRICES.assign(t=PRICES.index), {}, "is int64, but that of the data is timestamp"),
        (PRICES.assign(price="cheap"), {}, r"'price' in \S+table\.parquet has 'cheap'"),
    ],
)
def test_a_table_that_cannot_be_joined_is_explained(case, table, entry, message):
    with pytest.raises(InputError, match=message):
        with_table(case, table, entry=entry, **PRICE)


def test_the_advice_names_the_tables_own_keys_and_works(case):
    changes = pd.DataFrame({"t": ["01/12/2023", "02/01/2024"], "price": [1.0, 2.0]}).to_csv(index=False)
    prepare = partial(with_table, case, changes, name="table.csv", **PRICE)
    with pytest.raises(InputError, match=r"Set data\.join\.0\.time_format to day_first"):
        prepare()
    with pytest.raises(InputError, match="matches no row") as error:
        with_table(case, pd.DataFrame({"t": [pd.Timestamp("2023-12-01")], "price": [1.0]}), **PRICE)
    mended = prepare(overrides=["data.join.0.time_format=day_first", *advice_in(error.value)])
    assert_twins(mended, case(SALES.assign(price=np.where(SALES.t < "2024-01-02", 1.0, 2.0)), **PRICE))


@pytest.mark.parametrize(
    ("table", "data"), [(PRICES, PRICE), (PRICES, {"static_reals": ["price"]}), (PRICES[:34].drop(columns="id"), PRICE)]
)
def test_static_path_sends_such_a_table_to_join(case, table, data):
    with pytest.raises(InputError, match=r"from data\.static_path to data\.join"):
        case({"data/a.parquet": SALES, "table.parquet": table}, static_path="{}/table.parquet", **data)


def test_a_run_trains_resumes_and_is_scored_and_its_cache_follows_the_table(case):
    prepared = with_table(case, PRICES, overrides=["scale.workers=0", "train.max_steps=2"], **PRICE)
    raypipe.train(prepared.job, verbose=False)
    prepared.job.train.max_steps = 3
    run = raypipe.train(prepared.job, verbose=False)
    assert run.evaluate(by="id", verbose=False)["overall"]["points"] == 8
    plain, cheaper = (run.predict(what_if=change, verbose=False).to_pandas() for change in ([], "price*=0.5"))
    assert len(plain) == 8 and not plain.equals(cheaper)
    assert [entry.state for entry in cache_entries(prepared.job.storage)] == ["current"]
    write(prepared.folder, {"table.parquet": PRICES.assign(price=1.0)})
    assert [entry.state for entry in cache_entries(prepared.job.storage)] == ["stale"]
    with pytest.raises(InputError, match="other data"):
        raypipe.train(prepared.job, verbose=False)


def test_hours_get_a_days_unknown_inputs_only_on_the_next_day(case):
    hours = series_at(pd.date_range("2024-03-28", periods=120, freq="h", tz="Europe/Berlin"))
    totals = pd.DataFrame(
        {"t": pd.date_range("2024-03-27", periods=9), "visits": np.arange(9.0), "price": np.arange(9.0)}
    )
    roles = {"time_varying_unknown_reals": ["visits"], **PRICE}
    days = (hours.t.dt.tz_localize(None).dt.normalize() - totals.t[0]).dt.days
    joined = with_table(case, totals, hours, **roles)
    assert_twins(joined, case(hours.assign(visits=days - 1, price=days), **roles))
    assert not joined.report.warnings


def test_times_that_do_not_suit_the_steps_are_named(case):
    weekly = PRICES[PRICES.t.dt.weekday == 0]
    (warning,) = with_table(
        case, weekly, entry={"match": "as_of"}, time_varying_unknown_reals=["price"]
    ).report.warnings
    assert "the history gives the future away" in warning
    events = pd.DataFrame({"t": pd.to_datetime(["2024-01-08", "2024-02-14"]), "event": ["fair", "Valentine"]})
    sales = series_at(pd.date_range("2024-01-01", periods=20, freq="7D"))
    (warning,) = with_table(case, events, sales, time_varying_known_categoricals=["event"]).report.warnings
    assert "1 of the times" in warning and "such as 2024-02-14, lie between the steps of 1W" in warning


def test_a_price_may_be_valid_from_the_year_1(case):
    joined = with_table(
        case, "t,price\n0001-01-01,1\n2024-01-09,2\n", name="table.csv", entry={"match": "as_of"}, **PRICE
    )
    assert_twins(joined, case(SALES.assign(price=np.where(SALES.t < "2024-01-09", 1.0, 2.0)), **PRICE))
