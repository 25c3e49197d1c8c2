"""Tables for the terminal."""

from raypipe.evaluation.formatting import align_columns


def test_long_numbers_do_not_run_together():
    header, row = align_columns([["", "MAE", "RMSE"], ["model", "123,456,789", "1,234,567,890"]])
    assert row.split() == ["model", "123,456,789", "1,234,567,890"] and len(header) == len(row)
