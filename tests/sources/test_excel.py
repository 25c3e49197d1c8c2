"""A workbook as people save it prepares to what the same rows in parquet do, or is refused with the reason."""

import io
import re
import sys
import zipfile
from datetime import datetime, timedelta

import openpyxl
import pandas as pd
import pytest

from raypipe import InputError
from raypipe.sources.formats import excel
from tests.sources.twins import assert_twins, counts, panel

ONLY_SALES = {"time_varying_unknown_categoricals": [], "time_varying_unknown_reals": []}


def rows(frame=None):
    frame = panel() if frame is None else frame
    return [list(frame.columns), *frame.to_numpy(object).tolist()]


def workbook(change=lambda book: None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, content in sheets.items():
        sheet = book.create_sheet(name)
        for row in content:
            sheet.append(row)
    change(book)
    book.save(file := io.BytesIO())
    return {"a.xlsx": file.getvalue()}


def with_xml(files, pattern, replacement):
    """Changes the first sheet in ways that openpyxl cannot write."""
    with zipfile.ZipFile(io.BytesIO(files["a.xlsx"])) as old, zipfile.ZipFile(file := io.BytesIO(), "w") as new:
        for name in old.namelist():
            content = old.read(name)
            if name.endswith("sheet1.xml"):
                content, count = re.subn(pattern, replacement, content)
                assert count
            new.writestr(name, content)
    return {"a.xlsx": file.getvalue()}


def changed(name, convert, frame=None):
    """Converts every second cell of a column."""
    frame = panel() if frame is None else frame
    cells = [convert(cell) if number % 2 else cell for number, cell in enumerate(frame[name])]
    return rows(frame.assign(**{name: pd.Series(cells, dtype=object)}))


def set_cell(coordinate, value):
    return lambda book: setattr(book.active[coordinate], "value", value)


def hide_first(book):
    book.worksheets[0].sheet_state = "hidden"
    book.active = 1


UNTIDY = [["Sales report"], ["Printed", datetime(2024, 2, 1)], [], *rows()[:9], [], [" "], *rows()[:1], *rows()[9:]]
SHOPS = [["shop", "town"], ["a", "Ulm"], ["b", "Bonn"]]
FORMS = {
    "plain": lambda: workbook(Sales=rows()),
    "untidy": lambda: workbook(Sales=UNTIDY),
    "away from the corner": lambda: workbook(Sales=[[], *([None, None, *row] for row in rows())]),
    "a note beside it": lambda: workbook(set_cell("H5", "check this"), Sales=rows()),
    "numbers as text": lambda: workbook(Sales=changed("sales", "{:,.2f}".format)),
    "decimal commas as text": lambda: workbook(Sales=changed("sales", lambda sales: str(sales).replace(".", ","))),
    "dates as text": lambda: workbook(Sales=changed("date", "{:%d.%m.%Y}".format)),
    "drifting times": lambda: workbook(Sales=changed("date", lambda time: time - timedelta(milliseconds=3))),
    "other sheets": lambda: workbook(Notes=[["Read me"]], Shops=SHOPS, Sales=rows(), Empty=[]),
    "a hidden copy": lambda: workbook(hide_first, Old=rows()[:30], Sales=rows()),
    "a lock file": lambda: workbook(Sales=rows()) | {"~$a.xlsx": b"\x05Alice\0\0\0\0"},
    "a wrong size": lambda: with_xml(workbook(Sales=rows()), rb'ref="A1:E61"', b'ref="A1:B2"'),
    "formulas": lambda: with_xml(workbook(Sales=rows()), rb'(<c r="C\d+" t="n">)', rb"\1<f>Z1</f>"),
    "an unused formula": lambda: workbook(set_cell("F2", "=C2*D2"), Sales=rows()),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_workbook_equals_its_parquet(prepare, clean, form):
    assert_twins(prepare(FORMS[form]()), clean)


def test_rows_after_the_sample_are_read(prepare, clean, monkeypatch):
    monkeypatch.setattr(excel, "_BATCH_CELLS", 1)
    assert_twins(prepare(FORMS["a wrong size"]()), clean)


def test_what_is_skipped_is_counted(prepare):
    prepared = prepare(workbook(Shops=SHOPS, Sales=UNTIDY, Empty=[]))
    kinds = ("title_row", "blank_row", "repeated_header", "other_sheet")
    assert [counts(prepared, kind)[""] for kind in kinds] == [2, 2, 1, 1]


def test_the_job_may_name_the_sheet_and_the_header(prepare, clean):
    files = workbook(Old=rows()[:30], Sales=UNTIDY)
    assert_twins(prepare(files, sheet="sales", header_line=4), clean)
    with pytest.raises(InputError, match=r"no sheet 'Sale'\. Set data\.sheet to one of 'Old', 'Sales'"):
        prepare(files, sheet="Sale")


def test_the_decimal_mark_of_text_does_not_change_real_numbers(prepare):
    frame = panel().assign(sales=[1.125, 2.375, 3.625] * 20, price=2.0)
    files = workbook(Sales=changed("sales", lambda sales: str(sales).replace(".", ","), frame))
    with pytest.raises(InputError, match=r"'2,375'.* data\.decimal"):
        prepare(files)
    assert_twins(prepare(files, decimal=","), prepare(frame))


def test_ids_keep_their_zeros_as_text_or_by_their_format(prepare):
    def pad(book):
        for cell in book.active["A"]:
            cell.number_format = "000"

    padded = panel(shops=["007", "070", "700"])
    assert_twins(prepare(workbook(Sales=rows(padded))), prepare(padded))
    assert_twins(prepare(workbook(pad, Sales=rows(panel(shops=[7, 70, 700])))), prepare(padded))


def test_hours_and_labels_of_other_types(prepare):
    frame = panel(pd.date_range("2024-01-01", periods=20, freq="6h"), shops=[1, 2, 3])
    for moods in ([True, False], [1.5, 2.0]):
        frame["mood"] = moods * 30
        assert_twins(prepare(workbook(Sales=rows(frame))), prepare(frame))


def test_error_cells_are_missing_values(prepare):
    content, frame = rows(), panel()
    content[3][2], content[4][3], content[5][4] = "#DIV/0!", "#NAME?", "#N/A"
    frame.loc[2, "sales"] = frame.loc[3, "price"] = frame.loc[4, "mood"] = None
    assert_twins(prepare(workbook(Sales=[*content, ["#N/A"] * 5])), prepare(frame))


def test_date_cells_may_be_the_header_of_the_rows_layout(prepare):
    by_shop = panel().pivot(index="shop", columns="date", values="sales")
    files = workbook(Sales=[["Sales by day"], [], *rows(by_shop.reset_index())])
    twin = by_shop.rename(columns="{:%Y-%m-%d}".format).reset_index()
    settings = {"layout": "rows", "target": None, **ONLY_SALES}
    assert_twins(prepare(files, **settings), prepare(twin, **settings))


def half_converted():
    dates = [datetime(2024, time.day, 1) if time.day <= 12 else f"{time:%d/%m/%Y}" for time in panel().date]
    return workbook(Sales=rows(panel().assign(date=pd.Series(dates, dtype=object))))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: workbook(A=rows(), B=rows(panel().drop(columns="mood"))), r"sheets 'A', 'B' .* data\.sheet"),
        (lambda: workbook(set_cell("C9", "=C8+1"), Sales=rows()), "C9 has a formula whose result is not stored"),
        (lambda: workbook(set_cell("F1", "=E1"), Sales=rows()), "F1 has a formula"),
        (lambda: workbook(Sales=[*rows(), ["Total", None, 12]]), "empty 'date'.*shop=Total"),
        (half_converted, "'13/01/2024'.* swapped day and month"),
        (lambda: with_xml(workbook(Sales=rows()), rb"</sheetData>", b""), "workbook is damaged"),
        (lambda: {"a.xlsx": workbook(Sales=rows())["a.xlsx"][:-200]}, "workbook that is cut short"),
    ],
)
def test_what_would_be_misread_is_refused(prepare, make, message):
    with pytest.raises(InputError, match=message):
        prepare(make())


def test_without_openpyxl_the_extra_is_named(prepare, monkeypatch):
    files = workbook(Sales=rows())
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    for module in ("excel", "excel_cells"):
        monkeypatch.delitem(sys.modules, f"raypipe.sources.formats.{module}")
    with pytest.raises(InputError, match=r"pip install 'raypipe\[excel\]'"):
        prepare(files)
