"""raypipe's fitted encoders as the objects that a stock TimeSeriesDataSet takes."""

from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import torch
from pytorch_forecasting.data import (
    EncoderNormalizer,
    GroupNormalizer,
    MultiNormalizer,
    NaNLabelEncoder,
    TorchNormalizer,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from raypipe.dataset.encoders import Encoders, Scaler
from raypipe.dataset.target.axis import split_targets
from raypipe.dataset.target.scaling import scale_of_constant, scales_in
from raypipe.job import Job
from raypipe.models.tft.variables import Variables

SINGLE_SERIES_ID = "raypipe_series"  # TimeSeriesDataSet needs a group id even for a single series


def missing_label(labels: list[str]) -> str:
    """Name code 0, which stands for a missing or unseen label. The stock name is changed if it is a real label."""
    name = "nan"
    while name in labels:
        name += "_"
    return name


def _label_encoder(labels: list[str], allow_unseen: bool) -> NaNLabelEncoder:
    """Make a fitted stock encoder that gives the labels the same codes as raypipe does."""
    encoder = NaNLabelEncoder(add_nan=allow_unseen, warn=False)
    encoder.classes_ = {label: code for code, label in enumerate([missing_label(labels), *labels])}
    encoder.classes_vector_ = np.array(list(encoder.classes_))
    return encoder


def _standard_scaler(name: str, scaler: Scaler, knows_name: bool) -> StandardScaler:
    """Make a fitted scikit-learn scaler. One that knows its column's name expects a data frame, and not an array."""
    mean, deviation = scaler
    stock = StandardScaler().fit(pd.DataFrame({name: [0.0]}) if knows_name else [[0.0]])
    stock.mean_ = np.array([mean])
    stock.scale_ = np.array([deviation])
    stock.var_ = np.array([deviation]) ** 2
    return stock


def _target_normalizer(
    job: Job, encoders: Encoders, groups: dict[str, list[int]], series: pa.Table, by_series: bool
) -> TorchNormalizer:
    """Make the fitted stock normalizer for `data.normalize`. `groups` has each group id's code for every series."""
    by_target = encoders.by_target()
    normalizers = [
        _normalizer_of_one_target(job, own, groups, scales, by_series)
        for own, scales in zip(by_target, split_targets(scales_in(series), len(by_target)), strict=True)
    ]
    if len(normalizers) == 1:
        return normalizers[0]
    normalizer = MultiNormalizer(normalizers)
    normalizer.fitted_ = True
    return normalizer


def _normalizer_of_one_target(
    job: Job, encoders: Encoders, groups: dict[str, list[int]], series_scales: np.ndarray, by_series: bool
) -> TorchNormalizer:
    transformation = {
        "none": None,
        "softplus": "softplus",
        # The stock "log1p" is undone with exp, which adds 1 to every forecast.
        "log1p": {"forward": torch.log1p, "reverse": torch.expm1, "inverse": torch.expm1},
    }[job.data.transformation]
    if job.data.normalize == "window" and not by_series:
        return EncoderNormalizer(transformation=transformation).fit(torch.tensor([1.0, 2.0]))
    if job.data.normalize == "none" and not encoders.profile:
        return TorchNormalizer(method="identity", transformation=transformation).fit(np.ones(1))
    normalizer = GroupNormalizer(groups=list(groups), transformation=transformation)
    if encoders.profile:  # a series may lack one of several targets
        series_scales = np.where(np.isnan(series_scales), encoders.profile.typical_level, series_scales)
    scales = dict(zip(("center", "scale"), series_scales.T, strict=True))
    if job.data.normalize == "none":  # the stock identity normalizer fails on lags of the target
        scales = {"center": np.zeros(len(series_scales)), "scale": np.ones(len(series_scales))}
    elif encoders.profile:
        of_constant = scale_of_constant(scales["center"], encoders.profile.typical_level[1])
        scales["scale"] = np.where(scales["scale"] > 0, scales["scale"], of_constant)
    normalizer.norm_ = pd.DataFrame(groups | scales).set_index(list(groups)).sort_index()
    normalizer.missing_ = normalizer.norm_.median().to_dict()
    return normalizer


def _categorical_encoders(
    job: Job, variables: Variables, encoders: Encoders, series: pa.Table
) -> tuple[dict[str, NaNLabelEncoder], dict[str, list[int]]]:
    """Make the encoders of the categoricals and the group ids. Also return each group id's code for every series."""
    stock_encoders = {}
    for column in variables.inputs.categoricals:
        vocabulary = encoders.vocabularies[variables.inputs.source_of(column)].to_pylist()
        stock_encoders[variables.stock_names[column]] = _label_encoder(vocabulary, allow_unseen=True)

    group_labels = {variables.stock_names[column]: series[f"label:{column}"] for column in job.data.group_ids}
    if not group_labels:
        group_labels = {SINGLE_SERIES_ID: pa.array([SINGLE_SERIES_ID] * len(series))}
    groups = {}
    for name, labels in group_labels.items():
        if name not in stock_encoders:
            stock_encoders[name] = _label_encoder(pc.unique(labels).sort().to_pylist(), allow_unseen=True)
        codes = stock_encoders[name].classes_
        # GroupNormalizer looks a series up by either encoder's codes, so the two must agree.
        stock_encoders[f"__group_id__{name}"] = _label_encoder(list(codes)[1:], allow_unseen=False)
        groups[name] = [codes[label] for label in labels.to_pylist()]
    return stock_encoders, groups


def _real_scalers(variables: Variables, encoders: Encoders, scales_are_columns: bool) -> dict[str, Any]:
    """Make the scaler of each real variable but the target. A variable with None is not scaled."""
    scalers: dict[str, Any] = {}
    lagged = {lag.column for lag in variables.inputs.lags.values()}  # their scalers also get the lags' columns
    for column in variables.inputs.reals:
        name, scaler = variables.stock_names[column], encoders.scalers.get(variables.inputs.source_of(column))
        scalers[name] = _standard_scaler(name, scaler, knows_name=column not in lagged) if scaler else None
    compressions = cycle((np.arcsinh, np.log))  # as in `Network._static_reals`
    target_scalers = [scaler for own in encoders.by_target() for scaler in own.target_scalers]
    for name, scaler, compress in zip(variables.target_scales, target_scalers, compressions, strict=False):
        scalers[name] = _standard_scaler(name, scaler, knows_name=scales_are_columns)
        if encoders.profile:
            scalers[name] = make_pipeline(scalers[name], FunctionTransformer(compress))
    for name in variables.relative_time + variables.encoder_length:
        scalers[name] = None
    return scalers


def _stock_lags(variables: Variables) -> dict[str, list[int]]:
    lags: dict[str, list[int]] = {}
    for lag in variables.inputs.lags.values():
        lags.setdefault(variables.stock_names[lag.column], []).append(lag.steps)
    return lags


def dataset_parameters(job: Job, encoders: Encoders, series: pa.Table, are_cut: bool = False) -> dict[str, Any]:
    """Collect the arguments of a TimeSeriesDataSet that encodes data as raypipe does.

    `series` has the keys, the centre and the scale of each series. With `are_cut`, each series is one window that
    raypipe has cut, so its scale is that window's, and its lags are columns.
    """
    variables = Variables.of(job, encoders)
    inputs = variables.inputs
    window = job.window
    series = series.drop_null()
    categorical_encoders, groups = _categorical_encoders(job, variables, encoders, series)
    # The stock data set lists lagged categoricals itself, and refuses them if they are listed already.
    known_categoricals, unknown_categoricals = (
        variables.stock_names_of([name for name in names if are_cut or name not in inputs.lags])
        for names in (inputs.known_categoricals, inputs.unknown_categoricals)
    )
    return {
        "time_idx": variables.time_idx,
        "target": variables.targets if job.data.has_several_targets else variables.target,
        "group_ids": list(groups),
        "weight": variables.stock_names[job.data.weight] if job.data.weight else None,
        "min_encoder_length": max(window.min_encoder_length, 1),
        "max_encoder_length": window.max_encoder_length,
        "min_prediction_length": window.max_prediction_length,
        "max_prediction_length": window.max_prediction_length,
        "static_categoricals": variables.stock_names_of(inputs.static_categoricals),
        "static_reals": variables.stock_names_of(inputs.static_reals),
        "time_varying_known_categoricals": known_categoricals,
        "time_varying_known_reals": variables.stock_names_of(inputs.known_reals),
        "time_varying_unknown_categoricals": unknown_categoricals,
        "time_varying_unknown_reals": variables.unknown_reals,
        "add_relative_time_idx": bool(variables.relative_time),
        "add_encoder_length": bool(variables.encoder_length),
        "add_target_scales": bool(variables.target_scales),
        "target_normalizer": _target_normalizer(job, encoders, groups, series, by_series=are_cut),
        "lags": {} if are_cut else _stock_lags(variables),
        "categorical_encoders": categorical_encoders,
        "scalers": _real_scalers(variables, encoders, are_cut or job.data.normalize != "window"),
    }
