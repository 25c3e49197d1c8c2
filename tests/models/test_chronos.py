"""`model.kind: chronos`. Only the slow tests use published weights, which they download."""

import json
import shutil
from pathlib import Path

import huggingface_hub
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import torch

import raypipe
from raypipe import InputError, Job
from raypipe.job.stored import stored_settings
from raypipe.models.chronos import kind as chronos_kind
from raypipe.models.chronos.cut import encode_by_target
from raypipe.models.chronos.network import restore_units
from raypipe.models.kind import kind_of
from raypipe.models.tensors import as_tensors
from raypipe.storage.location import Location
from raypipe.tuning.search import Search
from tests.helpers import ALL_ROLES, Prepared, assert_same_arrays, sales_frame, weights_of
from tests.models.tiny_chronos import library_forecasts, save_tiny_model

SALES = sales_frame((40, 33, 14, 40, 21, 36))
SALES["on_sale"] = ((SALES.date.dt.day % 20 == 0) & (SALES.item == 10)).astype(float)  # constant in most histories
SALES["item"] = SALES.item.astype(str)
ORIGIN = pd.Timestamp("2024-02-04")
COVARIATES = {key: value for key, value in ALL_ROLES.items() if key.startswith("time_varying")}
COVARIATES["time_varying_known_reals"] = ["price", "on_sale"]
each_family = pytest.mark.parametrize("family", ["2", "bolt"])


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return {family: save_tiny_model(tmp_path_factory.mktemp(family), family) for family in ("2", "bolt")}


def job_for(folder, pretrained, covariates=False, frame=SALES, name="run", **sections):
    if not (folder / "sales.parquet").exists():
        frame.to_parquet(folder / "sales.parquet")
    data = {"path": folder / "sales.parquet", "time": "date", "target": "sales", "group_ids": ["shop", "item"]}
    settings = {
        "data": data | {"domain": "real"} | (COVARIATES if covariates else {}),
        "window": {"min_encoder_length": 3, "max_encoder_length": 18, "max_prediction_length": 5},
        "model": {"kind": "chronos", "pretrained": pretrained},
        "scale": {"workers": 0, "use_gpu": False, "cpus_per_worker": 1},
    }
    for key, values in sections.items():
        settings[key] = settings.get(key, {}) | values
    return Job(name=name, storage=folder / "runs", **settings)


def train(*arguments, **options):
    return raypipe.train(job_for(*arguments, **options), verbose=False)


def quantiles_of(forecasts):
    return forecasts.sort_values(["shop", "item", "date"]).filter(regex=r"^p\d").to_numpy()


def assert_forecasts_as(model, run, frame=SALES, origin=ORIGIN):
    expected = library_forecasts(model, frame, origin, run.job)
    np.testing.assert_allclose(quantiles_of(run.forecast(frame, origin=origin)), expected, rtol=1e-4, atol=1e-3)


def validation_losses(run):
    return pd.read_csv(Path(run, "metrics.csv")).set_index("step").val_loss.dropna()


@pytest.mark.filterwarnings("ignore:We recommend keeping prediction length")
@pytest.mark.parametrize(
    ("family", "covariates", "horizon"), [("2", True, 5), ("2", False, 5), ("bolt", False, 5), ("bolt", False, 11)]
)
def test_zero_shot_forecasts_are_the_librarys(tmp_path, models, family, covariates, horizon):
    frame = SALES.assign(sales=SALES.sales.mask((SALES.date == "2024-01-28") & (SALES.shop == "shop-0")))
    run = train(tmp_path, models[family], covariates, frame, window={"max_prediction_length": horizon})
    assert (run.summary["status"], run.summary["steps"], run.summary["workers_by_start"]) == ("finished", 0, [])
    assert_forecasts_as(models[family], run, frame)


def test_a_transformed_target_is_forecast_on_its_own_scale(tmp_path, models):
    run = train(tmp_path, models["bolt"], data={"transformation": "log1p"})
    expected = library_forecasts(models["bolt"], SALES.assign(sales=np.log1p(SALES.sales)), ORIGIN, run.job)
    forecasts = quantiles_of(run.forecast(SALES, origin=ORIGIN))
    np.testing.assert_allclose(forecasts, np.expm1(expected), rtol=1e-3, atol=1e-3)


