"""Training through Ray Train, on one cluster that the tests of this module share."""

import time
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import ray

import raypipe
from raypipe.cluster.connect import connect
from raypipe.cluster.data.blocks import hold_blocks
from raypipe.cluster.data.windowing import stream_on_ray
from raypipe.commands.prepare import check_source
from raypipe.dataset import blocks
from raypipe.dataset.cache import Cache
from raypipe.evaluation.request import request_backtests
from raypipe.evaluation.series import evaluate_series
from raypipe.executor import InProcessExecutor
from raypipe.models.kind import kind_of
from raypipe.storage.run_folder import RunFolder
from raypipe.windows import schedule as agenda_module
from tests.helpers import (
    Prepared,
    assert_same_arrays,
    job_for,
    job_settings,
    predict_here,
    sales_frame,
    weights_of,
)
from tests.training.ten_steps import BATCH, FRAME, ORIGIN, changed, read, train_ten_steps, validation_loss_here

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("on-ray")
    with connect(raypipe.Job(**job_settings(folder, "none", scale={"workers": 3}))):
        yield folder


@pytest.fixture(scope="module")
def runs(folder):
    return {workers: train_ten_steps(folder, workers) for workers in (1, 2, 3)}


def test_an_epoch_has_every_window_once_in_the_same_batches_on_any_number_of_workers(runs):
    by_series = FRAME.groupby(["shop", "item"]).date
    origins = FRAME[(by_series.cumcount() >= 4) & (by_series.cumcount(ascending=False) >= 5 + 2)]
    expected = sorted(zip(origins.shop, origins["item"], origins.date, strict=True))
    batches = []
    for workers, run in runs.items():
        audit = read(run, "audit")
        epoch = audit[audit.epoch == 0]
        assert sorted(zip(epoch.shop, epoch["item"], epoch.origin, strict=True)) == expected
        assert audit.groupby("step").size().tolist() == [BATCH] * 6 + [2] + [BATCH] * 3
        assert set(audit["rank"]) == set(range(workers))
        batches.append(audit.sort_values(["step", "rank"], kind="stable", ignore_index=True).drop(columns="rank"))
    for other in batches[1:]:
        pd.testing.assert_frame_equal(other, batches[0])


def test_forecasts_after_ten_steps_agree_on_one_and_three_workers(runs):
    one, three = (
        runs[workers].predict(origin=ORIGIN).to_pandas().filter(regex=r"p\d").to_numpy() for workers in (1, 3)
    )
    difference = np.abs(one - three).sum() / np.abs(one).sum()
    print(f"relative difference {difference:.1e}")
    assert one.shape == (18, 7) and difference <= 1e-4


def test_losses_are_exact_across_workers(runs):
    metrics = {workers: read(run, "metrics.csv") for workers, run in runs.items()}
    assert metrics[1].dropna(subset="val_loss").step.tolist() == [4, 7, 8, 10]
    for workers in (2, 3):
        for column in ("train_loss", "val_loss"):
            np.testing.assert_allclose(metrics[workers][column], metrics[1][column], rtol=1e-5)
    assert metrics[3].val_loss.iloc[-1] == pytest.approx(validation_loss_here(runs[3]), rel=1e-6)


def test_an_error_in_a_ray_task_comes_back_plain(folder):
    job = job_for(FRAME, folder, window={"min_encoder_length": 60, "max_encoder_length": 60})
    with pytest.raises(raypipe.InputError, match=r"^All series are too short"):
        raypipe.prepare(job)
    with pytest.raises(raypipe.InputError, match=r"^There are several rows"):
        raypipe.prepare(job_for(pd.concat([FRAME, FRAME[:1]]), folder))


