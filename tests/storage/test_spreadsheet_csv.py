"""No text in the CSV files that raypipe writes is run by a spreadsheet, and all of it can be read back."""

import codecs
import csv
import io

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raypipe.forecast.skipped import skipped_series_csv
from raypipe.storage.spreadsheet_csv import csv_file, csv_lines, original_text


def cells(content):
    return list(csv.reader(io.StringIO(content.decode("utf-8-sig"), newline="")))


@pytest.mark.parametrize("text", ["=1+1", "+49 30", "-1+2", "@SUM(A1)", "\tx", "\rx", "  =1", "\n=1", "-", "'=1"])
def test_a_formula_is_guarded_in_a_cell_and_in_the_header(text):
    assert cells(csv_file([text], [[text]])) == [["'" + text]] * 2


def test_numbers_and_other_text_stay_as_they_are():
    row = [-1.5, -3, 1e-07, None, "-1.5", "007", "a=b", "'t Hooft"]
    assert csv_lines([row]) == "-1.5,-3,1e-07,,-1.5,007,a=b,'t Hooft\n"


def test_text_is_quoted_where_a_spreadsheet_might_split_it():
    assert csv_lines([["a;=1", 2]]) == '"a;=1",2\n'


def test_only_a_file_that_is_not_ascii_has_a_byte_order_mark():
    assert csv_file(["shop"], [["a"]]) == b"shop\na\n"
    content = csv_file(["shop"], [["süß"]])
    assert content.startswith(codecs.BOM_UTF8)
    assert pd.read_csv(io.BytesIO(content)).to_dict("list") == {"shop": ["süß"]}


@given(st.lists(st.text("'=+-@ \t\r\n\",;1aß", max_size=5), min_size=1, max_size=3))
def test_any_text_is_read_back(row):
    assert [[original_text(cell) for cell in line] for line in cells(csv_file(row, [row]))] == [row, row]


def test_the_skipped_series_are_guarded():
    skipped = pa.table({"hash": [1], "label:@shop": ["=1+1"], "reason": ["no history"], "supply": ["-y at 3"]})
    assert cells(skipped_series_csv(skipped)) == [["'@shop", "reason", "supply"], ["'=1+1", "no history", "'-y at 3"]]
