import io
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from raypipe import InputError
from raypipe.dataset import gather
from tests.business import Case, series_at
from tests.helpers import job_for, sales_frame
from tests.results.runs import as_run, files_of, last_value_run, untrained, walks
from tests.tables import market_frame, table_job

ORIGIN = "2024-02-07"


@pytest.fixture(scope="module")
def sales(tmp_path_factory):
    return untrained(job_for(sales_frame(), tmp_path_factory.mktemp("sales")))


def lines(axes):
    return {line.get_label(): line.get_ydata() for line in axes.lines if not line.get_label().startswith("_")}


def titles(figure):
    return [axes.get_title("left") for axes in figure.axes]


def tick_labels(figure):
    figure.savefig(io.BytesIO())
    return [label.get_text() for label in figure.axes[0].get_xticklabels()]


def test_the_plot_has_the_values_of_predict_and_of_the_data_and_changes_no_file(sales):
    forecasts = sales.predict(origin=ORIGIN, verbose=False).to_pandas().query("shop == 'shop-1' and item == 11")
    before = files_of(sales)
    (axes,) = sales.plot(("shop-1", 11), origin=ORIGIN).axes
    assert files_of(sales) == before
    drawn, actual = lines(axes), sales_frame().query("shop == 'shop-1' and item == 11").sales
    np.testing.assert_allclose(drawn["Median"], forecasts.prediction, rtol=1e-4)
    np.testing.assert_allclose(drawn["Mean"], forecasts["mean"], rtol=1e-4)
    np.testing.assert_array_equal(np.r_[drawn["History"], drawn["Outcome"]], actual[-12:])
    (band,) = (each for each in axes.collections if each.get_label() == "p10-p90")
    assert band.get_paths()[0].vertices[:, 1].max() == pytest.approx(forecasts.p90.max(), rel=1e-4)
    assert pd.Timestamp(axes.lines[1].get_xdata()[0]) == pd.Timestamp(ORIGIN)


def test_series_are_named_in_any_form_and_drawn_in_that_order(sales):
    figure = sales.plot([{"item": 10.0, "shop": "shop-2"}, "shop-0,11", ("shop-1", np.int8(10))], origin=ORIGIN)
    assert titles(figure) == ["shop=shop-2, item=10", "shop=shop-0, item=11", "shop=shop-1, item=10"]


@pytest.mark.parametrize(
    ("series", "origin", "message"),
    [
        ("Shop1,10", ORIGIN, "no series 'Shop1,10'. Did you mean 'shop-1,10'"),
        ("x,y", ORIGIN, "It has 'shop-0,10', "),
        (["shop-1", 10], ORIGIN, "whose ids are shop, item"),
        ([], ORIGIN, "from 1 to 24"),
        ("shop-1,10", None, r"\(shop='shop-1', item='10'\) has no forecast: .* It needs .*price"),
        (None, None, "No series can be forecast"),
    ],
)
def test_a_series_that_cannot_be_drawn_is_refused_with_advice(sales, series, origin, message):
    with pytest.raises(InputError, match=message):
        sales.plot(series, origin=origin)
    assert not list(Path(sales).glob("_scratch*"))


@pytest.mark.parametrize("values_per_task", [10_000_000, 600, 300], ids=["one task", "buckets", "long series"])
def test_the_largest_series_are_the_default_in_any_division_of_the_work(tmp_path, monkeypatch, values_per_task):
    frame = walks(7).assign(y=lambda frame: frame.y * 2.0 ** frame.id.str[1:].astype(int))
    run = last_value_run(tmp_path, "a", frame)
    monkeypatch.setattr(gather, "VALUES_PER_TASK", values_per_task)
    figure = run.plot()
    assert titles(figure) == ["id=s6", "id=s5", "id=s4", "id=s3"]
    assert list(lines(figure.axes[0])) == ["History", "Forecast"] and not figure.axes[0].collections
    assert lines(run.plot("s1").axes[0])["History"][-1] == frame.y[frame.id == "s1"].iloc[-1]
    with pytest.raises(InputError, match="Did you mean 's2'"):
        run.plot("S2")


def test_zeros_are_drawn_up_to_the_end_of_the_data_and_no_further(tmp_path):
    frame = walks(2)
    run = last_value_run(tmp_path, "a", frame, gaps="zero")
    stopped = frame[(frame.id == "s1") | (frame.t < "2024-02-08")]
    drawn = lines(run.plot("s0", data=stopped, origin="2024-02-09").axes[0])
    np.testing.assert_array_equal([drawn["History"][-1], *drawn["Outcome"]], [0, 0, np.nan, np.nan])


def test_a_users_text_is_no_formula(tmp_path):
    name, target = r"$\nonsense{$ and $5", "$^$"
    frame = series_at(pd.date_range("2024", periods=20), (name,)).rename(columns={"y": target})
    figure = as_run(Case(tmp_path, frame, target=target)).plot(name)
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert (titles(figure), figure.axes[0].get_ylabel()) == ([f"id={name}"], target)


@pytest.mark.parametrize(
    ("times", "label"),
    [
        (pd.period_range("2022-01", periods=24, freq="M"), "2024"),
        ([f"FY{year}-P{period:02d}" for year in (2022, 2023) for period in range(1, 14)], "FY2024-P0"),
        (pd.bdate_range("2024-01-01", periods=30), "2024-02-"),
        (pd.date_range("2024-01-01", periods=20, freq="h", tz="Asia/Tokyo"), "2024-01-01\n21:00"),
        (range(7_000_000_000, 7_000_000_020), "70000000"),
    ],
    ids=["periods", "fiscal", "weekdays", "zone", "integers"],
)
def test_the_axis_has_the_users_times(tmp_path, times, label):
    labels = tick_labels(as_run(Case(tmp_path, series_at(times))).plot("a"))
    assert any(label in each for each in labels), labels


def test_wide_files_and_a_single_series_with_a_horizon_of_one(tmp_path):
    frame = series_at(pd.date_range("2024", periods=20))
    wide = frame.pivot(index="t", columns="id", values="y").reset_index()
    assert titles(as_run(Case(tmp_path, wide, layout="wide", target=None, group_ids=[])).plot("a")) == ["a"]
    single = as_run(Case(tmp_path, frame[frame.id == "a"], horizon=1, group_ids=[]))
    assert len(lines(single.plot().axes[0])["Median"]) == 1
    with pytest.raises(InputError, match="single series"):
        single.plot("a")


def test_a_table_has_losses_and_no_series(tmp_path):
    run = untrained(table_job(market_frame(), tmp_path))
    with pytest.raises(InputError, match="A table has no series"):
        run.plot()
    with pytest.raises(InputError, match="no losses"):
        run.plot_training()
    (Path(run) / "metrics.csv").write_text("step,train_loss,mine,val_loss\n1,3,0,\n2,inf,0,\n3,1,0,2.5\n4,")
    drawn = lines(run.plot_training().axes[0])
    assert {label: list(values) for label, values in drawn.items()} == {"Training": [3, 1], "Validation": [2.5]}


def test_without_matplotlib_the_error_says_what_to_install(sales, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    for plot in (sales.plot, sales.plot_training):
        with pytest.raises(InputError, match=r"pip install 'raypipe\[plot\]'"):
            plot()
