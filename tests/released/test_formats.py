"""What a release stored still opens. tests/released/1 has all formats at version 1.

Its run and cache are from commit c897820, and its evaluation, calibration and search from 710f5ff.
"""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from raypipe import Job
from raypipe.commands.evaluate import stored_evaluation
from raypipe.commands.prepare import check_source
from raypipe.commands.tune import resolve_search
from raypipe.dataset.cache import Cache
from raypipe.dataset.packing import unpack
from raypipe.evaluation.calibrate import load_or_fit_calibration
from raypipe.job.job import replace_data_settings
from raypipe.job.stored import job_from_stored, stored_settings
from raypipe.models.kind import kind_of
from raypipe.models.saved import SavedModel
from raypipe.models.tensors import as_tensors
from raypipe.reporting.page import render_report_page
from raypipe.storage.location import Location
from raypipe.storage.run_folder import RunFolder
from raypipe.training.checkpoints import Checkpoint, checkpoint_files
from raypipe.training.resume import apply_stored_defaults, require_same_data, require_same_settings
from raypipe.tuning.search import Search
from tests.evaluation.backtests import evaluate_here
from tests.helpers import Prepared, assert_same_arrays, job_for, job_settings, predict_here, sales_frame

RELEASED = Path(__file__).parent / "1"
RUN = RunFolder(Location.of(RELEASED / "run"))


@pytest.fixture(autouse=True)
def beside_its_data(monkeypatch):
    monkeypatch.chdir(RELEASED)


def test_its_model_gives_the_same_quantiles(tmp_path):
    forecasts, expected = predict_here(RUN, tmp_path / "out", origin="2024-01-14")[0], pd.read_csv("forecasts.csv")
    assert list(forecasts) == list(expected)
    np.testing.assert_allclose(forecasts.loc[:, "p2":], np.sort(expected.loc[:, "p2":]), rtol=1e-4, atol=1e-4)


def test_its_evaluation_and_calibration_serve_and_agree_with_new_ones():
    saved = SavedModel.load(RUN.model)
    kept, anew = stored_evaluation(RUN, saved), evaluate_here(RUN, calibrate=True)
    assert (
        kept.verdict() in render_report_page(RUN, saved.job, kept) and load_or_fit_calibration(RUN, None).outcomes == 6
    )
    stored = kept.overall.model.model_dump(exclude_unset=True)
    assert len(stored) == 6 and stored == pytest.approx(anew.overall.model.model_dump(include=set(stored)), rel=1e-3)
    assert kept.folds[0].series_in_selection == anew.folds[0].series_in_selection > 0


def test_its_search_resumes():
    job = job_from_stored(SavedModel.load(RUN.model).card.job | {"tune": {"space": {"model.dropout": [0, 0.3]}}})
    trials = Search.of(job, Location.of("trials.json")).trials
    assert [(each.losses, each.is_over) for each in trials] == [([3, 2, 1.5], True), ([2.5], False), ([], False)]


def test_its_checkpoint_resumes_on_its_cache_in_the_same_order(tmp_path):
    checkpoint = Checkpoint.from_bytes(checkpoint_files(RUN.checkpoints)[0].read())
    job, expected = (
        job_from_stored(checkpoint.state.job | {"storage": tmp_path}),
        json.loads(Path("expected.json").read_text()),
    )
    fresh, stored = Prepared(job), Cache(Location.of("cache"))
    assert Cache.of(job, replace(fresh.source, listings=[])).folder.name == expected["cache_key_without_files"]
    require_same_settings(checkpoint.state.job, job, RUN.root)
    require_same_data(checkpoint.state.data_fingerprint, "", stored.manifest(), RUN.root)
    assert_same_arrays(unpack(stored.block(stored.manifest().blocks[0].name)), fresh.block(0))
    kind_of(job).network(stored.encoders()).load_state_dict(as_tensors(checkpoint.weights))
    assert all(fresh.windows("training")[name].tolist() == expected[name] for name in ("series", "origin"))


def test_its_run_goes_on_reading_as_it_did_and_a_new_run_does_not(tmp_path):
    settings = json.loads((RELEASED / "run/model/model.json").read_text())["job"] | {"storage": tmp_path, "name": "run"}
    shutil.copytree(RELEASED / "run", tmp_path / "run")
    (tmp_path / "run/job.yaml").write_text(yaml.safe_dump(settings | {"storage": str(tmp_path)}))
    require_same_settings(settings, apply_stored_defaults(Job(**settings)), RUN.root)
    assert apply_stored_defaults(Job(**settings | {"name": "new"})).data.reading_version == 3


@pytest.mark.parametrize("has_gap", [False, True])
def test_a_new_run_takes_an_earlier_cache_unless_it_has_gaps(tmp_path, has_gap):
    job = job_for(sales_frame().drop(range(10, 10 + 9 * has_gap)), tmp_path)
    earlier, source = Prepared(replace_data_settings(job, reading_version=1)), check_source(job)
    assert (Cache.of(job, source) == earlier.cache) != has_gap
    assert (Prepared(job).manifest.fingerprint == earlier.manifest.fingerprint) != has_gap


@pytest.mark.parametrize("whose", ["run", "parent", "search"])
def test_a_job_without_sizes_keeps_those_that_were_the_default_when_it_began(tmp_path, whose):
    def sizes(**model):
        settings = job_settings(tmp_path, "data", train=train) | {"model": model}
        job = resolve_search(Job(**settings)) if whose == "search" else apply_stored_defaults(Job(**settings))
        return job.model.hidden_size, job.model.hidden_continuous_size

    train = {}
    assert (sizes(), sizes(hidden_size=64)) == ((32, 16), (64, 8))
    stored = stored_settings(Job(**job_settings(tmp_path, "data") | {"model": {"hidden_size": 16}}))
    if whose == "search":
        Location.of(tmp_path / "runs/test-tuning/trials.json").write(json.dumps({"job": stored}).encode())
    else:
        run = RunFolder(Location.of(tmp_path / "runs" / ("test" if whose == "run" else "earlier")))
        card = SavedModel.load(RUN.model).card.model_copy(update={"job": stored})
        (run.model / "model.json").write(card.model_dump_json().encode())
        run.job.write(yaml.safe_dump(stored).encode())
        train = {"init_from": run.root.path} if whose == "parent" else {}
    assert (sizes(), sizes(hidden_size=64)) == ((16, 8), (64, 8))


def test_a_run_keeps_the_normalisation_that_was_the_default_when_it_began(tmp_path):
    def resumed(**data):
        window = {"min_encoder_length": 12, "max_encoder_length": 12}
        return apply_stored_defaults(Job(**job_settings(tmp_path, "data", window=window, data=data)))

    assert resumed().data.normalize == "window"
    (tmp_path / "runs/test/checkpoints").mkdir(parents=True)
    (tmp_path / "runs/test/checkpoints/step-0000000001.safetensors").touch()
    (tmp_path / "runs/test/job.yaml").write_text("{data: {normalize: series}, model: {kind: tft}}")
    assert (resumed().data.normalize, resumed(normalize="window").data.normalize) == ("series", "window")
