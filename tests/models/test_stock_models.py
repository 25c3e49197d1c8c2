"""N-HiTS, TiDE and DeepAR against stock pytorch-forecasting."""

import gc
import weakref
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from pytorch_forecasting import DeepAR, NHiTS, TiDEModel
from scipy import stats

import raypipe
from raypipe import InputError, Job, Run
from raypipe.models.deepar.distributions import count_quantiles, path_levels
from raypipe.models.kind import kind_of
from raypipe.models.saved import SavedModel
from raypipe.models.tensors import as_tensors
from tests.helpers import ALL_ROLES, Prepared, assert_same_arrays, job_settings, sales_frame, weights_of, write_files
from tests.models.test_tft import ORIGIN, QUANTILES, QUIET, as_stock_users_have_it

pytestmark = pytest.mark.filterwarnings("ignore")

KINDS = ["nhits", "tide", "deepar"]
KNOWN_ONLY = {"time_varying_unknown_categoricals": [], "time_varying_unknown_reals": []}
NO_INPUTS = dict.fromkeys(ALL_ROLES) | {"group_ids": ["shop", "item"]}
FRAME = sales_frame()
COUNTS = FRAME.assign(sales=FRAME.sales.round())
GAPPY = FRAME.assign(sales=FRAME.sales.mask(FRAME.index % 9 == 4))


def stock_job(folder, model, frame=FRAME, data=(), **sections):
    """A job with all the inputs that the kind takes, and with short histories."""
    data = ({} if model["kind"] == "nhits" else KNOWN_ONLY) | dict(data)
    path = folder / "data" if (folder / "data").exists() else write_files(frame, folder / "data")
    settings = job_settings(folder, path, data=data, scale={"workers": 0, "cpus_per_worker": 1}, **sections)
    return Job(**settings | {"model": model})


def small(kind, **keys):
    return {"kind": kind, "hidden_size": 8} | keys


def untrained(job):
    return Run(Prepared(job).save_untrained_model().root.path)


def network_and_batch(job):
    prepared = Prepared(job)
    torch.manual_seed(0)
    return kind_of(job).network(prepared.cache.encoders()), as_tensors(prepared.windows("training"))


def our_forecasts(run, frame, columns=QUANTILES):
    """[series, step, column], in the order of the ids."""
    forecasts = run.forecast(frame, origin=ORIGIN).sort_values(["shop", "item", "date"])
    return forecasts[columns].to_numpy().reshape(-1, 3, len(columns))


def stock_forecasts(stock, frame, mode="quantiles", **options):
    result = stock.predict(
        as_stock_users_have_it(frame), mode=mode, return_index=True, trainer_kwargs=dict(QUIET), **options
    )
    found = result.output[list(result.index.sort_values(["shop", "item"]).index)]
    return found.reshape(len(found), 3, -1).sort().values


def assert_close(found, expected):
    assert np.std(expected) > 0.1
    np.testing.assert_allclose(found, expected, rtol=2e-4, atol=2e-4)


DATA = [
    {"normalize": "window", "lags": {"sales": [4], "price": [1], "promotion": [2]}},
    {"normalize": "series", "transformation": "log1p"},
    NO_INPUTS | {"normalize": "none"},
]


@pytest.mark.parametrize(
    ("data", "keys"),
    [
        (DATA[0], {"loss": "negative_binomial"}),
        (DATA[1], {"n_blocks": [2, 1], "pooling_sizes": [3, 1], "naive_level": False, "activation": "PReLU"}),
        (DATA[2], {}),
        (NO_INPUTS | {"static_categoricals": ["shop"]}, {"embedding_sizes": {"shop": 2}, "add_target_scales": False}),
    ],
)
def test_the_exported_nhits_gives_our_quantiles(tmp_path, data, keys):
    run = untrained(stock_job(tmp_path, small("nhits", **keys), data=data))
    stock = NHiTS.load_from_checkpoint(run.export())
    assert_close(stock_forecasts(stock, FRAME).clamp(min=0), our_forecasts(run, FRAME))


@pytest.mark.parametrize("data", DATA)
def test_the_exported_tide_gives_our_median(tmp_path, data):
    job = stock_job(tmp_path, small("tide", quantiles=[0.1, 0.2, 0.5, 0.9]), data=data)
    prepared = Prepared(job)
    folder, batch = prepared.save_untrained_model(), prepared.windows("validation")
    ours = prepared.predict(folder, batch)[np.lexsort(np.array(prepared.keys(batch)).T[::-1])]  # not sorted by level
    stock = TiDEModel.load_from_checkpoint(Run(folder.root.path).export())
    assert_close(stock_forecasts(stock, FRAME, "prediction"), ours[..., 2:3])


