"""One trial of a peer: python benchmarks/speed/peers.py FUNCTION JSON_ARGUMENTS. It prints the result as JSON."""

import json
import math
import sys
import time
import warnings
from importlib import import_module
from itertools import islice

import numpy as np
import pandas as pd
import torch
from peak import describe_share, operations_per_window
from workload import BATCH, CLIP, DROPOUT, HEADS, HISTORY, HORIZON, IDS, LABELS, LEARNING_RATE, ROLES, paces

QUIET = {
    "accelerator": "cpu",
    "logger": False,
    "enable_checkpointing": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
}


def _trainer_settings(package: str, ranks: int, steps: int, step_ends: list[float], ddp: str = "ddp") -> dict:
    class Clock(import_module(package).Callback):
        def on_train_batch_start(self, trainer, *_):
            """raypipe's cosine schedule."""
            rate = LEARNING_RATE * (1 + math.cos(math.pi * trainer.global_step / steps)) / 2
            trainer.optimizers[0].param_groups[0]["lr"] = rate

        def on_train_batch_end(self, *_):
            step_ends.append(time.time())

    return QUIET | {
        "max_steps": steps,
        "gradient_clip_val": CLIP,
        "callbacks": [Clock()],
        "devices": ranks,
        "strategy": ddp if ranks > 1 else "auto",
    }


def _data_sets(data: str, kind: str = "tft") -> tuple:
    from pytorch_forecasting import GroupNormalizer, TimeSeriesDataSet

    frame = pd.read_parquet(data, read_dictionary=LABELS)
    training = TimeSeriesDataSet(
        frame[frame.day <= frame.day.max() - HORIZON],
        time_idx="day",
        target="sales",
        group_ids=IDS,
        max_encoder_length=HISTORY,
        max_prediction_length=HORIZON,
        target_normalizer=GroupNormalizer(groups=IDS),
        add_relative_time_idx=kind == "tft",
        add_target_scales=kind == "tft",
        **ROLES,
    )
    return training, TimeSeriesDataSet.from_dataset(training, frame, predict=True, stop_randomization=True)


def _stock_model(training, kind: str, hidden: int, continuous: int):
    from pytorch_forecasting import NHiTS, QuantileLoss, TemporalFusionTransformer

    tft_options = {"hidden_continuous_size": continuous, "attention_head_size": HEADS, "dropout": DROPOUT}
    model_class, options = {
        "tft": (TemporalFusionTransformer, tft_options),
        "nhits": (NHiTS, {"weight_decay": 0}),
    }[kind]
    return model_class.from_dataset(
        training,
        hidden_size=hidden,
        loss=QuantileLoss(),
        optimizer="adam",
        logging_metrics=torch.nn.ModuleList(),
        **options,
    )


def share_of_peak(data: str, hidden: int, pace: float, kind: str = "tft", continuous: int = 8) -> dict:
    training, _ = _data_sets(data, kind)
    model = _stock_model(training, kind, hidden, continuous)
    return {"text": describe_share(pace, operations_per_window(model, training))}


def pytorch_forecasting(
    data: str,
    hidden: int,
    steps: int,
    ranks: int,
    threads: int,
    loaders: int = 0,
    kind: str = "tft",
    continuous: int = 8,
) -> dict:
    import lightning.pytorch as lightning

    torch.set_num_threads(threads)
    torch.manual_seed(0)
    (training, validation), step_ends = _data_sets(data, kind), []
    model = _stock_model(training, kind, hidden, continuous)
    trainer = lightning.Trainer(**_trainer_settings("lightning.pytorch", ranks, steps, step_ends))
    trainer.fit(model, training.to_dataloader(batch_size=BATCH // ranks, num_workers=loaders))
    if not trainer.is_global_zero:
        sys.exit()
    inputs, (target, _) = next(iter(validation.to_dataloader(train=False, batch_size=len(validation))))
    with torch.no_grad():
        loss = model.loss.loss(model.eval()(inputs)["prediction"], target).mean()
    return {"paces": paces(step_ends), "loss": float(loss)}


def neuralforecast(data: str, hidden: int, steps: int, ranks: int, threads: int, loaders: int = 0, **_) -> dict:
    """It takes the categoricals as numbers, and has no target scales, relative time or width for numeric inputs."""
    from neuralforecast import NeuralForecast
    from neuralforecast.losses.pytorch import MQLoss
    from neuralforecast.models import TFT

    torch.set_num_threads(threads)
    frame, step_ends = pd.read_parquet(data).astype(dict.fromkeys(LABELS, int)), []
    frame["unique_id"], statics = frame.store * 100 + frame["product"], IDS + ROLES["static_reals"]
    model = TFT(
        h=HORIZON,
        input_size=HISTORY,
        hidden_size=hidden,
        n_head=HEADS,
        dropout=DROPOUT,
        stat_exog_list=statics,
        futr_exog_list=ROLES["time_varying_known_categoricals"] + ROLES["time_varying_known_reals"],
        hist_exog_list=["visits"],
        loss=MQLoss(quantiles=[0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98]),
        scaler_type="standard",
        batch_size=8,  # series; it unfolds all their windows, and samples from those
        windows_batch_size=BATCH // ranks,
        dataloader_kwargs={"num_workers": loaders},
        **_trainer_settings("pytorch_lightning", ranks, steps, step_ends, "ddp_find_unused_parameters_true"),
    )
    static = frame[["unique_id", *statics]].drop_duplicates()
    NeuralForecast([model], freq=1).fit(frame.drop(columns=statics), static, time_col="day", target_col="sales")
    if torch.distributed.is_initialized() and torch.distributed.get_rank():
        sys.exit()
    return {"paces": paces(step_ends)}


def loader(data: str, loaders: int) -> dict:
    batches = iter(_data_sets(data)[0].to_dataloader(batch_size=BATCH, num_workers=loaders))
    return {"paces": paces([time.time() for _ in islice(batches, 155)])}


def predict(data: str, checkpoint: str, out: str, threads: int, loaders: int) -> dict:
    from pytorch_forecasting import TemporalFusionTransformer

    torch.set_num_threads(threads)
    model = TemporalFusionTransformer.load_from_checkpoint(checkpoint, weights_only=False)
    frame = pd.read_parquet(data, read_dictionary=LABELS).rename(columns={"day": "time_idx"})
    options = {"batch_size": 256, "num_workers": loaders, "trainer_kwargs": dict(QUIET)}
    result = model.predict(frame, mode="quantiles", return_index=True, **options)
    rows = result.index.loc[result.index.index.repeat(HORIZON)].reset_index(drop=True)
    rows["time_idx"] += np.tile(np.arange(HORIZON), len(result.index))
    rows[[f"p{round(100 * each)}" for each in model.loss.quantiles]] = result.output.flatten(0, 1).numpy()
    rows.to_parquet(out)
    return {}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    trials = {each.__name__: each for each in (pytorch_forecasting, neuralforecast, loader, predict, share_of_peak)}
    print(f"\n{json.dumps(trials[sys.argv[1]](**json.loads(sys.argv[2])))}", flush=True)
