import numpy as np
import pandas as pd
import pytest
import yaml
from typer.testing import CliRunner

import raypipe
from raypipe.cli import app
from raypipe.guessing import sample
from tests.demand import shop_sales
from tests.helpers import Prepared, sales_frame
from tests.sources.twins import panel, write
from tests.tables import market_frame


def guessed(folder, files, *overrides):
    """The `data` section of a job that prepares."""
    settings = yaml.safe_load(text := raypipe.init(write(folder / "data", files), overrides))
    assert Prepared(raypipe.Job(**settings, storage=folder / "runs")).manifest.report.training_windows
    assert not any("_known_" in key for key in settings["data"]) and "# guessed" in text
    return settings["data"]


def test_long_data_with_a_side_table(tmp_path):
    frame = sales_frame().assign(note=[[1]] * 197, constant=1)
    towns = pd.DataFrame({"SHOP": frame.shop.unique(), "town": ["x", "y", "y"], "rent": [1.5, 2, 3]})
    assert guessed(tmp_path, {"sales.parquet": frame, "shops.parquet": towns}) == {
        "path": str(tmp_path / "data"),
        "layout": "long",
        "time": "date",
        "frequency": "1D",
        "target": "sales",
        "group_ids": ["shop", "item"],
        "static_categoricals": ["shop", "item", "region", "town"],
        "static_reals": ["area", "rent"],
        "time_varying_unknown_categoricals": ["promotion", "weather"],
        "time_varying_unknown_reals": ["price", "visits", "importance"],
        "calendar": ["day_of_week"],
        "static_path": str(tmp_path / "data/shops.parquet"),
    }


def test_a_local_csv_with_names_that_yaml_would_misread(tmp_path):
    names = {"shop": "no", "date": "a: b", "sales": "#1", "price": "007", "mood": "x\ny: [z]"}
    text = panel(shops=["007", "NA", "8"]).rename(columns=names).to_csv(sep=";", decimal=",", date_format="%d.%m.%Y")
    data = guessed(tmp_path, {"a.csv": ("Report\n" + text).encode("cp1252")})
    assert [data[key] for key in ("time", "time_format", "target", "group_ids")] == ["a: b", "day_first", "#1", ["no"]]
    assert (data["time_varying_unknown_reals"], data["time_varying_unknown_categoricals"]) == (["007"], ["x\ny: [z]"])


def test_partitions_and_integer_ids_from_a_sample(tmp_path, monkeypatch):
    monkeypatch.setattr(sample, "_MAX_SAMPLE_ROWS", 50)
    frame = panel(range(30), [4, 5]).rename(columns={"shop": "thing", "date": "week"}).assign(sales=np.arange(60) % 7)
    data = guessed(tmp_path, {f"store={number}/a.parquet": frame for number in range(20)})
    assert (data["time"], data["frequency"], sorted(data["group_ids"])) == ("week", 1, ["store", "thing"])


def test_wide_files(tmp_path):
    frame = panel().pivot(index="date", columns="shop", values="sales")
    assert guessed(tmp_path / "1", {"a.csv": frame.to_csv()}).items() >= {"layout": "wide", "time": "date"}.items()
    walks = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 3)).cumsum(axis=0), columns=list("abc"))
    assert guessed(tmp_path / "2", {"a.parquet": walks})["layout"] == "wide"


def test_a_row_a_series_beside_its_test_file(tmp_path):
    rows = panel(range(2, 42)).pivot(index="shop", columns="date", values="sales").add_prefix("V").rename_axis("V1")
    data = guessed(tmp_path / "1", {"train.csv": rows.to_csv(), "test.csv": rows.iloc[:, :9].to_csv()})
    assert (data["layout"], data["group_ids"], data["path"][-9:]) == ("rows", ["V1"], "train.csv")
    dated = panel().pivot(index="shop", columns="date", values="sales")
    assert guessed(tmp_path / "2", {"a.csv": dated.to_csv()}).items() >= {"layout": "rows", "frequency": "1D"}.items()


def test_a_table(tmp_path):
    data = guessed(tmp_path, {"a.parquet": market_frame().drop(columns=["day", "z"]).assign(note="text")})
    assert (data["layout"], data["target"], data["features"]) == ("table", "y", ["f1", "f2", "f10", "w"])


def test_what_is_given_is_not_guessed(tmp_path):
    write(tmp_path, {"a.parquet": sales_frame()})
    overrides = ["data.target=visits", "data.time_varying_known_reals=[price]", "window.max_prediction_length=5"]
    result = CliRunner().invoke(app, ["init", str(tmp_path), *overrides])
    assert "  target: visits\n" in result.output and "  max_prediction_length: 5\n" in result.output
    assert yaml.safe_load(result.output)["data"]["time_varying_unknown_reals"] == ["importance", "sales"]


@pytest.mark.parametrize(
    ("content", "overrides", "message"),
    [
        (panel().to_csv(), ["data.target=sale"], "Did you mean 'sales'"),
        ("a,b\nx,y\n", [], "No column has numbers"),
        ("a,b\n1.5,2\n", ["data.layout=long"], "Add data.time"),
        ("a,b\n", [], "has no rows"),
        (panel(pd.date_range("2024", periods=12)).to_csv(date_format="%d/%m/%Y"), [], "data.time_format"),
    ],
)
def test_what_cannot_be_guessed_is_explained(tmp_path, content, overrides, message):
    with pytest.raises(raypipe.InputError, match=message):
        raypipe.init(write(tmp_path, {"a.csv": content}), overrides)