def test_a_zero_shot_run_predicts_evaluates_and_reports_without_its_source(tmp_path, models, caplog):
    caplog.set_level("INFO", "raypipe")
    source = shutil.copytree(models["2"], tmp_path / "source")
    job = job_for(tmp_path, source, covariates=True, data={"static_categoricals": ["region"]})
    run = raypipe.train(job)
    assert "forecasts without them: 'region'" in caplog.text and "keeps its pretrained weights" in caplog.text
    caplog.clear()
    shutil.rmtree(source)
    written = run.predict(origin=ORIGIN, verbose=False).to_pandas()
    np.testing.assert_allclose(quantiles_of(written), library_forecasts(models["2"], SALES, ORIGIN, job), atol=1e-3)
    assert run.evaluate()["overall"]["model"]["mae"] > 0
    assert "validation" not in caplog.text  # it chose nothing, so no score is flattered
    assert "chronos" in Path(run.report(verbose=False)).read_text()
    raypipe.train(job)
    assert "Nothing to do" in caplog.text


def test_a_forecast_sees_its_own_past_and_known_inputs_and_nothing_else(tmp_path, models):
    run = train(tmp_path, models["2"], covariates=True)

    def first_series(rows, **changes):
        frame = SALES.assign(**{name: SALES[name].mask(rows, value) for name, value in changes.items()})
        return quantiles_of(run.forecast(frame, origin=ORIGIN))[:5]

    is_first, is_future = (SALES.shop == "shop-0") & (SALES.item == "10"), SALES.date >= ORIGIN
    plain = first_series(is_first)
    np.testing.assert_array_equal(first_series(~is_first, sales=SALES.visits, price=9.0, promotion="tv"), plain)
    np.testing.assert_array_equal(first_series(is_future, sales=900.0, visits=-5.0, weather="sun"), plain)
    for change in ({"price": 9.0}, {"promotion": "tv"}):
        assert not np.allclose(first_series(is_future, **change), plain)
    for change in ({"visits": SALES.price}, {"weather": "sun"}):
        assert not np.allclose(first_series(~is_future, **change), plain)


@each_family
def test_the_loss_and_gradient_of_a_batch_are_the_sums_of_its_parts(tmp_path, models, family):
    frame = SALES.assign(sales=SALES.sales.mask((SALES.shop == "shop-0") & (SALES.date < "2024-01-20"), 0.0))
    job = job_for(tmp_path, models[family], family == "2", frame, model={"dropout": 0}, train={"max_steps": 1})
    prepared = Prepared(job)
    network, batch = kind_of(job).network(prepared.cache.encoders()), as_tensors(prepared.windows("training"))

    def totals_and_gradient(parts):
        network.zero_grad()
        totals = sum(network.totals({name: values[part] for name, values in batch.items()}) for part in parts)
        totals[0].backward()
        return totals.detach(), torch.cat([each.grad.ravel() for each in network.parameters() if each.grad is not None])

    whole = totals_and_gradient([slice(None)])
    torch.testing.assert_close(
        totals_and_gradient([slice(1), slice(1, 30), slice(30, None)]), whole, rtol=1e-3, atol=1e-3
    )
    assert whole[0][0] / whole[0][1] < 5  # although some histories are all zeros, and have no scale of their own


def test_training_windows_give_the_model_nothing_from_the_origin_on(tmp_path, models):
    job = job_for(tmp_path, models["2"], covariates=True)
    prepared = Prepared(job)
    cutter, block = kind_of(job).cutter({}, prepared.manifest.profile), prepared.block(0)
    window = np.array([0]), np.array([6]), np.array([0])
    changed = {name: values.copy() for name, values in block.items()}
    changed["level"][6:] = changed["target"][6:] = 1000
    changed["real"][6:, 2:], changed["cat"][6:, 1:] = 7, 0  # the columns that are not known in advance
    before, after = cutter.cut_at(block, *window), cutter.cut_at(changed, *window)
    assert [name for name in before if not np.array_equal(before[name], after[name], equal_nan=True)] == [
        "future_level",
        "target",
    ]


@each_family
def test_fine_tuning_lowers_the_validation_loss_resumes_offline_and_exports(tmp_path, models, family):
    source = shutil.copytree(models[family], tmp_path / "source")

    def train_for(steps, name):
        settings = {"train": {"max_steps": steps, "learning_rate": 0.003}, "validation": {"keep": "last"}}
        return train(tmp_path, source, family == "2", name=name, **settings)

    calm = train_for(8, "calm")
    losses = validation_losses(calm)
    assert losses[8] < 0.9 * losses[0]
    train_for(0, "resumed")
    shutil.rmtree(source)
    train_for(3, "resumed")
    resumed = train_for(8, "resumed")
    assert_same_arrays(weights_of(resumed), weights_of(calm))
    assert_forecasts_as(Path(resumed.export()).parent, resumed)
    with pytest.raises(InputError, match=r"is fine-tuned, and train\.max_steps is 0"):
        train_for(0, "resumed")