def draw_at_our_levels(stock, paths):
    """Replace the chance in the stock model's draws by raypipe's levels. The distributions stay the stock ones."""
    levels = iter(path_levels(paths, 3).T)

    def sample(parameters, _):  # [window, path, parameter]
        distribution, level = stock.loss.map_x_to_distribution(parameters), next(levels)
        if isinstance(distribution, torch.distributions.NegativeBinomial):
            return torch.tensor(stats.nbinom.ppf(level, distribution.total_count, 1 - distribution.probs)).float()
        return distribution.icdf(level.float())

    stock.loss.sample = sample


@pytest.mark.parametrize(
    ("data", "keys"),
    [
        (DATA[0], {}),
        (DATA[1], {"cell_type": "GRU", "add_target_scales": False}),
        (DATA[2], {"rnn_layers": 1}),
        (DATA[0], {"loss": "negative_binomial"}),
        ({"normalize": "series"}, {"loss": "negative_binomial"}),
    ],
)
def test_the_exported_deepar_gives_our_quantiles_from_the_same_draws(tmp_path, data, keys):
    frame = COUNTS if "lags" in data else COUNTS.drop(COUNTS.index[140:152])  # a history of 6 steps
    run = untrained(stock_job(tmp_path, small("deepar", n_samples=30, **keys), frame, data | {"domain": "real"}))
    stock = DeepAR.load_from_checkpoint(run.export())
    draw_at_our_levels(stock, 30)
    assert_close(stock_forecasts(stock, frame, n_samples=30), our_forecasts(run, frame))


def test_the_exported_deepar_draws_from_our_distribution_by_itself_and_needs_no_flag_for_gaps(tmp_path):
    run = untrained(stock_job(tmp_path, small("deepar", n_samples=4000), GAPPY, {"domain": "real"}))
    torch.manual_seed(0)
    found = stock_forecasts(DeepAR.load_from_checkpoint(run.export()), FRAME, n_samples=4000).numpy()
    ours = our_forecasts(run, FRAME)
    assert (np.abs(found - ours) < 0.07 * (ours[..., -1:] - ours[..., :1])).all()


@pytest.mark.parametrize("loss", ["normal", "negative_binomial"])
@pytest.mark.parametrize("shortest", [4, 8])
def test_deepar_learns_by_the_stock_likelihood(tmp_path, loss, shortest):
    job = stock_job(tmp_path, small("deepar", loss=loss, dropout=0), COUNTS, window={"min_encoder_length": shortest})
    network, batch = network_and_batch(job)
    stock = DeepAR.load_from_checkpoint(untrained(job).export())  # the same seed gives the same weights
    inputs = network.adapter(network.adapter.prepare(batch), teacher_forcing=True)
    losses = stock.loss.loss(stock(inputs)["prediction"], batch["target"].float())
    if loss == "normal":  # ours is that of the normalised target
        losses = losses - batch["scale"][:, 1:].log()
    assert network.totals(batch)[0].item() == pytest.approx((losses * batch["weight"]).sum().item(), rel=1e-4)


def test_the_quantiles_of_counts_are_those_of_scipy():
    random = np.random.default_rng(0)
    levels, mean, dispersion = random.random(2000), 10 ** random.uniform(-3, 5, 2000), 10 ** random.uniform(-4, 1, 2000)
    expected = stats.nbinom.ppf(levels, 1 / dispersion, 1 / (1 + dispersion * mean))
    np.testing.assert_array_equal(count_quantiles(levels, mean, dispersion), expected)


def assert_adds_up_over_ranks(network, batch):
    def sums_and_gradient(shares):
        network.zero_grad()
        totals = sum(network.totals({key: values[share] for key, values in batch.items()}) for share in shares)
        totals[0].backward()
        return totals.detach(), torch.cat(
            [each.grad.flatten() for each in network.parameters() if each.grad is not None]
        )

    by_length = batch["past_length"].argsort()  # so that one rank has only short histories
    whole, split = sums_and_gradient([by_length]), sums_and_gradient(by_length.tensor_split([1, 5, 40]))
    assert whole[0][1].item() == pytest.approx(batch["weight"].sum().item()) and whole[1].isfinite().all()
    torch.testing.assert_close(split, whole, rtol=1e-3, atol=1e-3)


