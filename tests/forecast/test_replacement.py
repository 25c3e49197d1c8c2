"""Earlier results stay whole until new ones are counted, and through a failure while they are replaced."""

import errno
import itertools
import shutil

import pandas as pd
import pyarrow as pa
import pytest

from raypipe import InputError, RaypipeError
from raypipe.commands.family import SeriesFamily
from raypipe.commands.predict import predict
from raypipe.console import Console
from raypipe.dataset import gather
from raypipe.executor import InProcessExecutor
from raypipe.forecast.publish import publish_forecasts
from raypipe.forecast.request import PredictOptions
from raypipe.storage.location import Location
from tests.helpers import Prepared, job_for, sales_frame, write_forecasts
from tests.tables import market_frame, table_job

ORIGIN = "2024-02-07"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return Prepared(job_for(sales_frame(), tmp_path_factory.mktemp("replace"))).save_untrained_model()


def content(folder):
    return {file.name: file.is_file() and file.read_bytes() for file in folder.glob("[!.]*")}


def after_each_task(monkeypatch, stage, fault):
    run_stage = InProcessExecutor.map

    def faulty(executor, name, *arguments, **options):
        for result in run_stage(executor, name, *arguments, **options):
            if name == stage:
                fault()
            yield result

    monkeypatch.setattr(InProcessExecutor, "map", faulty)


@pytest.mark.parametrize("layout", ["series", "table"])
@pytest.mark.parametrize(
    "fault",
    [
        lambda file: file.unlink(),
        lambda file: file.write_bytes(file.read_bytes()[:-20]),
        lambda file: pd.read_parquet(file).iloc[1:].to_parquet(file),
    ],
    ids=["missing", "cut-off", "a-row-short"],
)
def test_forecasts_that_have_not_all_arrived_replace_nothing(run, tmp_path, monkeypatch, layout, fault):
    out, origin = tmp_path / "out", ORIGIN
    if layout == "table":
        run, origin = Prepared(table_job(market_frame(), tmp_path)).save_untrained_model(), None
    write_forecasts(run, out, None, origin)
    earlier = content(out)
    after_each_task(monkeypatch, "forecast", lambda: fault(next(out.glob("_staging-*/*.parquet"))))
    with pytest.raises(RaypipeError, match=r"wrote \d+ rows of forecasts, but \d+ have arrived"):
        write_forecasts(run, out, None, origin)
    assert content(out) == earlier


@pytest.mark.parametrize("is_killed", [False, True], ids=["error", "kill"])
def test_a_failure_at_any_point_of_the_replacement_leaves_the_earlier_forecasts(run, tmp_path, monkeypatch, is_killed):
    out, new = tmp_path / "out", tmp_path / "new"
    write_forecasts(run, tmp_path / "earlier", None, "2024-02-06")
    (tmp_path / "earlier/_skipped.csv").write_text("of the earlier forecasts")
    monkeypatch.setattr(gather, "VALUES_PER_TASK", 1500)
    summary = write_forecasts(run, new, None, ORIGIN)
    earlier, request = (
        content(tmp_path / "earlier"),
        SeriesFamily.request_forecasts(run.model, Location.of(out), PredictOptions(origin=ORIGIN)),
    )
    assert set(earlier) & set(content(new)) and set(content(new)) - set(earlier)

    def write_parts(_, staging, __):
        shutil.copytree(new, staging.path)
        return summary

    def refuse(*_):
        raise InputError("The next command fails too.")

    def fail_at(patch, number):
        """After a kill, no change to the storage happens any more."""
        changes = itertools.count()

        def failing(method):
            def change(*arguments, **options):
                now = next(changes) if not arguments[0].name.startswith(".") else -1
                if now == number or (is_killed and now > number):
                    raise OSError("The storage is gone.")
                return method(*arguments, **options)

            return change

        for name in ("write", "move_to", "remove"):
            patch.setattr(Location, name, failing(getattr(Location, name)))

    outcomes = []
    for number in itertools.count():
        shutil.rmtree(out, ignore_errors=True)
        shutil.copytree(tmp_path / "earlier", out)
        with monkeypatch.context() as patch:
            fail_at(patch, number)
            try:
                publish_forecasts(request, write_parts, None)
                break
            except OSError:
                pass
        if is_killed:
            if (out / "INCOMPLETE.json").exists():
                with pytest.raises(pa.ArrowInvalid, match="INCOMPLETE"):
                    pd.read_parquet(out)
            with pytest.raises(InputError, match="fails too"):
                publish_forecasts(
                    SeriesFamily.request_forecasts(run.model, request.out, PredictOptions(origin=ORIGIN)), refuse, None
                )
        outcomes.append({name: data for name, data in content(out).items() if data})
        assert outcomes[-1] in (earlier, content(new))
    assert outcomes.count(earlier) > len(earlier) + len(content(new)) and content(out) == content(new)


def test_a_folder_of_the_users_is_refused_and_kept(run, tmp_path):
    (tmp_path / "_earlier").mkdir()
    with pytest.raises(InputError, match="_earlier, which is not a raypipe forecast"):
        predict(run, PredictOptions(Location.of(tmp_path), origin=ORIGIN), None, Console(verbose=False))
    assert (tmp_path / "_earlier").exists()


def test_forecasts_are_replaced_by_any_user_and_on_a_mount_without_locks(run, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    write_forecasts(run, tmp_path, None, "2024-02-06")
    assert (tmp_path / ".lock").stat().st_mode & 0o666 == 0o666
    monkeypatch.setattr("fcntl.flock", refuse)
    write_forecasts(run, tmp_path, None, ORIGIN)
    assert str(pd.read_parquet(tmp_path).date.min()).startswith(ORIGIN)


def test_a_cache_whose_blocks_have_not_all_arrived_is_not_finished(tmp_path, monkeypatch):
    after_each_task(monkeypatch, "encode", lambda: next(tmp_path.rglob("blocks/*.arrow")).unlink())
    with pytest.raises(RaypipeError, match="wrote 1 blocks of prepared data, but 0 have arrived"):
        Prepared(job_for(sales_frame(), tmp_path))
    assert not list(tmp_path.rglob("manifest.json"))