def test_the_pretrained_weights_stay_if_fine_tuning_does_harm(tmp_path, models):
    run = train(tmp_path, models["bolt"], train={"max_steps": 2, "learning_rate": 3.0, "refit": True})
    assert validation_losses(run).idxmin() == run.summary["best_step"] == 0
    assert_forecasts_as(models["bolt"], run)


def test_init_from_takes_the_earlier_runs_weights_with_another_window(tmp_path, models):
    source = shutil.copytree(models["bolt"], tmp_path / "source")
    parent = train(tmp_path, source, train={"max_steps": 2, "learning_rate": 0.003}, validation={"keep": "last"})
    shutil.rmtree(source)
    child = train(tmp_path, source, name="child", train={"init_from": parent}, window={"max_encoder_length": 12})
    assert_same_arrays(weights_of(child), weights_of(parent))


def test_a_name_is_fetched_from_the_hub_once(tmp_path, models, monkeypatch):
    asked = []

    def download(repository, name):
        asked.append(f"{repository}/{name}")
        return models["bolt"] / name

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    for steps in (0, 1):
        train(tmp_path, "owner/model", train={"max_steps": steps}).forecast(SALES)
    assert asked == ["owner/model/config.json", "owner/model/model.safetensors"]


def test_a_name_that_cannot_be_fetched_or_is_also_a_folder_is_refused(tmp_path, models, monkeypatch):
    def download(repository, name):
        raise OSError("no connection\nand more")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    with pytest.raises(InputError, match=r"cannot get config.json of my/model .* \(no connection\). Check"):
        train(tmp_path, "my/model")
    monkeypatch.chdir(tmp_path)
    shutil.copytree(models["bolt"], "my/model")
    with pytest.raises(InputError, match=r"Write ./my/model"):
        train(tmp_path, "my/model")
    assert train(tmp_path, "./my/model").job.model.pretrained == str(tmp_path / "my/model")


def test_a_run_stores_no_keys_of_the_models_storage(tmp_path):
    job = job_for(tmp_path, "s3://key:secret@bucket/model")
    assert "secret" in job.model.pretrained and stored_settings(job)["model"]["pretrained"] == "s3://bucket/model"


@pytest.mark.parametrize(
    ("family", "sections", "message"),
    [
        ("bolt", {"covariates": True}, "sees only the target. Remove the input 'price'"),
        ("bolt", {"window": {"max_prediction_length": 9}, "train": {"max_steps": 1}}, "fine-tuned on at most 8 steps"),
        ("2", {"window": {"max_prediction_length": 9}}, "forecasts at most 8 steps"),
        ("2", {"window": {"max_encoder_length": 33}}, "sees at most 32 steps"),
        ("2", {"window": {"min_encoder_length": 0}}, "forecasts from a history"),
        ("2", {"model": {"quantiles": [0.5, 0.95]}}, "quantiles from 0.1 to 0.9"),
        ("2", {"data": {"lags": {"sales": [7]}}}, "Remove data.lags"),
        ("2", {"data": {"target_version": 1}}, "needs data.target_version: 2"),
        ("2", {"train": {"refit": True}}, "does not train"),
    ],
)
def test_what_a_model_cannot_do_is_refused_before_the_data_is_prepared(tmp_path, models, family, sections, message):
    with pytest.raises(InputError, match=message):
        train(tmp_path, models[family], **sections)
    assert not list(tmp_path.glob("runs/**/*.parquet"))


def test_a_horizon_that_suits_only_zero_shot_is_refused_when_the_run_goes_on(tmp_path, models):
    train(tmp_path, models["bolt"], window={"max_prediction_length": 9})
    with pytest.raises(InputError, match="fine-tuned on at most 8 steps"):
        train(tmp_path, models["bolt"], window={"max_prediction_length": 9}, train={"max_steps": 1})


def test_files_that_are_no_supported_model_are_refused(tmp_path, models):
    config = json.loads((models["2"] / "config.json").read_text())
    weights = safetensors.numpy.load_file(models["2"] / "model.safetensors")
    cases = [
        ("config.json", None, "cannot read .*config.json"),
        ("config.json", b"[]", "is no Chronos's"),
        ("config.json", config | {"architectures": ["Chronos3Model"]}, "is a Chronos3Model, which is not supported"),
        ("config.json", config | {"d_ff": 8}, "size mismatch"),
        ("config.json", config | {"num_layers": 1}, "has no weight encoder.block.1"),
        ("model.safetensors", None, "cannot read .*model.safetensors"),
        ("model.safetensors", b"cut short", "cannot load"),
        ("model.safetensors", safetensors.numpy.save(dict(list(weights.items())[1:])), "is missing"),
    ]
    for number, (name, content, message) in enumerate(cases):
        file = shutil.copytree(models["2"], tmp_path / f"model-{number}") / name
        file.unlink()
        if content:
            file.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        with pytest.raises(InputError, match=message):
            kind_of(job_for(tmp_path, file.parent)).fetch_weights()


