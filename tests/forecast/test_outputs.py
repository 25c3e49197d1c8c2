"""Forecasts as one CSV or parquet file, and as rows of a Delta table."""

import codecs
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from typer.testing import CliRunner

from raypipe import InputError, RaypipeError
from raypipe.cli import app
from raypipe.commands.predict import predict
from raypipe.console import Console
from raypipe.dataset import gather
from raypipe.forecast.outputs import delta_table, one_file, order
from raypipe.forecast.outputs.csv_cells import CsvSpelling
from raypipe.forecast.outputs.destination import read_forecasts
from raypipe.forecast.request import PredictOptions
from raypipe.forecast.totals.options import Totals
from raypipe.models.saved import SavedModel
from raypipe.storage.location import Location
from tests.business import Case, series_at
from tests.helpers import Prepared
from tests.tables import market_frame, table_job

DAYS = pd.date_range("2024-03-01", periods=30)
AWKWARD_IDS = ["007", "=1+1", "'=1", "süß", 'a,"b"\nc', "NA", "", "7"]
QUICK = ["model={kind: patch, patch_length: 2, hidden_size: 4, layers: 1, heads: 1}"]


def run_on(folder, frame, *overrides, **data):
    return Case(folder, frame, [*QUICK, *overrides], horizon=2, **data).save_untrained_model()


def write(run, out, **options):
    place = None if out is None else Location.of(out)
    return predict(run, PredictOptions(place, **options), None, Console(verbose=False))[0]


def rows_in(table):
    return pa.table(DeltaTable(table).scan().read_all()).to_pandas()


def data_file(folder, frame):
    frame.to_parquet(folder / "new.parquet")
    return [str(folder / "new.parquet")]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return run_on(tmp_path_factory.mktemp("outputs"), series_at(DAYS, AWKWARD_IDS))


def assert_all_formats_agree(run, folder, keys, **options):
    expected = read_forecasts(write(run, folder / "folder", **options))
    for name in ("f.csv", "f.parquet", "f.delta"):
        found = read_forecasts(write(run, folder / name, **options))
        assert found.schema.types == expected.schema.types, name
        found, wanted = (each.to_pandas().sort_values(keys, ignore_index=True) for each in (found, expected))
        pd.testing.assert_frame_equal(found, wanted, check_exact=True, obj=name)
    return expected


def test_ids_that_were_saved_as_string_views_come_back_in_every_format(run, tmp_path):
    """Compacting a Delta table leaves such files."""
    table = pa.Table.from_pandas(series_at(DAYS, AWKWARD_IDS), preserve_index=False)
    views = table.set_column(table.column_names.index("id"), "id", table["id"].cast(pa.string_view()))
    pq.write_table(views, tmp_path / "views.parquet")
    forecasts = assert_all_formats_agree(run, tmp_path, ["id", "t"], data=[str(tmp_path / "views.parquet")])
    assert forecasts["id"].to_pylist()[::2] == sorted(AWKWARD_IDS)


def test_every_format_gives_back_the_users_text(run, tmp_path):
    assert set(assert_all_formats_agree(run, tmp_path, ["id", "t"])["id"].to_pylist()) == set(AWKWARD_IDS)
    content = (tmp_path / "f.csv").read_bytes()
    assert content.startswith(codecs.BOM_UTF8 + b"id,t,horizon,prediction,")
    assert b'\n"007",2024-03-31,1,' in content and b'\n"\'=1+1",2024-04-01,2,' in content
    assert sorted(file.name for file in tmp_path.iterdir()) == ["f.csv", "f.delta", "f.parquet", "folder"]


@pytest.mark.parametrize(
    ("times", "ids", "first_cells"),
    [
        (pd.period_range("2020-01", periods=30, freq="M"), [10, 9], '9,"2022-07"'),
        (pd.period_range("2024-01-01", periods=30, freq="W"), [2**63 + 1], f'{2**63 + 1},"2024-07-29/2024-08-04"'),
        (DAYS.tz_localize("Europe/Berlin"), [True, False], "false,2024-03-31"),
        (pd.date_range("2024-03-29 20:00", periods=30, freq="h", tz="CET"), ["a"], '"a",2024-03-31 03:00:00+0200'),
        (pd.date_range("2024-01-01 18:00", periods=30, freq="h"), ["a"], '"a",2024-01-03 00:00:00'),
        (DAYS.date, [1.5], "1.5,2024-03-31"),
        (range(30), ["a"], '"a",30'),
    ],
    ids=["months", "weeks", "zoned days", "zoned hours", "hours", "dates", "integers"],
)
def test_times_and_ids_keep_their_types_and_read_well(tmp_path, times, ids, first_cells):
    run = run_on(tmp_path, series_at(times, ids))
    expected = assert_all_formats_agree(run, tmp_path, ["id", "t"])
    assert (tmp_path / "f.csv").read_text().splitlines()[1].startswith(f"{first_cells},1,")
    retrain(run)
    assert "in place of" in write(run, tmp_path / "f.delta").notes[0]
    assert len(rows_in(tmp_path / "f.delta")) == len(expected)