def test_ray_data_gives_the_forecasts_of_one_process(runs, folder, caplog):
    frame = sales_frame((40,) * 9 + (5,))
    expected, _ = predict_here(RunFolder.of(runs[1].job), folder / "here", frame, "2024-02-01")
    forecasts = raypipe.predict(runs[1], folder / "on-ray", folder / "here-input", "2024-02-01")
    in_order = expected.sort_values(["shop", "item", "date"], ignore_index=True)
    pd.testing.assert_frame_equal(forecasts.to_pandas(), in_order, rtol=1e-5)
    assert (forecasts.series, forecasts.skipped.shop.tolist()) == (9, ["shop-4"])
    said = caplog.text
    assert "inside the training period of 6 series" in said and "(shop='shop-4', item='11')" in said


def test_a_stream_stays_just_ahead_of_a_slow_trainer(folder):
    frame = sales_frame((3000,) * 6)
    sections = {"window": {"max_encoder_length": 400}, "train": {"batch_size": 128, "max_epochs": 5}}
    prepared = Prepared(job_for(frame, folder, **sections))
    schedule = kind_of(prepared.job).schedule(prepared.manifest)
    held = hold_blocks(prepared.cache, prepared.manifest, prepared.manifest.size)
    calls = folder / "calls"

    def counting(number):
        with calls.open("a") as file:
            file.write("x")
        return held.reader(0)(number)

    feed = stream_on_ray(schedule, schedule.tasks(0), SimpleNamespace(reader=lambda kept, pin: counting))
    first = feed.next_batch()
    time.sleep(5)
    tasks_cut = len(calls.read_text()) // len(prepared.manifest.blocks)
    feed.close()
    assert len(list(schedule.tasks(0))) > 100
    assert tasks_cut * agenda_module.TASK_BYTES <= 100_000_000
    assert not first["past_real"].flags.writeable  # a view of the object store


def test_blocks_that_the_store_has_lost_or_has_no_room_for_come_from_the_cache(folder, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 2000)
    prepared = Prepared(job_for(FRAME, folder))
    entries = prepared.manifest.blocks
    expected = [prepared.block(number) for number in range(len(entries))]
    held = hold_blocks(prepared.cache, prepared.manifest, room=entries[0].size + entries[1].size)
    assert len(held.references) == 2 < len(entries)
    held.references[0] = ray.remote(resources={"nowhere": 1})(lambda: None).remote()
    prepared.cache.block_file(entries[1].name).remove()  # so this one can only come from the store
    get_block = held.reader(kept=1)
    for number, block in enumerate(expected):
        assert_same_arrays(get_block(number), block)
    ray.cancel(held.references[0])


@pytest.mark.parametrize("model", [{"dropout": 0.2}, {"dropout": 0.2, "forward": "stock"}])
def test_this_process_gives_the_batches_and_the_very_weights_of_one_worker(runs, model):
    name = f"dropout-{len(model)}"
    here, on_ray = (
        raypipe.train(changed(runs[1], name=f"{name}-{workers}", model=model, scale={"workers": workers}))
        for workers in (0, 1)
    )
    pd.testing.assert_frame_equal(read(here, "audit"), read(on_ray, "audit"))
    assert_same_arrays(weights_of(here), weights_of(on_ray))
    assert not np.array_equal(*(weights_of(run)["tft.output_layer.weight"] for run in (here, runs[1])))


def test_ray_data_prepares_and_evaluates_as_one_process_does(runs):
    job = runs[1].job.model_copy(update={"storage": f"{runs[1].path}-prepared-here"})
    on_ray = job.model_copy(update={"storage": f"{runs[1].path}-prepared-on-ray"})
    raypipe.prepare(on_ray)
    assert Cache.of(on_ray, check_source(on_ray)).manifest() == Prepared(job).manifest
    request = request_backtests(RunFolder.of(runs[1].job), None)
    here = evaluate_series(request, InProcessExecutor(), 2, None, None)
    assert runs[1].evaluate(folds=2)["overall"]["model"] == pytest.approx(here.overall.model.model_dump(), rel=1e-5)
