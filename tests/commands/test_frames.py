"""Data frames in place of files."""

import dataclasses
import pickle
import time

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import yaml

import raypipe
from raypipe import InputError
from raypipe.commands import frames as frames_command
from raypipe.storage import frames
from raypipe.storage.location import Location
from tests.business import series_at
from tests.helpers import assert_same_arrays, job_settings, sales_frame, weights_of, write_files

FRAME = sales_frame()
KINDS = {
    "pandas": lambda frame: frame.assign(notes=[{"a": 1}, 3, "x"] + [None] * (len(frame) - 3)),
    "pandas with an index": lambda frame: frame.astype({"shop": "category"}).set_index(["shop", "date"]),
    "polars": lambda frame: pl.from_pandas(frame).with_columns(pl.col("region").cast(pl.Categorical)),
    "lazy polars": lambda frame: pl.from_pandas(frame).lazy(),
    "Arrow": pa.Table.from_pandas,
    "Arrow stream": lambda frame: pa.Table.from_pandas(frame).to_reader(50),
}


def job_without_path(folder, **sections):
    settings = job_settings(folder, "", scale={"workers": 0}, train={"max_steps": 2}, **sections)
    del settings["data"]["path"]
    return settings


def copies(run):
    return sorted(path.name for path in (run / "frames").iterdir())


@pytest.fixture(scope="module")
def from_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    return raypipe.train(job_without_path(folder), data=write_files(FRAME, folder / "data"), verbose=False)


@pytest.mark.parametrize("kind", KINDS)
def test_a_frame_trains_and_forecasts_as_its_files_do(tmp_path, monkeypatch, from_files, kind):
    monkeypatch.setattr(frames, "_VALUES_PER_SLICE", 700)
    monkeypatch.setattr(frames_command, "_VALUES_PER_FILE", 700)
    run = raypipe.train(job_without_path(tmp_path), data=KINDS[kind](FRAME), verbose=False)
    assert_same_arrays(weights_of(run), weights_of(from_files))
    expected = from_files.predict(origin="2024-02-01", verbose=False).to_pandas()
    for data in (None, KINDS[kind](FRAME)):
        forecasts = run.predict(data=data, origin="2024-02-01", verbose=False).to_pandas()
        pd.testing.assert_frame_equal(forecasts.astype({"shop": str}), expected)
    assert not list((tmp_path / "runs").rglob("_scratch*"))


def test_init_and_evaluate_take_a_frame_and_results_convert(tmp_path, from_files):
    text = raypipe.init(FRAME, [f"storage={tmp_path}", "scale.workers=0", "train.max_steps=1"])
    assert "path" not in yaml.safe_load(text)["data"]
    assert raypipe.prepare(text, data=FRAME, verbose=False)["series"] == 6
    on_frame = from_files.evaluate(pl.from_pandas(FRAME), verbose=False)
    assert on_frame == {**from_files.evaluate(verbose=False), "data": ["the frame"]}
    forecasts = from_files.predict(origin="2024-02-01", verbose=False)
    assert (
        forecasts.to_polars().to_dicts() == forecasts.to_arrow().to_pylist() == forecasts.to_pandas().to_dict("records")
    )


@pytest.mark.parametrize(("name", "format"), [("f.csv", None), ("f.parquet", None), ("table", "delta")])
def test_results_convert_from_every_format_and_can_be_pickled(tmp_path, from_files, name, format):
    expected = from_files.predict(origin="2024-02-01", verbose=False).to_pandas()
    forecasts = raypipe.predict(from_files, tmp_path / name, FRAME, "2024-02-01", format=format, verbose=False)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(forecasts)).to_pandas(), expected)
    assert list(dataclasses.asdict(forecasts)) == ["path", "series", "skipped"]
    assert not list(tmp_path.glob("_scratch*"))


def test_a_frame_takes_the_place_of_a_version_of_a_table(tmp_path):
    job = job_without_path(tmp_path)
    job["data"] |= {"path": str(tmp_path / "table"), "version": 3}
    assert raypipe.prepare(job, data=FRAME, verbose=False)["series"] == 6