def test_the_files_of_many_tasks_are_sorted_in_pieces(tmp_path, monkeypatch):
    frame = series_at(DAYS, [f"{number:02}" for number in range(25)]).astype({"id": "category"})
    run = run_on(tmp_path, frame)
    monkeypatch.setattr(gather, "VALUES_PER_TASK", 600)
    monkeypatch.setattr(order, "ROWS_PER_PIECE", 8)
    monkeypatch.setattr(one_file, "EXCEL_ROWS", 50)
    write(run, tmp_path / "folder")
    assert len(list((tmp_path / "folder").glob("*.parquet"))) > 2
    expected = pd.read_parquet(tmp_path / "folder").astype({"id": str}).sort_values(["id", "t"], ignore_index=True)
    for name in ("f.parquet", "f.delta", "f.csv"):
        written = write(run, tmp_path / name)
        found = read_forecasts(written).to_pandas()
        assert found.id.dtype == "category"
        pd.testing.assert_frame_equal(found.astype({"id": str}), expected)
    assert "id has ids such as 0" in written.warnings[0] and "has 50 rows" in written.warnings[1]


def test_totals_have_every_format_and_a_table_of_their_own(run, tmp_path):
    assert_all_formats_agree(run, tmp_path, ["t"], totals=Totals(of_all=True))
    with pytest.raises(InputError, match=r"begins with the columns t, origin.*table of their own"):
        write(run, tmp_path / "f.delta")
    write(run, tmp_path / "series.delta")
    with pytest.raises(InputError, match="holds no totals"):
        write(run, tmp_path / "series.delta", totals=Totals(by=("id",)))


def test_a_tables_rows_keep_their_order_and_are_added_once(tmp_path, monkeypatch):
    frame = market_frame().assign(id=lambda rows: rows.id % 7)  # ids repeat within a day
    run = Prepared(table_job(frame, tmp_path, model={"kind": "mlp"})).save_untrained_model()
    expected = assert_all_formats_agree(run, tmp_path, ["id", "day", "prediction"])
    assert pd.read_csv(tmp_path / "f.csv").id.tolist() == expected["id"].to_pylist()
    monkeypatch.setattr(delta_table, "_MAX_LISTED_ORIGINS", 2)
    later = frame[frame.id < 3].assign(day=lambda rows: rows.day + 5)
    write(run, tmp_path / "f.delta", data=data_file(tmp_path, later))
    assert len(rows_in(tmp_path / "f.delta")) == len(later) + ((frame.id >= 3) | (frame.day < 5)).sum()


def test_the_suffix_chooses_unless_a_folder_has_that_name(run, tmp_path):
    write(run, tmp_path / "earlier")
    (tmp_path / "earlier").rename(tmp_path / "f.csv")
    assert len(read_forecasts(write(run, tmp_path / "f.csv"))) == len(pd.read_parquet(tmp_path / "f.csv")) == 16
    assert write(run, None, format="csv").location == run.root / "forecasts.csv"
    write(run, tmp_path / "table", format="delta")
    assert "already" in write(run, tmp_path / "table").notes[0]
    for name, form, words in [
        ("f.csv", "csv", "is a folder"),
        ("f.csv", "delta", "not a Delta table"),
        ("g.csv", "delta", "ends in .csv"),
        ("g", "cvs", "Did you mean 'csv'"),
    ]:
        with pytest.raises(InputError, match=words):
            write(run, tmp_path / name, format=form)


@pytest.mark.parametrize("content", ["notes\n", "id,t,y,prediction\na,1,2,3\n"])
@pytest.mark.parametrize("name", ["f.csv", "f.parquet"])
def test_a_file_of_the_users_is_not_replaced(run, tmp_path, name, content):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match="not a raypipe forecast"):
        write(run, tmp_path / name)
    assert (tmp_path / name).read_text() == content


def test_a_failure_while_writing_leaves_the_earlier_file(run, tmp_path, monkeypatch):
    write(run, tmp_path / "f.csv")
    earlier, to_cells, pieces = (tmp_path / "f.csv").read_bytes(), CsvSpelling.to_cells, iter([True, False])

    def fail_at_the_second(*arguments):
        if not next(pieces):
            raise OSError(28, "No space left on device")
        return to_cells(*arguments)

    monkeypatch.setattr(order, "ROWS_PER_PIECE", 8)
    monkeypatch.setattr(CsvSpelling, "to_cells", fail_at_the_second)
    with pytest.raises(RaypipeError, match="is full"):
        write(run, tmp_path / "f.csv", origin="2024-03-20")
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == {"f.csv": earlier}


