"""A user's own subclass of pytorch-forecasting's `BaseModel`."""

from pathlib import Path

import pytest
import torch
from pytorch_forecasting import (
    BaseModel,
    BaseModelWithCovariates,
    DeepAR,
    NBeats,
    NHiTS,
    RecurrentNetwork,
    TemporalFusionTransformer,
    TimeSeriesDataSet,
)

import raypipe
from raypipe import InputError
from raypipe.models.tensors import as_tensors
from tests.helpers import Prepared, assert_same_arrays, weights_of
from tests.models.test_stock_models import (
    COUNTS,
    FRAME,
    GAPPY,
    NO_INPUTS,
    assert_adds_up_over_ranks,
    assert_blind_to_the_horizon_and_other_windows,
    assert_close,
    network_and_batch,
    our_forecasts,
    stock_forecasts,
    stock_job,
    untrained,
)
from tests.models.test_tft import as_stock_users_have_it

pytestmark = pytest.mark.filterwarnings("ignore")

FIXED = {"min_encoder_length": 8}
LEVELS = {"quantiles": [0.1, 0.5, 0.9]}
COLUMNS = ["p10", "p50", "p90"]


class Dense(BaseModel):
    def __init__(self, history, horizon, norm=False, reads="encoder_cont", **others):
        self.save_hyperparameters()
        super().__init__(**others)
        first = torch.nn.BatchNorm1d(history) if norm else torch.nn.Identity()
        self.layers = torch.nn.Sequential(first, torch.nn.Linear(history, horizon))

    @classmethod
    def from_dataset(cls, dataset, **arguments):
        lengths = {"history": dataset.max_encoder_length, "horizon": dataset.max_prediction_length}
        return super().from_dataset(dataset, **lengths, **arguments)

    def forward(self, x):
        prediction = self.layers(x[self.hparams.reads][..., -1])[..., None]
        return self.to_network_output(prediction=self.transform_output(prediction, x["target_scale"]))


class WithStep(Dense):
    def step(self, x, y, batch_idx):
        return super().step(x, y, batch_idx)


class WithTrainingStep(BaseModelWithCovariates):
    """It reads raypipe's own batches."""

    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(8, 3)

    def forward(self, batch):
        return self.layer(batch["past_target"])

    def training_step(self, batch, batch_idx):
        return (self(batch) - batch["scaled_target"]) ** 2


@pytest.mark.parametrize(
    ("model", "data", "window"),
    [
        ({"kind": Dense}, NO_INPUTS | {"transformation": "log1p"}, FIXED),
        ({"kind": NBeats, "widths": [4, 4]}, NO_INPUTS | {"normalize": "window"}, FIXED),
        ({"kind": RecurrentNetwork, "dropout": 0, "loss": "RMSE"}, {"lags": {"sales": [3], "promotion": [1]}}, {}),
        (
            {"kind": TemporalFusionTransformer, "hidden_size": 4, "dropout": 0, "embedding_sizes": {"shop": 2}}
            | {"add_relative_time_idx": True, "add_target_scales": True, **LEVELS},
            {"time_varying_unknown_reals": ["visits"], "time_varying_unknown_categoricals": ["weather"]},
            {},
        ),
    ],
    ids=["dense", "nbeats", "recurrent", "tft"],
)
def test_the_export_gives_our_forecasts_and_our_loss(tmp_path, model, data, window):
    job = stock_job(tmp_path, model, data=data | {"domain": "real", "weight": None}, window=window)
    run = untrained(job)
    stock = model["kind"].load_from_checkpoint(run.export()).eval()
    mode, columns = ("quantiles", COLUMNS) if "quantiles" in model else ("prediction", ["prediction"])
    assert_close(stock_forecasts(stock, FRAME, mode), our_forecasts(run, FRAME, columns))

    network, batch = network_and_batch(job)  # the same seed gives the same weights
    dataset = TimeSeriesDataSet.from_parameters(stock.dataset_parameters, as_stock_users_have_it(FRAME), predict=True)
    x, y = next(iter(dataset.to_dataloader(train=False)))
    history = {key: x[key] for key in ("encoder_target", "encoder_lengths") if stock.loss.name == "MASE"}
    expected = stock.loss(stock(x)["prediction"], y, **history) ** (2 if stock.loss.name == "RMSE" else 1)
    total, weight = network.eval().totals(as_tensors(Prepared(job).windows("validation")))
    assert (total / weight).item() == pytest.approx(expected.item(), rel=1e-3)

    assert_blind_to_the_horizon_and_other_windows(network, batch)
    if model["kind"] is not NBeats:  # whose dropout is on
        assert_adds_up_over_ranks(network.train(), batch)


