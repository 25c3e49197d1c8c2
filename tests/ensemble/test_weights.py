from statistics import NormalDist

import numpy as np
import pytest

from raypipe.dataset.target.profile import TargetDomain
from raypipe.evaluation.ensemble.members import MAX_MEMBERS
from raypipe.evaluation.ensemble.weights import Losses, candidate_weights, shared_loss_scale
from raypipe.job import Job
from raypipe.models.ensemble.blend import Blend, quantiles_at
from raypipe.models.output import Output


def losses_of(forecasts, actual, levels=None, scales=1.0, domain=None):
    naive_errors = np.ones((len(actual), 2)) * np.reshape(scales, (-1, 1)) ** [1, 2]
    return Losses.of(np.asarray(forecasts)[..., None], actual, naive_errors, levels, domain or TargetDomain())


def chosen(forecasts, actual, stand_ins=(), loss_scale="balanced", **options):
    candidates = candidate_weights(len(forecasts))
    return candidates[losses_of(forecasts, actual, **options).choose(candidates, list(stand_ins), loss_scale)]


@pytest.mark.parametrize("members", range(1, MAX_MEMBERS + 1))
def test_candidates_are_shares_that_begin_with_each_member_alone(members):
    candidates = candidate_weights(members)
    assert candidates.min() >= 0 and np.allclose(candidates.sum(axis=1), 1) and len(candidates) <= 251
    np.testing.assert_array_equal(candidates[:members], np.eye(members))
    assert np.isclose(candidates, 1 / members).all(axis=1).any()


def test_losses_add_up_over_parts_and_skip_missing_outcomes():
    random = np.random.default_rng(0)
    forecasts, actual = random.normal(size=(2, 10, 4)), random.normal(size=(10, 4))
    actual[3], actual[5, 1] = np.nan, np.nan
    parts = losses_of(forecasts[:, :4], actual[:4], [0.9]) + losses_of(forecasts[:, 4:], actual[4:], [0.9])
    errors = actual - forecasts[1]
    assert parts.points == 35 and parts.in_units[1] == pytest.approx(np.nansum(np.maximum(0.9 * errors, -0.1 * errors)))
    np.testing.assert_allclose(parts.scaled, losses_of(forecasts, actual, [0.9]).scaled)


def test_quantiles_of_counts_are_scored_as_they_are_written():
    losses = losses_of([[[0.4]], [[-3.0]]], np.zeros((1, 1)), [0.5], domain=TargetDomain(True, 1.0))
    assert not losses.in_units.any()


def test_independent_errors_are_weighted_by_their_precision():
    errors = np.random.default_rng(0).normal(size=(3, 2000, 5)) * np.reshape([1, 2, 50], (3, 1, 1))
    np.testing.assert_allclose(chosen(errors, np.zeros((2000, 5))), [0.8, 0.2, 0], atol=0.051)


def test_members_that_score_alike_share_the_weight():
    actual = np.random.default_rng(0).normal(size=(20, 5))
    assert list(chosen([np.full((20, 5), 0.01), np.full((20, 5), 0.02)], actual + 0.3)) == [0.5, 0.5]
    assert list(chosen(np.zeros((2, 3, 5)), np.zeros((3, 5)), scales=np.nan)) == [0.5, 0.5]


@pytest.mark.parametrize(("loss_scale", "weights"), [("units", [1, 0]), ("free", [0, 1])])
def test_the_loss_scale_decides_between_one_large_series_and_many_small_ones(loss_scale, weights):
    sizes = np.array([1000.0] + [1.0] * 99)
    errors = np.repeat(sizes[:, None], 50, axis=1)
    forecasts = [errors * (sizes == 1)[:, None], errors * (sizes > 1)[:, None]]
    assert list(chosen(forecasts, 0 * errors, loss_scale=loss_scale, levels=[0.5], scales=sizes)) == weights


