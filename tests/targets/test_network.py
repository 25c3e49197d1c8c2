"""The TFT of several targets: its loss, its forward passes and its export."""

import numpy as np
import pytest
import torch
from pytorch_forecasting import TemporalFusionTransformer

from raypipe import Run
from raypipe.models.saved import SavedModel
from raypipe.models.tensors import as_tensors
from tests.helpers import Prepared, load_network, predict_here
from tests.models.test_tft import QUANTILES, QUIET, as_stock_users_have_it
from tests.targets.shops import IDS, ORIGIN, TARGETS, shops_frame, shops_job

pytestmark = pytest.mark.filterwarnings("ignore")


def network_and_batch(frame, folder, data=None, **sections):
    prepared = Prepared(shops_job(frame, folder, data, **sections))
    saved = SavedModel.load(prepared.save_untrained_model().model)
    return load_network(saved), as_tensors(prepared.windows("training"))


def gradient_of(network, batch, flat=None):
    parameters = [flat.whole] if flat else list(network.parameters())
    totals = network.totals(batch)
    gradients = torch.autograd.grad(totals[0] / totals[1], parameters, materialize_grads=True)
    if flat:
        views = flat.views(gradients[0])
        gradients = [torch.as_tensor(views[id(parameter)]) for parameter in network.tft.parameters()]
    return totals.detach(), torch.cat([gradient.flatten() for gradient in gradients])


def test_all_forward_passes_give_the_same_forecasts_loss_and_gradient(tmp_path):
    frame, data = shops_frame(), {"lags": {"margin": [1, 4]}}
    stock, batch = network_and_batch(frame, tmp_path, data, model={"forward": "stock"})
    expected = gradient_of(stock, batch)
    for tune in (lambda network: None, lambda network: network.tune_for_cpu(1), lambda network: network.tune_for_gpu()):
        network, _ = network_and_batch(frame, tmp_path, data)
        torch.testing.assert_close(gradient_of(network, batch, tune(network)), expected, rtol=1e-4, atol=1e-5)
        with torch.no_grad():
            torch.testing.assert_close(network.predict(batch), stock.predict(batch), rtol=1e-4, atol=0.05)


@pytest.mark.parametrize("loss", ["quantile", "mse"])
def test_the_unit_of_one_target_changes_neither_the_loss_nor_its_gradient(tmp_path, loss):
    frame = shops_frame()
    frames = (frame, frame.assign(margin=frame.margin / 1e5))
    results = [gradient_of(*network_and_batch(each, tmp_path, model={"loss": loss})) for each in frames]
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-5)


def test_the_loss_is_a_mean_over_the_observed_points_by_their_targets_weights(tmp_path):
    network, batch = network_and_batch(shops_frame(), tmp_path)
    weighted, _ = network_and_batch(shops_frame(), tmp_path, {"target_weights": {"margin": 0.25}})
    sales, margin = (network.totals(batch | {"weight": batch["weight"] * only}) for only in torch.eye(2))
    torch.testing.assert_close(weighted.totals(batch), sales + 0.25 * margin)
    other_fillings = torch.where(batch["weight"] > 0, batch["target"], 77.0)
    torch.testing.assert_close(network.totals(batch | {"target": other_fillings}), sales + margin)


def assert_same_forecasts(stock, data, ours, targets=TARGETS):
    """The stock model neither sorts nor clips. The frames here have no counts, so nothing is rounded."""
    result = stock.predict(data, mode="quantiles", return_index=True, trainer_kwargs=dict(QUIET))
    order = list(result.index.sort_values(IDS).index)
    ours = ours.astype({"item": str}).sort_values([*IDS, "date"])
    for target, quantiles in zip(targets, result.output, strict=True):
        expected = ours[[f"{name}_{target}" for name in QUANTILES]].to_numpy()
        found = quantiles.sort().values[order].reshape(expected.shape)
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize(
    "data",
    [
        {"normalize": "window", "season": 7},
        {"normalize": "series", "lags": {"margin": [2, 5], "sales": [3]}, "transformation": "log1p"},
        {"normalize": "none"},
    ],
)
def test_the_stock_checkpoint_gives_our_forecasts(tmp_path, data):
    frame = shops_frame(has_gaps=False).query("area != 104")  # the stock lags would leave that series too short
    frame["margin"] = frame.margin.abs() / (1000 if data["normalize"] == "none" else 1)
    frame = frame.query("area != 102") if "season" in data else frame
    folder = Prepared(shops_job(frame, tmp_path, data | {"domain": "real"})).save_untrained_model()
    ours, _ = predict_here(folder, tmp_path / "out", origin=ORIGIN)
    run = Run(folder.root.path)
    stock = TemporalFusionTransformer.load_from_checkpoint(run.export(), weights_only=False)
    assert_same_forecasts(stock, as_stock_users_have_it(frame), ours)
    assert_same_forecasts(*run.to_pytorch_forecasting(frame), ours)


@pytest.mark.parametrize("normalize", ["series", "window"])
def test_to_pytorch_forecasting_gives_our_forecasts_despite_gaps_and_clashing_names(tmp_path, normalize):
    frame, targets = shops_frame().rename(columns={"margin": "sales_scale"}), ["sales_scale", "sales"]
    data = {"target": targets, "normalize": normalize, "domain": "real", "season": 7}
    folder = Prepared(shops_job(frame, tmp_path, data, model={"loss": "mse"})).save_untrained_model()
    frame["shop"] = frame.shop.replace("shop-2", "new")
    ours, _ = predict_here(folder, tmp_path / "out", frame, ORIGIN)
    run = Run(folder.root.path)
    assert_same_forecasts(*run.to_pytorch_forecasting(frame), ours, targets)
    stock, all_windows = run.to_pytorch_forecasting(frame, predict=False)
    inputs, _ = next(iter(all_windows.to_dataloader(train=False, batch_size=len(all_windows))))
    assert all(quantiles.isfinite().all() for quantiles in stock(inputs)["prediction"])