def test_without_the_library_the_error_has_the_line_to_install_it(tmp_path, monkeypatch):
    monkeypatch.setattr(chronos_kind, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"pip install 'raypipe\[chronos\]'"):
        train(tmp_path, tmp_path)


def test_no_steps_are_refused_for_other_kinds_and_for_a_search(tmp_path):
    job = job_for(tmp_path, tmp_path, tune={"space": {"train.learning_rate": [1e-5, 1e-4]}})
    with pytest.raises(InputError, match=r"train\.max_steps: 0 has none"):
        Search.of(job, Location.of(tmp_path / "trials.json"))
    with pytest.raises(InputError, match="kind: tft must be trained"):
        raypipe.train(Job(**job.model_dump(exclude={"model", "tune"})))


def test_a_label_becomes_the_smoothed_mean_of_its_own_window():
    history = np.array([[1, 3, np.nan, 8], [10, 10, 10, 10]])
    codes = np.array([[1, 1, 2, 3, 3, 0], [1, 1, 2, 3, 3, 0]])
    np.testing.assert_allclose(encode_by_target(codes, history), [[8 / 3, 8 / 3, 4, 6, 6, 4], [10] * 6])


def test_standardised_values_get_their_digits_back():
    values = np.array([[0.0], [1.0], [2.99], [-40.5], [1234.0]])
    standardised = torch.tensor((values - 3.14159) / 0.777, dtype=torch.float32)
    restored = restore_units(standardised, torch.tensor([[3.14159, 0.777]], dtype=torch.float64))
    np.testing.assert_array_equal(restored, values.astype(np.float32))


@pytest.mark.slow
def test_a_published_model_forecasts_as_in_the_library_and_gains_from_fine_tuning(tmp_path):
    name, days = "amazon/chronos-bolt-tiny", pd.date_range(end=SALES.date.max(), periods=120)
    week = np.array([3, 9, 4, 20, 6, 1, 12])
    parts = [
        {"shop": "a", "item": str(n), "date": days, "sales": np.resize(np.roll(week, n), 120) + n} for n in range(7)
    ]
    frame = pd.concat(map(pd.DataFrame, parts))
    assert_forecasts_as(name, train(tmp_path, name, frame=frame), frame)
    tuned = train(tmp_path, name, name="tuned", train={"max_steps": 30, "learning_rate": 0.0003})
    assert tuned.summary["best_val_loss"] < 0.9 * validation_losses(tuned)[0]
    assert_forecasts_as(Path(tuned, "chronos"), tuned, frame)


@pytest.mark.slow
@each_family
def test_two_workers_fine_tune_as_one_does_and_the_cluster_forecasts(tmp_path, models, family, shared_cluster):
    settings = {"model": {"dropout": 0}, "train": {"max_steps": 6, "optimizer": "sgd", "learning_rate": 0.01}}
    alone = train(tmp_path, models[family], family == "2", name="alone", **settings)
    together = train(tmp_path, models[family], family == "2", scale={"workers": 2}, **settings)
    assert together.summary["workers_by_start"] == [2]
    metrics = [pd.read_csv(Path(run, "metrics.csv"))[["step", "train_loss", "val_loss"]] for run in (alone, together)]
    pd.testing.assert_frame_equal(*metrics, rtol=1e-4)
    zero_shot = train(tmp_path, models[family], family == "2", name="zero-shot", scale={"workers": 2})
    forecasts = quantiles_of(zero_shot.predict(origin=ORIGIN, verbose=False).to_pandas())
    np.testing.assert_allclose(forecasts, library_forecasts(models[family], SALES, ORIGIN, zero_shot.job), atol=1e-3)


@pytest.mark.slow
def test_a_search_fine_tunes_each_trial(tmp_path, models, shared_cluster):
    search = {"space": {"train.learning_rate": [0.003]}, "trials": 2}
    job = job_for(tmp_path, models["bolt"], train={"max_steps": 8}, scale={"workers": 1}, tune=search)
    assert raypipe.tune(job, verbose=False).train.learning_rate == 0.003