def test_periods_convert_too(tmp_path):
    frame = series_at(pd.period_range("2020-01", periods=30, freq="M"))
    run = raypipe.train(
        raypipe.init(frame, [f"storage={tmp_path}", "scale.workers=0", "train.max_steps=1"]), data=frame, verbose=False
    )
    forecasts = run.predict(verbose=False)
    assert (forecasts.to_pandas().t[0], str(forecasts.to_polars()["t"][0])) == (
        pd.Period("2022-07"),
        "2022-07-01 00:00:00",
    )


def test_a_run_resumes_on_the_same_rows_and_keeps_only_the_copy_that_it_uses(tmp_path):
    job, folder = job_without_path(tmp_path), tmp_path / "runs/test"
    raypipe.train(job, data=FRAME, verbose=False)
    first = copies(folder)
    job["train"]["max_steps"] = 3
    assert raypipe.train(job, data=FRAME.copy(), verbose=False).summary["steps"] == 3
    assert copies(folder) == first and len(list((tmp_path / "runs/_cache").glob("*/manifest.json"))) == 1
    with pytest.raises(InputError, match="other data"):
        raypipe.train(job, data=FRAME[1:], verbose=False)
    assert copies(folder) == first
    job["train"]["max_steps"] = 4
    run = raypipe.train(job, data=pl.from_pandas(FRAME[::-1]).lazy(), verbose=False)
    assert len(copies(folder)) == 1 and copies(folder) != first
    assert run.evaluate(calibrate=True, verbose=False)["calibrated"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (None, "no data.path. Add it, or in Python pass"),
        (FRAME.drop(columns="price"), "^The frame has no column 'price'"),
        (pd.concat([FRAME, FRAME[:1]]), r"several rows .* or mean\.$"),
        (FRAME[:0], "has no rows"),
        (FRAME.to_numpy(), "data is a ndarray"),
    ],
)
def test_a_wrong_frame_is_explained_and_leaves_no_copy(tmp_path, data, message):
    with pytest.raises(InputError, match=message):
        raypipe.train(job_without_path(tmp_path), data=data, verbose=False)
    assert not list(tmp_path.rglob("part-*"))


@pytest.mark.slow
def test_a_ray_data_set_is_streamed(tmp_path, from_files, shared_cluster, monkeypatch):
    import ray.data

    for name in ("materialize", "to_pandas", "take_all", "to_arrow_refs"):
        monkeypatch.delattr(ray.data.Dataset, name)
    dataset = ray.data.read_parquet(from_files.job.data.path).map_batches(
        lambda rows: rows, batch_format="pyarrow", batch_size=20
    )
    run = raypipe.train(job_without_path(tmp_path), data=dataset, verbose=False)
    assert_same_arrays(weights_of(run), weights_of(from_files))
    forecasts = [
        each.predict(data=data, origin="2024-02-01", verbose=False)
        for each, data in ((run, dataset), (from_files, None))
    ]
    pd.testing.assert_frame_equal(*(each.to_pandas() for each in forecasts))


@pytest.mark.slow
def test_a_ray_data_set_keeps_its_order_and_its_settings(tmp_path, shared_cluster):
    import ray.data

    def first_block_last(rows):
        time.sleep(2 * (0 in rows["id"]))
        return rows

    dataset = ray.data.range(1200, override_num_blocks=12).map_batches(first_block_last, batch_size=None)
    dataset = dataset.filter(lambda row: not 300 <= row["id"] < 500)
    with frames_command.data_paths(dataset, Location.of(tmp_path)) as (folder,):
        assert pd.read_parquet(folder).id.tolist() == [*range(300), *range(500, 1200)]
    assert not dataset.context.execution_options.preserve_order
    nothing = frames_command.data_paths(dataset.filter(lambda row: False), Location.of(tmp_path))
    with pytest.raises(InputError, match="no rows"), nothing:
        pass