@pytest.mark.parametrize("loss", [{}, {"loss": "NegativeBinomialDistributionLoss"}])
def test_a_model_that_draws_paths_draws_each_window_from_the_same_seed(tmp_path, loss):
    job = stock_job(tmp_path, {"kind": DeepAR, "dropout": 0, **LEVELS, **loss}, COUNTS, {"domain": "real"})
    run = untrained(job)
    stock = DeepAR.load_from_checkpoint(run.export())
    stock.register_forward_pre_hook(lambda *_: torch.manual_seed(0) and None)
    assert_close(stock_forecasts(stock, COUNTS, batch_size=1), our_forecasts(run, COUNTS, COLUMNS))

    network, batch = network_and_batch(job)
    assert_adds_up_over_ranks(network, batch)
    assert network.totals(batch | {"scaled_target": batch["scaled_target"] + 1})[0] != network.totals(batch)[0]
    assert_blind_to_the_horizon_and_other_windows(network, batch)


def test_a_run_resumes_retrains_and_goes_through_each_command(tmp_path):
    def train(name, steps, **settings):
        model = {"kind": f"{__name__}:Dense", "loss": {"class_path": "pytorch_forecasting.MAE"}}
        sections = {"window": FIXED, "validation": {"keep": "last"}, "train": {"max_steps": steps, **settings}}
        job = stock_job(tmp_path, model, GAPPY, name=name, **sections)
        return raypipe.train(job)

    train("resumed", 4)
    run = train("resumed", 9)
    assert_same_arrays(weights_of(run), weights_of(train("calm", 9)))
    assert run.predict(origin="2024-02-07").to_pandas().prediction.notna().sum() == 18
    assert run.evaluate() and Path(run.report()).exists() and Path(run, "model.ckpt").exists()
    assert train("child", 1, init_from=str(run._folder.root.path)).summary["steps"] == 1


def test_an_autoregressive_model_trains_and_validates_in_mixed_precision(tmp_path):
    job = stock_job(tmp_path, {"kind": RecurrentNetwork}, train={"max_steps": 1, "precision": "bf16-mixed"})
    assert raypipe.train(job).summary["best_val_loss"] > 0


def test_a_class_with_its_own_training_step_gets_raypipes_batches(tmp_path):
    job = stock_job(tmp_path, {"kind": WithTrainingStep}, train={"max_steps": 8})
    run = raypipe.train(job)
    assert run.summary["best_val_loss"] > 0 and not Path(run, "model.ckpt").exists()


@pytest.mark.parametrize(
    ("model", "sections", "message"),
    [
        ({"kind": WithStep}, {}, "has its own step"),
        ({"kind": Dense, "width": 3}, {}, "Cannot make a .*width"),
        ({"kind": Dense, "learning_rate": 0.1}, {}, "Write train.learning_rate"),
        ({"kind": Dense, "loss": "MEA"}, {}, "has no MEA"),
        ({"kind": Dense, "loss": 3}, {}, "model.loss is wrong"),
        ({"kind": Dense, "loss": "MAE", **LEVELS}, {}, "does not give model.quantiles"),
        ({"kind": Dense, "reads": "decoder_target"}, {}, r"reads x\['decoder_target'\]"),
        ({"kind": Dense, "norm": True}, {"train": {"accumulate_grad_batches": 2}}, "has batch normalisation"),
        ({"kind": NHiTS}, {}, "only fixed encoder length"),
        ({"kind": NHiTS, "hidden_size": 4, "backcast_loss_ratio": 1}, {"window": FIXED}, "backcast_loss_ratio"),
        ({"kind": DeepAR, "loss": "MultivariateNormalDistributionLoss"}, {}, "no loss for each point"),
        ({"kind": RecurrentNetwork}, {"data": {"lags": {"sales": [1]}}}, "lag of 1"),
    ],
)
def test_what_raypipe_cannot_train_is_refused(tmp_path, model, sections, message):
    with pytest.raises(InputError, match=message):
        network, batch = network_and_batch(stock_job(tmp_path, model, **sections))
        network.totals(batch)
