import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xgboost
import yaml
from sklearn import metrics

import raypipe
from raypipe import InputError, Job, limits
from raypipe.dataset import blocks, gather
from raypipe.evaluation.classes import ClassTally
from tests.helpers import Prepared, assert_same_arrays, weights_of, write_files
from tests.tables import table_settings

EFFECTS = {"north": 3.0, "<b>east": -3.0, "süd": 0.0, "007": 6.0}
TRAINING = {"mlp": {"max_steps": 60, "batch_size": 64, "learning_rate": 0.02}, "xgboost": {"max_steps": 12}}
each_kind = pytest.mark.parametrize("kind", list(TRAINING))


def shops_frame():
    """Days 0 to 7 are for training, day 8 is held out, and day 9 comes later."""
    random, count = np.random.default_rng(0), 600
    frame = pd.DataFrame({"day": np.arange(count) // 60, "id": np.arange(count), "f1": random.normal(size=count)})
    frame["w"], frame["shop"] = random.uniform(0.5, 2, count), random.integers(0, 12, count)
    frame["region"] = random.choice(list(EFFECTS), count)
    frame["y"] = frame.region.map(EFFECTS) + 2 * (frame.shop % 2) + frame.f1 + random.normal(0, 0.5, count)
    frame["size"] = np.select([frame.y < 0, frame.y < 5], ["small", "medium"], "very large")
    frame.loc[frame.id % 50 == 1, "region"] = None
    frame.loc[[490, 491, 550, 552, 553], "region"] = "west"
    return frame


FRAME = shops_frame()
LATER = FRAME[FRAME.day == 9]


def job_on(folder, frame=FRAME, kind="mlp", data=(), model=(), path=None, **sections):
    settings = table_settings(
        folder,
        path or write_files(frame, folder / "data"),
        data={"categoricals": ["region", "shop"], "end": 8} | dict(data),
        model={"kind": kind} | dict(model),
        **{"validation": {"length": 1}, "train": TRAINING[kind], "scale": {"workers": 0}} | sections,
    )
    return Job(**settings)


def train(folder, *arguments, **settings):
    return raypipe.train(job_on(folder, *arguments, **settings), verbose=False)


def classes_of(target):
    return {"target": target, "categoricals": ["region", "shop", target]}


@pytest.fixture(scope="module")
def regressions(tmp_path_factory):
    return {kind: train(tmp_path_factory.mktemp(kind), kind=kind, name=kind) for kind in TRAINING}


@pytest.fixture(scope="module")
def classifiers(tmp_path_factory):
    asks = {"mlp": {"loss": "cross_entropy"}, "xgboost": {"objective": "multi:softprob"}}
    return {
        kind: train(tmp_path_factory.mktemp(kind), kind=kind, data={"target": "size"}, model=model, name=kind)
        for kind, model in asks.items()
    }


def test_vocabularies_have_only_training_labels_and_the_rest_is_counted(tmp_path):
    frame = FRAME.assign(size=FRAME["size"].mask(FRAME.id == 500, "huge").mask(FRAME.id == 7))
    frame.loc[7, "region"] = "only without a target"
    prepared = Prepared(job_on(tmp_path, frame, data=classes_of("size") | {"fill_value": 1}))
    vocabularies = {name: labels.to_pylist() for name, labels in prepared.cache.encoders().vocabularies.items()}
    assert (vocabularies["region"], vocabularies["size"]) == (sorted(EFFECTS), ["medium", "small", "very large"])
    report = prepared.manifest.report
    assert (report.training_windows, report.validation_windows, report.rows_without_target) == (479, 59, 1)
    assert report.lines()[-3:] == [
        "Rows with a missing label: 11 in 'region'.",
        "Rows with a label that no training row has, which is taken as missing: 2 in 'region' (such as 'west').",
        "Rows left out for a class that no training row has: 1 in 'size' (such as 'huge').",
    ]
    assert (prepared.windows("validation")["codes"] == 0).sum(axis=0).tolist() == [3, 0]


def test_the_batches_do_not_depend_on_the_files(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 4000)
    settings = {"data": classes_of("size") | {"time": None, "end": None}, "validation": {"fraction": 0.2}}
    plain = Prepared(job_on(tmp_path / "plain", **settings))
    monkeypatch.setattr(gather, "VALUES_PER_TASK", 1000)
    other_types = FRAME.astype({"shop": float, "size": "category"}).fillna({"region": ""})
    (tmp_path / "csv").mkdir()
    FRAME[:250].to_csv(tmp_path / "csv/a.csv", index=False)
    FRAME[250:].to_csv(tmp_path / "csv/b.csv", index=False)
    FRAME.to_parquet(tmp_path / "hive", partition_cols=["size"])
    for path in (write_files(other_types, tmp_path / "types", 7, seed=3), tmp_path / "csv", tmp_path / "hive"):
        other = Prepared(job_on(tmp_path / "other", path=path, **settings))
        assert other.manifest.fingerprint == plain.manifest.fingerprint
        assert_same_arrays(other.windows("training"), plain.windows("training"))


@each_kind
def test_labels_are_learned_and_an_unseen_one_is_a_missing_one(regressions, kind, caplog):
    run = regressions[kind]
    scores = run.evaluate(verbose=False)
    assert scores["targets"]["y"]["model"]["r2"] > 0.75  # the numeric feature explains under a tenth
    assert scores["rows_with_unseen_labels"] == 3
    unseen = run.forecast(LATER.assign(region="west"))
    assert "60 in 'region' (such as 'west')" in caplog.text
    pd.testing.assert_frame_equal(unseen, run.forecast(LATER.assign(region=None)))


def test_runs_with_and_without_labels_are_compared_as_they_are_evaluated(regressions, tmp_path):
    numeric = train(tmp_path, kind="xgboost", data={"categoricals": [], "features": ["f1", "shop"]}, name="numeric")
    runs = {"numeric": numeric, **regressions}
    found = raypipe.compare(list(runs.values()), verbose=False).scores["rmse"]
    for name, run in runs.items():
        assert found[name] == pytest.approx(run.evaluate(verbose=False)["targets"]["y"]["model"]["rmse"])


def test_classifiers_are_compared_as_they_are_evaluated(classifiers, tmp_path):
    rows = LATER.assign(size=LATER["size"].mask(LATER.id < 545, "huge"))
    comparison = raypipe.compare(list(classifiers.values()), data=rows, verbose=False)
    for name, run in classifiers.items():
        expected = run.evaluate(rows, verbose=False)["targets"]["size"]["model"]
        assert dict(comparison.scores.loc[name, list(expected)]) == pytest.approx(expected)
    losses = comparison.scores["log_loss"]
    np.testing.assert_allclose(comparison.differences["difference"], losses.iloc[1:] - losses.iloc[0])
    assert "has the lowest log loss" in repr(comparison) and "5 are not scored" in comparison.warnings[-1]
    fewer = train(tmp_path, FRAME[FRAME["size"] != "small"], "xgboost", classes_of("size"))
    with pytest.raises(InputError, match="the list of classes is"):
        raypipe.compare([classifiers["mlp"], fewer], verbose=False)


def documented_predictions(run, rows):
    """Run the example of docs/tables.md, which uses xgboost alone."""
    page = (Path(__file__).parents[2] / "docs/tables.md").read_text()
    example = page.partition("```python\n")[2].partition("```")[0]
    names = {}
    exec(example, names)
    return names["predict"](run.export(), rows)


def test_the_documented_codes_fit_labels_of_any_type(tmp_path):
    frame = FRAME.assign(shop=FRAME.shop.mask(FRAME.id % 9 == 0), size=(FRAME.y > 2).mask(FRAME.id % 7 == 0))
    frame = frame.astype({"region": "category"})
    run = train(tmp_path, frame, "xgboost", {"categoricals": ["region", "shop", "size"]})
    np.testing.assert_allclose(documented_predictions(run, frame), run.forecast(frame).prediction, rtol=1e-6)


def test_plain_xgboost_gives_the_same_forecasts(regressions, classifiers):
    for run, columns in ((regressions["xgboost"], "prediction"), (classifiers["xgboost"], "probability")):
        booster = xgboost.Booster(model_file=run.export())
        assert booster.feature_types == ["q", "c", "c"]
        assert any(
            tree["categories"]
            for tree in json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]
        )
        expected = run.forecast(FRAME).filter(like=columns)
        np.testing.assert_allclose(documented_predictions(run, FRAME).reshape(600, -1), expected, rtol=1e-6)
    assert [f"probability_{name}" for name in json.loads(booster.attr("classes"))] == list(expected)


@each_kind
def test_a_classifiers_scores_are_those_of_scikit_learn(classifiers, kind, tmp_path, monkeypatch):
    monkeypatch.setattr(gather, "VALUES_PER_TASK", 400)
    run, names = classifiers[kind], ["medium", "small", "very large"]
    run.predict(out=tmp_path / "out.csv", verbose=False)
    rows = LATER.merge(pd.read_csv(tmp_path / "out.csv"))
    probabilities, truth = rows[[f"probability_{name}" for name in names]].to_numpy(), rows["size"]
    assert list(rows.prediction) == [names[code] for code in probabilities.argmax(axis=1)]
    weighted = {"sample_weight": rows.w}
    evaluation = run.evaluate(by="shop", verbose=False)
    scores = evaluation["targets"]["size"]
    expected = {
        "log_loss": metrics.log_loss(truth, probabilities.astype(np.float32), **weighted),
        "auc": metrics.roc_auc_score(truth, probabilities, multi_class="ovr", **weighted),
        "accuracy": metrics.accuracy_score(truth, rows.prediction, **weighted),
    }
    assert scores["model"] == pytest.approx(expected, rel=1e-3) and expected["auc"] > 0.9
    weights = FRAME[FRAME.day < 8].groupby("size").w.sum()
    baseline = metrics.log_loss(truth, np.tile(weights / weights.sum(), (60, 1)), **weighted)
    assert scores["training_shares"]["log_loss"] == pytest.approx(baseline)
    precision, recall, *_ = metrics.precision_recall_fscore_support(truth, rows.prediction, **weighted)
    found = [(each["precision"], each["recall"]) for each in scores["classes"].values()]
    np.testing.assert_allclose(found, np.c_[precision, recall])
    of_shop = rows[rows.shop == 3]
    accuracy = np.average(of_shop.prediction == of_shop["size"], weights=of_shop.w)
    assert evaluation["by_value"]["3"]["size"]["model"]["accuracy"] == pytest.approx(accuracy)
    text = Path(run.report(verbose=False)).read_text()
    assert all(words in text for words in ("beats the training shares", "Log loss of size by shop", "very large"))


def test_rows_of_an_unseen_class_are_left_out_of_the_scores_and_counted(classifiers):
    run = classifiers["xgboost"]
    found = run.evaluate(LATER.assign(size=LATER["size"].mask(LATER.id < 545, "huge")), verbose=False)
    assert (found["rows"], found["rows_of_unseen_classes"]) == (55, 5)
    assert found["targets"] == run.evaluate(LATER[5:], verbose=False)["targets"]
    with pytest.raises(InputError, match=r"No row to score has a class that training had.*medium"):
        run.evaluate(LATER.assign(size=LATER["size"].str.upper()), verbose=False)


@pytest.mark.parametrize("classes", [2, 300])
def test_the_auc_of_histograms_is_near_the_exact_one(classes):
    random = np.random.default_rng(0)
    codes, weights = random.integers(0, 2, 2000), random.uniform(0, 2, 2000)
    logits = random.normal(0, 0.5, (2000, classes)) + 0.3 * (codes[:, None] == np.arange(classes))
    probabilities = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    probabilities[:20] = np.eye(classes)[1]  # certain, and tied
    tally = ClassTally.empty(classes)
    tally.add(codes, probabilities, weights)
    exact = metrics.roc_auc_score(codes, probabilities[:, 1], sample_weight=weights)
    assert tally.scores(1).auc == pytest.approx(exact, abs=2e-4)


@pytest.mark.parametrize(
    ("values", "model", "names"),
    [
        ([False, True], {"objective": "binary:logistic"}, ["false", "true"]),
        (["no", "yes"], {"objective": "binary:logistic"}, ["no", "yes"]),
        ([2, 10], {"objective": "multi:softmax"}, ["2", "10"]),
        (["1", "2"], {}, ["1", "2"]),
    ],
)
def test_classes_come_back_in_their_type(tmp_path, values, model, names):
    frame = FRAME.assign(y=np.array(values)[(FRAME.y > 2).astype(int)])
    run = train(tmp_path, frame, "xgboost", classes_of("y"), model)
    forecasts = run.forecast(frame.drop(columns=["y", "w"]))
    assert list(forecasts) == ["id", "day", "prediction", *(f"probability_{name}" for name in names)]
    assert forecasts.prediction.dtype == frame.y.dtype and (forecasts.prediction == frame.y).mean() > 0.9
    np.testing.assert_allclose(forecasts.iloc[:, -2:].sum(axis=1), 1, rtol=1e-6)


def test_a_logistic_objective_on_numbers_keeps_its_column_and_its_cache(tmp_path):
    frame = FRAME.assign(y=(FRAME.f1 + FRAME.shop % 2 > 0.5).astype(int))
    settings = {"path": write_files(frame, tmp_path / "data"), "data": {"categoricals": []}}
    run = train(tmp_path, kind="xgboost", model={"objective": "binary:logistic"}, **settings)
    assert run.summary["cache"] == Prepared(job_on(tmp_path, **settings)).cache.folder.name
    rows = frame[frame.day == 9]
    forecasts, scores = run.forecast(rows), run.evaluate(verbose=False)
    assert list(forecasts) == ["id", "day", "prediction"] and "rmse" in scores["targets"]["y"]["model"]
    auc = metrics.roc_auc_score(rows.y, forecasts.prediction, sample_weight=rows.w)
    assert scores["as_classes"]["y"]["model"]["auc"] == pytest.approx(auc, abs=1e-3)
    assert run.evaluate(rows.assign(y=rows.y.clip(0, 0.9)), verbose=False)["as_classes"] == {}


@each_kind
def test_a_resumed_classifier_equals_an_undisturbed_one(classifiers, kind, tmp_path):
    settings = {"kind": kind, "data": classes_of("size"), "path": write_files(FRAME, tmp_path / "data")}
    train(tmp_path, train=TRAINING[kind] | {"max_steps": 8}, **settings)
    resumed = train(tmp_path, **settings)
    assert resumed.summary["workers_by_start"] == [1, 1]
    assert_same_arrays(weights_of(resumed), weights_of(classifiers[kind]))


@pytest.mark.slow
@pytest.mark.usefixtures("shared_cluster")
@each_kind
def test_two_workers_train_a_classifier_though_each_lacks_some_labels(kind, tmp_path):
    frame = FRAME.assign(rare=(FRAME.id // 2).where(FRAME.id % 20 < 2))
    data = {"target": "size", "categoricals": ["region", "shop", "rare", "size"]}
    runs = [
        train(tmp_path / str(workers), frame, kind, data, scale={"workers": workers, "cpus_per_worker": 1})
        for workers in (0, 2)
    ]
    assert runs[1].summary["workers_by_start"] == [2]
    alone, together = (run.summary["best_val_loss"] for run in runs)
    assert together == pytest.approx(alone, rel=1e-3 if kind == "mlp" else 0.2)
    held_out = runs[1].evaluate(frame[frame.day == 8], verbose=False)
    assert held_out["targets"]["size"]["model"]["log_loss"] == pytest.approx(together, rel=1e-4)


def test_retraining_keeps_the_codes_and_adds_new_labels_and_classes(classifiers, tmp_path):
    parent = classifiers["mlp"]
    frame = FRAME.assign(size=FRAME["size"].mask(FRAME.y > 8, "huge"), region=FRAME.region.fillna("central"))
    barely = {"init_from": parent, "max_steps": 1, "learning_rate": 1e-9}
    child = train(tmp_path, frame, data=classes_of("size"), train=barely).forecast(frame).filter(like="probability")
    before = parent.forecast(frame).filter(like="probability")
    assert list(child) == [*before, "probability_huge"]
    np.testing.assert_allclose(child[list(before)].div(child[list(before)].sum(axis=1), axis=0), before, atol=1e-5)


@each_kind
def test_a_table_may_have_only_labels_and_an_empty_one(kind, tmp_path):
    frame = FRAME.drop(columns=["f1", "size"]).assign(empty=None)
    run = train(tmp_path, frame, kind, {"features": [], "categoricals": ["region", "empty", "shop", "id"]})
    assert np.isfinite(run.forecast(frame[:50]).prediction).all()
    assert run.evaluate(verbose=False)["rows_with_unseen_labels"] == 60


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"data": {"categoricals": [], "features": ["f1", "region"]}}, "list it in data.categoricals if it holds"),
        ({"data": {"target": "size"}}, "list it in data.categoricals too if it holds classes"),
        ({"data": {"categoricals": "regoin"}}, "no column 'regoin', which data.categoricals names"),
        ({"data": {"categoricals": "w"}}, "'w' is data.weight"),
        ({"data": classes_of("size"), "model": {"loss": "mae"}}, "model.loss: mae does not give"),
        ({"data": {"target": ["size", "y"]}, "model": {"loss": "cross_entropy"}}, "one target"),
        ({"data": classes_of("y")}, "more than 100 classes"),
        ({"data": classes_of("size") | {"filters": {"size": "small"}}}, "Every training row has the class 'small'"),
        ({"data": classes_of("size"), "validation": {"start": 0}}, "All 540 rows with a target are held out"),
        ({"model": {"kind": "jobs.own_module:Model"}}, "takes no data.categoricals"),
        ({"kind": "xgboost", "data": classes_of("size"), "model": {"objective": "reg:gamma"}}, "does not give"),
        ({"kind": "xgboost", "data": classes_of("size"), "model": {"objective": "binary:logistic"}}, "takes two"),
        ({"kind": "xgboost", "data": classes_of("size"), "model": {"num_class": 4}}, "has 3 classes"),
        ({"kind": "xgboost", "data": classes_of("size"), "model": {"scale_pos_weight": 2}}, "binary:logistic and"),
        (
            {"kind": "xgboost", "data": classes_of("size"), "model": {"monotone_constraints": {"f1": 1}}},
            "monotone_constraints does not work with multi:softprob",
        ),
        ({"kind": "xgboost", "model": {"monotone_constraints": {"shop": 1}}}, "'shop', whose labels have no order"),
    ],
)
def test_wrong_jobs_are_explained(tmp_path, monkeypatch, settings, words):
    monkeypatch.setattr(limits, "CLASSES", 100)
    with pytest.raises(InputError, match=words):
        train(tmp_path, **settings)


@pytest.mark.parametrize(
    ("renamed", "overrides", "target", "features", "categoricals"),
    [
        ({}, [], "y", ["f1", "shop"], ["region", "size"]),
        ({"size": "label", "y": "price"}, [], "label", ["f1", "shop", "price"], ["region", "label"]),
        ({}, ["data.target=size", "data.features=[f1, region]"], "size", ["f1", "region"], ["region", "size"]),
        ({}, ["data.categoricals=[shop]"], "y", ["f1"], ["shop"]),
    ],
)
def test_init_proposes_the_labels(tmp_path, renamed, overrides, target, features, categoricals):
    frame = FRAME.drop(columns=["day", "w"]).assign(remark=FRAME.id.map("about {}".format)).rename(columns=renamed)
    text = raypipe.init(write_files(frame, tmp_path / "data"), overrides)
    data = yaml.safe_load(text)["data"]
    assert (data["target"], data["features"], data["categoricals"]) == (target, features, categoricals)
    assert "does not pass" not in text and "'remark'" in text