@pytest.mark.parametrize(
    ("models", "shared"),
    [
        ([{"kind": "tft"}, {"kind": "patch"}], "balanced"),
        ([{"kind": "tft", "loss_scale": "free"}, {"kind": "patch"}, {"kind": "deepar"}], "free"),
        ([{"kind": "xgboost", "loss_scale": "units"}, {"kind": "nhits", "loss_scale": "units"}], "units"),
        ([{"kind": "xgboost"}, {"kind": "nhits", "loss_scale": "units"}], "balanced"),
        ([{"kind": "deepar"}, {"kind": "deepar"}], "balanced"),
    ],
)
def test_an_ensemble_has_the_loss_scale_that_its_members_agree_on(models, shared):
    data = {"path": "sales.parquet", "time": "day", "target": "sales"}
    window = {"max_encoder_length": 64, "max_prediction_length": 4}
    assert shared_loss_scale([Job(data=data, window=window, model=model) for model in models]) == shared


def test_a_perfect_member_gets_all_the_weight():
    assert list(chosen([np.ones((3, 5)), np.zeros((3, 5))], np.zeros((3, 5)))) == [0, 1]


def test_a_median_joins_the_mean_only_if_it_helps():
    actual = np.random.default_rng(0).poisson(0.1, size=(2000, 5)).astype(float)
    mean = np.full(actual.shape, actual.mean())
    assert chosen([mean, 0 * mean], actual)[1] > 0 and chosen([mean, 0 * mean], actual, stand_ins=[1])[1] == 0
    assert chosen([mean, actual], actual, stand_ins=[1])[1] == 1


def test_one_large_series_does_not_decide_for_all():
    scales = np.array([1000.0] + [1.0] * 50)
    errors = np.ones((2, 51, 4)) * scales[:, None]
    errors[0, 1:] *= 5
    errors[1, 0] *= 1.5
    losses = losses_of(errors, np.zeros((51, 4)), [0.5], scales)
    assert losses.in_units.argmin() == 0 and chosen(errors, np.zeros((51, 4)), levels=[0.5], scales=scales)[1] > 0.9


def test_a_short_period_does_better_later_than_with_its_best_weights():
    random, candidates = np.random.default_rng(0), candidate_weights(3)
    deviations, later = np.array([0.3, 0.35, 0.5]), {"chosen": [], "best": []}
    for _ in range(100):
        losses = losses_of(random.normal(size=(3, 4, 6)) * deviations[:, None, None], random.normal(size=(4, 6)))
        for name, number in (("chosen", losses.choose(candidates, [])), ("best", losses.in_units.argmin())):
            later[name].append(np.sqrt(1 + ((candidates[number] * deviations) ** 2).sum()))
    assert np.mean(later["chosen"]) < np.mean(later["best"])
    assert max(later["chosen"]) < 1.02 * np.sqrt(1 + deviations[0] ** 2) < max(later["best"])


def test_missing_quantiles_are_exact_for_a_normal_distribution():
    normal, output = NormalDist(3, 2), Output(["y"], [0.25, 0.5, 0.9], has_mean=True)
    predictions = np.array([[*map(normal.inv_cdf, output.levels), 99]])
    levels = [0.02, 0.25, 0.7, 0.98]
    np.testing.assert_allclose(quantiles_at(levels, output, predictions), [list(map(normal.inv_cdf, levels))])


def test_a_point_forecast_joins_the_median_and_the_mean_and_no_quantile_crosses():
    blend = Blend([Output(["y"], []), Output(["y"], [0.1, 0.5, 0.9], has_mean=True)])
    weights = {"median": np.array([0.5, 0.5]), "mean": np.array([0.25, 0.75]), "quantiles": np.array([0, 1.0])}
    predictions = [np.array([[[10.0]]]), np.array([[[1.0, 2, 3, 4]]])]
    assert blend.output == blend.members[1] and blend.combine(predictions, weights).tolist() == [[[1, 6, 6, 5.5]]]
