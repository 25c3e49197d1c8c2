from functools import partial

import numpy as np
import pytest
import xgboost

from raypipe import InputError
from raypipe.dataset import blocks
from raypipe.models.kind import kind_of
from raypipe.models.xgboost import booster, matrix
from tests.helpers import Prepared
from tests.tables import FEATURES, market_frame, table_job


@pytest.mark.parametrize("ranks", [1, 3, 40])
def test_workers_feed_disjoint_shares_in_small_pages(tmp_path, monkeypatch, ranks):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 500)
    monkeypatch.setattr(matrix, "PAGE_BYTES", 300)
    frame = market_frame()
    frame.loc[::7, "f2"] = np.nan
    prepared = Prepared(table_job(frame, tmp_path, model={"kind": "xgboost"}))
    for split, rows in {"training": frame[frame.day < 9], "validation": frame[frame.day == 9]}.items():
        shares = [list(matrix.pages(prepared.cache, prepared.manifest, split, rank, ranks)) for rank in range(ranks)]
        assert all(shares) and max(len(page["weight"]) for share in shares for page in share) < 60
        fed = np.vstack([np.c_[each["target"], each["weight"], each["features"]] for share in shares for each in share])
        fed = fed[fed[:, 1] > 0]
        np.testing.assert_array_equal(fed[np.argsort(fed[:, 0])], rows.sort_values("y")[["y", "w", *FEATURES]])


def test_sampled_rounds_under_named_constraints_resume_to_the_same_trees(tmp_path):
    model = {"subsample": 0.7, "colsample_bynode": 0.7, "monotone_constraints": {"f1": -1}}
    job = table_job(market_frame(), tmp_path, model={"kind": "xgboost", "interaction_constraints": [FEATURES], **model})
    prepared = Prepared(job)
    given = booster.booster_parameters(job)
    settings = given | booster.format_constraints(given, FEATURES) | {"device": "cpu", "nthread": 1}
    read = partial(matrix.pages, prepared.cache, prepared.manifest, "training", 0, 1)
    rows = matrix.build_external_matrix(read, tmp_path / "pages", settings)

    def trained(rounds, weights):
        trees = xgboost.Booster(settings, [rows], booster.from_weights(weights))
        for done in rounds:
            booster.boost_one_round(trees, rows, done, 0.3)
        return trees

    calm = trained(range(8), {})
    assert (
        trained(range(4, 8), booster.as_weights({booster.OF_TABLE: trained(range(4), {})})).get_dump()
        == calm.get_dump()
    )
    low, high = calm.inplace_predict(np.array([[-2, 5, -100], [2, 5, -100]]))
    assert low >= high  # against the data


def test_held_out_rows_that_all_lack_a_target_are_refused(tmp_path):
    frame = market_frame().assign(z=lambda rows: rows.z.where(rows.day < 9))
    prepared = Prepared(table_job(frame, tmp_path, data={"target": ["y", "z"]}, model={"kind": "xgboost"}))
    read, settings = (
        partial(matrix.pages, prepared.cache, prepared.manifest, rank=0, ranks=1),
        {"device": "cpu", "nthread": 1},
    )
    training = matrix.build_external_matrix(partial(read, "training"), tmp_path / "a", settings)
    with pytest.raises(InputError, match="No held-out row has a weight above 0 and every target"):
        matrix.build_external_matrix(partial(read, "validation"), tmp_path / "b", settings, training)


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ({"max_dept": 3}, 'no use for "max_dept"'),
        ({"max_depth": "deep"}, "refuses the settings.*max_depth"),
        ({"objective": "reg:nonsense"}, "refuses the settings.*reg:nonsense"),
        ({"n_estimators": 3}, "train.max_steps"),
        ({"objective": "binary:logistic", "eval_metric": "auc"}, "auc rises"),
        ({"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9]}, "several values"),
    ],
)
def test_wrong_parameters_are_explained_before_training(tmp_path, model, words):
    with pytest.raises(InputError, match=words):
        job = table_job(market_frame(), tmp_path, model={"kind": "xgboost"} | model)
        kind_of(job).require_usable()


@pytest.mark.parametrize("model", [{}, {"objective": "reg:gamma"}, {"eval_metric": ["mae", "mape"], "max_bin": 64}])
def test_sound_parameters_pass(tmp_path, model):
    job = table_job(market_frame(), tmp_path, model={"kind": "xgboost"} | model)
    kind_of(job).require_usable()
    assert (job.train.learning_rate, job.train.max_steps, job.train.max_epochs) == (0.3, 100, None)