@pytest.mark.parametrize("name", ["f.csv", "f.delta"])
def test_skipped_series_are_listed_for_their_own_command(run, tmp_path, name):
    frame = pd.concat([series_at(DAYS, ["7"]), series_at(DAYS[-1:], ["new"])])
    skipped_file = write(run, tmp_path / name, data=data_file(tmp_path, frame)).skipped_file
    assert pd.read_csv(skipped_file.path).id.tolist() == ["new"]
    assert not write(run, tmp_path / name).skipped_file.exists()


def retrain(run):
    saved = SavedModel.load(run.model)
    replace(saved, weights={name: values * 0.5 for name, values in saved.weights.items()}).save(run.model)


def test_a_delta_table_keeps_one_forecast_for_each_run_variant_series_and_origin(tmp_path):
    run, table = run_on(tmp_path, series_at(DAYS, "abc"), "name=it's"), tmp_path / "f.delta"
    first = write(run, table)
    before = rows_in(table)
    assert list(before)[:7] == ["id", "t", "origin", "run", "variant", "forecast_id", "horizon"]
    assert set(zip(before.run, before.variant, before.origin, strict=True)) == {
        ("it's", "plain", pd.Timestamp("2024-03-31"))
    }
    assert "nothing was added" in write(run, table).notes[0] and DeltaTable(table).version() == 1

    assert len(read_forecasts(write(run, table, origin="2024-03-20"))) == 6
    write(run, table, totals=Totals(cumulative=True))
    write(run_on(tmp_path, series_at(DAYS, "abc"), "name=other", "model.quantiles=[0.3, 0.5]"), table)
    assert len(rows_in(table)) == 24 and rows_in(table).p30.count() == 6
    assert {commit["operationParameters"]["mode"] for commit in DeltaTable(table).history(4)} == {"Append"}

    retrain(run)
    again = write(run, table, data=data_file(tmp_path, series_at(DAYS, "ad")))
    assert "Added 4 rows to the Delta table, in place of 2 " in again.notes[0] and len(rows_in(table)) == 26
    now = rows_in(table).merge(before, on=["id", "t", "origin", "run", "variant"])
    assert now.groupby("id").apply(lambda rows: rows.mean_x.equals(rows.mean_y)).tolist() == [False, True, True]
    assert read_forecasts(again)["id"].to_pylist() == list("aadd")
    assert sorted(read_forecasts(first)["mean"].to_pylist()) == sorted(before["mean"])


def test_the_users_columns_keep_their_names_in_a_delta_table(tmp_path):
    frame = series_at(DAYS).rename(columns={"id": "Origin"}).assign(Horizon=1, **{"my run": "x"})
    run = run_on(tmp_path, frame, group_ids=["Origin", "Horizon", "my run"])
    assert_all_formats_agree(run, tmp_path, ["Origin", "t"])
    retrain(run)
    write(run, tmp_path / "f.delta")
    rows = rows_in(tmp_path / "f.delta")
    assert {"Origin", "raypipe_origin", "Horizon", "raypipe_horizon"} <= set(rows) and len(rows) == 4


def test_a_delta_table_refuses_ids_of_another_type(run, tmp_path):
    write(run_on(tmp_path, series_at(DAYS, [7])), tmp_path / "f.delta")
    with pytest.raises(InputError, match=r"'id' is int64 in the Delta table .* and string"):
        write(run, tmp_path / "f.delta")
    assert DeltaTable(tmp_path / "f.delta").version() == 1


def test_commands_at_the_same_time_add_their_rows_once(run, tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda day: write(run, tmp_path / "f.delta", origin=f"2024-03-{day}"), [20, 20, 21, 21]))
    assert len(rows_in(tmp_path / "f.delta")) == 32


def test_a_commit_fails_if_another_program_came_first(run, tmp_path, monkeypatch):
    table, scope = tmp_path / "f.delta", delta_table._NewRows.scope
    write(run, table)

    def scope_after_another_commit(new):
        write_deltalake(table, next(iter(new)), mode="append")
        return scope(new)

    monkeypatch.setattr(delta_table._NewRows, "scope", scope_after_another_commit)
    with pytest.raises(RaypipeError, match=r"Nothing was added.*same command again"):
        write(run, table, origin="2024-03-20")
    assert len(rows_in(table)) == 32


def test_the_command_line_names_the_missing_extra_before_any_work(run, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "deltalake", None)
    arguments = ["predict", run.root.path, "--data", "nowhere", "--out", str(tmp_path / "f"), "--format", "delta"]
    result = CliRunner().invoke(app, arguments)
    assert result.exit_code == 2 and "pip install 'raypipe[delta]'" in result.stderr
    assert not list(tmp_path.iterdir())


def test_the_command_line_has_the_result_on_stdout_and_the_rest_on_stderr(run, tmp_path):
    result = CliRunner().invoke(app, ["predict", run.root.path, "--out", str(tmp_path / "f.csv")])
    assert result.stdout == f"Forecasts for 8 series are in {tmp_path / 'f.csv'}.\n"
    assert "Forecasting from" in result.stderr and "Warning: id has ids such as 007" in result.stderr