def assert_blind_to_the_horizon_and_other_windows(network, batch):
    network.eval()
    batch = {key: values[:12] for key, values in batch.items()}
    with torch.no_grad():
        forecasts = network.predict(batch)
        hidden = batch | {key: torch.full_like(batch[key], torch.nan) for key in ("target", "scaled_target")}
        assert forecasts.isfinite().all() and torch.equal(network.predict(hidden), forecasts)
        assert torch.equal(network.totals(batch | {"scaled_target": hidden["scaled_target"]}), network.totals(batch))
        alone = network.predict({key: values[[7, 2]] for key, values in batch.items()})
        torch.testing.assert_close(alone, forecasts[[7, 2]], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_with_gaps_and_new_series_each_window_counts_by_itself_and_nothing_leaks(tmp_path, kind):
    job = stock_job(tmp_path, small(kind, dropout=0), GAPPY, window={"min_encoder_length": 0})
    network, batch = network_and_batch(job)
    assert (batch["weight"] == 0).any() and batch["past_length"].min() == 1
    assert_adds_up_over_ranks(network, batch)
    assert_blind_to_the_horizon_and_other_windows(network, batch)


def test_a_gap_in_the_horizon_shows_deepar_the_value_before_it_and_none_after(tmp_path):
    batch = Prepared(stock_job(tmp_path, small("deepar"), GAPPY)).windows("training")
    is_gap = batch["weight"][:, 1] == 0
    assert is_gap.any() and (batch["scaled_target"][is_gap, 1] == batch["scaled_target"][is_gap, 0]).all()


def test_a_short_history_ends_at_the_origin_and_is_missing_before(tmp_path):
    network, batch = network_and_batch(stock_job(tmp_path, small("nhits"), GAPPY))
    window = int((batch["past_length"] == 5).nonzero()[0])
    padded = network.adapter.prepare(batch)
    for key in ("past_target", "past_real", "past_cat"):
        assert torch.equal(padded[key][window, 3:], batch[key][window, :5])
    assert not padded["past_target"][window, :3].any() and padded["past_real"][window, :3, -1].eq(1).all()


@pytest.mark.parametrize("kind", KINDS)
def test_a_run_learns_resumes_retrains_and_goes_through_each_command(tmp_path, kind):
    def train(steps, **sections):
        settings = {"max_steps": steps, "learning_rate": 0.01} | sections.pop("train", {})
        return raypipe.train(stock_job(tmp_path, small(kind, dropout=0.1), GAPPY, train=settings, **sections))

    train(9)
    run = train(24)
    assert_same_arrays(weights_of(run), weights_of(train(24, name="calm")))
    losses = pd.read_csv(Path(run, "metrics.csv")).train_loss.dropna()
    assert losses.iloc[-8:].mean() < losses.iloc[:8].mean()
    predicted = run.predict(origin=ORIGIN).to_pandas().sort_values(["shop", "item", "date"])
    columns = [*QUANTILES, "mean"]
    assert_close(our_forecasts(run, GAPPY, columns).reshape(-1, 8), predicted[columns].to_numpy())
    assert run.evaluate() and Path(run.report()).exists() and Path(run, "model.ckpt").exists()

    more_shops = sales_frame((40,) * 16)
    settings = {"max_steps": 1, "init_from": str(run._folder.root.path)}
    child = raypipe.train(stock_job(tmp_path / "child", small(kind), more_shops, train=settings))
    before, now = (weights_of(each)["stock.embeddings.embeddings.shop.weight"].shape for each in (run, child))
    assert (before, now) == ((4, 3), (9, 3))


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (small("tide"), {"time_varying_unknown_reals": ["visits", "sales"]}, "not known there: visits. Remove"),
        (small("deepar"), {"time_varying_unknown_categoricals": ["weather"]}, "not known there: weather"),
        (small("deepar"), {"lags": {"sales": [2, 7]}}, "lag of 2 .* at least 3"),
        (small("deepar", loss="negative_binomial"), {"transformation": "log1p"}, "Remove data.transformation"),
        (small("deepar", loss="negative_binomial"), {}, "'sales' is no such count"),
        (small("tide", use_layer_norm=True), {}, "use_layer_norm can only be false"),
        (small("nhits", n_layers=2, batch_normalization=True), {}, "batch_normalization can only be false"),
        (small("nhits", pooling_sizes=[2, 1]), {}, "one for each stack"),
        (small("nhits", embedding_sizes={"price": 3}), {}, "'price', which is not a categorical"),
        (small("nhits"), {"target_version": 1}, "does not support data.target_version"),
    ],
)
def test_what_a_stock_model_cannot_do_is_refused(tmp_path, model, data, message):
    with pytest.raises(InputError, match=message):
        raypipe.train(stock_job(tmp_path, model, data=data))


def test_a_predictor_does_not_keep_its_callers_rows_alive(tmp_path):
    saved = SavedModel.load(Prepared(stock_job(tmp_path, small("nhits"))).save_untrained_model().model)

    def task():
        rows = np.zeros(3)
        kind_of(saved.job).predictor(saved)
        return weakref.ref(rows)

    gc.disable()
    try:
        assert task()() is None
    finally:
        gc.enable()
