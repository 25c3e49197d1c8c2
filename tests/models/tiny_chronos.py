"""Tiny Chronos models with random weights, saved by the library itself, and the library's forecasts of a frame."""

import numpy as np
import torch
from chronos import BaseChronosPipeline, Chronos2Pipeline
from chronos.chronos2 import Chronos2Model
from chronos.chronos2.config import Chronos2CoreConfig
from chronos.chronos_bolt import ChronosBoltModelForForecasting
from transformers import T5Config

SIZES = {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 2, "num_heads": 2, "initializer_factor": 0.5}
PATCHES = {"context_length": 32, "input_patch_size": 4, "input_patch_stride": 4, "use_reg_token": True}
DECILES = [number / 10 for number in range(1, 10)]


def save_tiny_model(folder, family):
    """Either forecasts 8 steps in one pass, from up to 32."""
    torch.manual_seed(0)
    if family == "bolt":
        own = PATCHES | {"prediction_length": 8, "quantiles": DECILES}
        names = {"chronos_pipeline_class": "ChronosBoltPipeline", "decoder_start_token_id": 0}
        model = ChronosBoltModelForForecasting(T5Config(**SIZES, **names, chronos_config=own))
    else:
        own = PATCHES | {"output_patch_size": 4, "max_output_patches": 2, "quantiles": DECILES, "use_arcsinh": True}
        model = Chronos2Model(
            Chronos2CoreConfig(**SIZES, chronos_pipeline_class="Chronos2Pipeline", chronos_config=own)
        )
    model.save_pretrained(folder)
    return folder


def library_forecasts(model, frame, origin, job):
    """Give the library one series at a time, as the frame has it. Returns [series · horizon, quantile], sorted."""
    data, window = job.data, job.window
    known = data.time_varying_known_reals + data.time_varying_known_categoricals
    unknown = data.time_varying_unknown_reals + data.time_varying_unknown_categoricals
    pipeline = BaseChronosPipeline.from_pretrained(model)
    forecasts = []
    for _, rows in frame.sort_values(data.time).groupby(data.group_ids):
        past = rows[rows[data.time] < origin].tail(window.max_encoder_length)
        future = rows[rows[data.time] >= origin].head(window.max_prediction_length)
        series = torch.tensor(past[data.target].to_numpy())
        if isinstance(pipeline, Chronos2Pipeline):
            series = {
                "target": series,
                "past_covariates": {name: past[name].to_numpy() for name in known + unknown if name != data.target},
                "future_covariates": {name: future[name].to_numpy() for name in known},
            }
        quantiles, _ = pipeline.predict_quantiles([series], window.max_prediction_length, job.model.quantiles)
        forecasts.append(quantiles[0].reshape(window.max_prediction_length, -1).numpy())
    return np.sort(np.concatenate(forecasts), axis=1)
