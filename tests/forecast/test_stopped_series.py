from functools import partial

import pandas as pd
import pytest

from raypipe import limits
from tests.business import Case, series_at, stamps
from tests.sources.twins import assert_twins, counts

WITH_ZEROS = series_at(pd.date_range("2024-01-01", "2024-02-09"))
WITH_ZEROS.loc[(WITH_ZEROS.id == "b") & (WITH_ZEROS.t > "2024-01-27"), "y"] = 0
SALES = WITH_ZEROS.query("y > 0")


@pytest.fixture
def case(tmp_path):
    return partial(Case, tmp_path)


def test_a_table_of_sales_trains_and_forecasts_as_if_it_had_its_zeros(case):
    prepared, whole = case(SALES, gaps="zero"), case(WITH_ZEROS, gaps="zero")
    assert_twins(prepared, whole)
    forecasts, summary = prepared.forecast()
    assert forecasts.equals(whole.forecast()[0]) and set(forecasts.query("horizon == 1").t) == {*stamps("2024-02-10")}
    assert counts(summary, "continued_with_zeros") == counts(prepared, "continued_with_zeros") == {"": 1}
    assert not summary.warnings


@pytest.mark.parametrize("data", [{}, {"gaps": "zero", "reading_version": 2}])
def test_otherwise_the_forecasts_in_the_past_are_counted_and_the_advised_origin_works(case, data):
    prepared = case(SALES, **data)
    forecasts, summary = prepared.forecast()
    assert forecasts.query("horizon == 1").t.tolist() == stamps("2024-02-10", "2024-01-28")
    (warning,) = summary.warnings
    assert "1 of the 2 series" in warning and "(id='b') begins at 2024-01-28, 13 steps early" in warning
    forecasts, summary = prepared.forecast(origin=warning.partition("--origin ")[2].partition(";")[0])
    assert set(forecasts.query("horizon == 1").t) == {*stamps("2024-02-10")} and not summary.warnings
    assert len(summary.skipped) == ("skipped" in warning)


def test_products_that_are_long_gone_neither_fill_the_data_set_nor_stop_a_forecast(case, monkeypatch):
    monkeypatch.setattr(limits, "ALWAYS_ALLOWED_STEPS", 0)
    gone = series_at(pd.date_range("1990-01-01", periods=12), ["c", "d"])
    prepared = case(pd.concat([WITH_ZEROS, gone]), gaps="zero")
    assert prepared.report.time_steps == 2 * 40 + 2 * 24
    assert prepared.forecast()[0].query("horizon == 1").t.tolist() == 4 * stamps("2024-02-10")


def test_a_shared_origin_that_may_be_wrong_is_named(case):
    prepared = case(SALES, gaps="zero")
    (warning,) = prepared.forecast(SALES.query("id == 'b'"))[1].warnings
    assert "begin at 2024-01-28" in warning and "give --origin 2024-02-10" in warning
    (warning,) = prepared.forecast(pd.concat([SALES, series_at(stamps("2042-02-01"), ["a"])]))[1].warnings
    assert "no series has a row between 2024-02-09 and 2042-02-01" in warning
