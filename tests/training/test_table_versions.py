"""Which version of a table each command reads, once the table has moved on."""

import pandas as pd
import pytest
from deltalake import DeltaTable

import raypipe
from raypipe import InputError, Job
from raypipe.commands.resolve import resolve_job
from raypipe.commands.tune import resolve_search
from raypipe.storage.location import Location
from raypipe.storage.run_folder import RunFolder
from raypipe.training.refit import refit_job
from raypipe.tuning.search import Search, search_file
from tests.sources.lakehouse import arrow, create_iceberg, write_delta
from tests.sources.twins import ROLES, panel

LATER = panel(pd.date_range("2024-03-01", periods=20))


def job_on(folder, version=None, name="first", **train):
    return Job(
        name=name,
        storage=str(folder / "runs"),
        data={"path": str(folder / "table"), "version": version, **ROLES},
        window={"max_encoder_length": 4, "max_prediction_length": 2},
        model={"hidden_size": 4},
        train={"max_steps": 1, "batch_size": 8} | train,
        scale={"workers": 0},
    )


def first_day(run, **options):
    return str(run.predict(verbose=False, **options).to_pandas()["date"].min().date())


@pytest.mark.parametrize("table_format", ["delta", pytest.param("iceberg", marks=pytest.mark.slow)])
def test_a_run_resumes_on_its_version_while_forecasts_take_the_latest(tmp_path, table_format):
    if table_format == "delta":
        first, path = 0, write_delta(tmp_path / "table", panel())
    else:
        table = create_iceberg(tmp_path, panel())
        table.append(arrow(panel()))
        first = table.current_snapshot().snapshot_id
    raypipe.train(job_on(tmp_path), verbose=False)
    if table_format == "delta":
        latest = DeltaTable(write_delta(path, LATER, mode="overwrite")).version()
    else:
        table.overwrite(arrow(LATER))
        latest = table.current_snapshot().snapshot_id

    run = raypipe.train(job_on(tmp_path, max_steps=2), verbose=False)
    assert (run.summary["steps"], run.job.data.version) == (2, first)
    assert first_day(run, calibrate=True) == "2024-03-21"  # only the run's own version has its validation period
    assert first_day(run, overrides=[f"data.version={first}"]) == "2024-01-21"
    assert resolve_job(refit_job(resolve_job(job_on(tmp_path)))).data.version == first
    assert resolve_job(job_on(tmp_path, name="second", init_from=run.path)).data.version == latest
    with pytest.raises(InputError, match=r"(?s)other data.*train.init_from="):
        raypipe.train(job_on(tmp_path, latest, max_steps=3), verbose=False)


@pytest.mark.slow
def test_after_a_vacuum_a_run_goes_on_with_a_version_that_has_the_same_rows(tmp_path):
    path = write_delta(tmp_path / "table", panel()[:30])
    write_delta(path, panel()[30:], mode="append")
    run = raypipe.train(job_on(tmp_path), verbose=False)
    DeltaTable(path).optimize.compact()
    DeltaTable(path).vacuum(retention_hours=0, dry_run=False, enforce_retention_duration=False)
    latest = DeltaTable(path).version()
    refusal = f"version 1 of the Delta table .* after VACUUM.*data.version={latest}"
    with pytest.raises(InputError, match=refusal):
        raypipe.train(job_on(tmp_path, max_steps=2), verbose=False)
    with pytest.raises(InputError, match=refusal):
        first_day(run, calibrate=True)
    assert first_day(run, calibrate=True, overrides=[f"data.version={latest}"]) == "2024-01-21"
    assert raypipe.train(job_on(tmp_path, latest, max_steps=2), verbose=False).summary["steps"] == 2

    write_delta(path, panel(pd.date_range("2024-01-21", periods=5)), mode="append")
    run.evaluate(verbose=False)
    assert "2024-01-24" in RunFolder(Location.of(run.path)).evaluation.read().decode()


def test_all_trials_of_a_search_read_the_version_that_it_began_with(tmp_path):
    path = write_delta(tmp_path / "table", panel())
    job = Job(
        **job_on(tmp_path, max_steps=100).model_dump() | {"tune": {"trials": 2, "space": {"model.hidden_size": [4, 8]}}}
    )
    Search.of(resolve_search(job), search_file(job)).write(search_file(job))
    write_delta(path, LATER, mode="overwrite")
    resumed = resolve_search(job)
    assert [trial.job(resumed).data.version for trial in Search.of(resumed, search_file(job)).trials] == [0, 0]