def test_types_that_drift_and_ids_that_are_large_or_empty(tmp_path):
    frame = panel(shops=[2**60, 2**60 + 1, 2**60 + 2])
    files = {"a.parquet": frame[:30], "b.parquet": frame[30:].astype({"date": str, "price": str})}
    data = guessed(tmp_path / "1", files)
    assert (data["group_ids"], data["time"], data["time_varying_unknown_reals"]) == (["shop"], "date", ["price"])
    text = panel(shops=[1, 2, 3]).to_csv(index=False) + ",2024-01-01,n.v.,1,calm\n"
    data = guessed(tmp_path / "2", {"a.csv": text}, "data.null_ids=drop", "data.missing_values=[n.v.]")
    assert (data["group_ids"], data["target"]) == (["shop"], "sales")


def test_dates_in_an_index_without_a_name_are_the_time(tmp_path):
    frame = panel().pivot(index="date", columns="shop", values="sales").rename_axis(None)
    assert guessed(tmp_path / "1", {"a.csv": frame.to_csv()})["time"] == "Unnamed: 0"
    assert guessed(tmp_path / "2", {"a.parquet": frame})["time"] == "__index_level_0__"


def test_an_id_that_may_be_a_part_of_the_time_is_pointed_out(tmp_path):
    write(tmp_path, {"a.csv": panel(shops=["morning", "evening"]).rename(columns={"shop": "period"}).to_csv()})
    assert "# Check: 'period' may be part of the time" in raypipe.init(tmp_path)


def test_the_limits_of_training_suit_the_size_of_the_data(tmp_path, monkeypatch):
    path = write(tmp_path / "data", {"sales.parquet": sales_frame()})

    def limits(*overrides):
        return yaml.safe_load(raypipe.init(path, overrides))["train"]

    assert limits() == {"max_steps": 2000}
    monkeypatch.setattr(sample, "_MAX_SAMPLE_ROWS", 80)
    assert limits() == {"max_steps": 6000, "max_time": "30m"}
    assert limits("train.max_epochs=3") == {"max_epochs": 3}


@pytest.mark.parametrize(("change", "domain"), [(0, "counts"), (5, "auto"), (0.5, "auto")])
def test_it_sees_intermittent_counts(tmp_path, change, domain):
    frame = shop_sales().drop(columns="rate")
    frame.assign(sales=frame.sales + change).to_parquet(tmp_path / "sales.parquet")
    text = raypipe.init(tmp_path / "sales.parquet")
    assert raypipe.Job(**yaml.safe_load(text)).data.domain == domain and ("is intermittent" in text) == (change == 0)


def test_counts_without_their_zero_rows_get_the_job_of_the_whole_file_with_gaps_as_zeros(tmp_path):
    frame, jobs = shop_sales(days=200).drop(columns="rate").query("family != 'fast'"), {}
    for name, rows in {"whole": frame, "sold": frame[frame.sales > 0]}.items():
        rows.to_parquet(path := tmp_path / f"{name}.parquet", index=False)
        jobs[name] = raypipe.Job(**yaml.safe_load(raypipe.init(path, ["data.target=sales"])))
    assert (jobs["whole"].data.gaps, jobs["sold"].data.gaps, jobs["sold"].data.domain) == ("mask", "zero", "counts")
    assert jobs["sold"].window == jobs["whole"].window


@pytest.mark.parametrize(("kind", "steps"), [("xgboost", 150), ("chronos", 0), ("nhits", 2000)])
def test_a_kind_keeps_its_own_number_of_steps(tmp_path, kind, steps):
    shop_sales().to_parquet(path := tmp_path / "sales.parquet")
    job = raypipe.Job(**yaml.safe_load(raypipe.init(path, [f"model.kind={kind}", "data.target=sales"])))
    assert job.train.max_steps == steps


@pytest.mark.parametrize("kind", ["tide", "deepar"])
def test_a_kind_that_needs_known_inputs_gets_no_others(tmp_path, kind):
    sales = shop_sales()
    sales.assign(visits=sales.sales * 3 + 1, cost=sales.sales + 0.5).to_parquet(path := tmp_path / "sales.parquet")
    given = ["data.target=sales", "data.time_varying_known_reals=[cost]"]
    assert "visits" in raypipe.Job(**yaml.safe_load(raypipe.init(path, given))).data.time_varying_unknown_reals
    text = raypipe.init(path, [*given, f"model.kind={kind}"])
    job = raypipe.Job(**yaml.safe_load(text))
    assert job.data.time_varying_known_reals == ["cost"] and not job.data.time_varying_unknown_reals
    note = next(line for line in text.splitlines() if "known in advance:" in line)
    assert "'visits'" in note and "'cost'" not in note


def test_the_patch_model_gets_no_inputs(tmp_path):
    shop_sales().to_parquet(path := tmp_path / "sales.parquet")
    job = raypipe.Job(**yaml.safe_load(raypipe.init(path, ["model.kind=patch", "data.target=sales"])))
    assert not job.data.calendar_features and set(job.data.inputs) <= {"sales"}
