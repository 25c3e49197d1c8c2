"""statsforecast's AutoETS, and mlforecast with LightGBM. Each is fitted once, on the rows before the test period."""

from dataclasses import replace

import pandas as pd
from lightgbm import LGBMRegressor
from mlforecast import MLForecast
from mlforecast.lag_transforms import RollingMean
from mlforecast.target_transforms import Differences, LocalStandardScaler
from statsforecast import StatsForecast
from statsforecast.models import AutoETS

from benchmarks.kinds.contests import Contest

ETS_HISTORY = 1000


def _without_gaps(contest: Contest, columns: list[str]) -> pd.DataFrame:
    """Lay the rows out as both libraries want them: each series runs to the end, and a gap repeats the last row."""
    rows, times = contest.rows, contest.times
    frame = rows[columns].assign(
        unique_id=rows.groupby(contest.ids, observed=True).ngroup(),
        ds=times.get_indexer(rows[contest.time]),
        y=rows[contest.target].astype("float32"),
    )
    for name in columns:
        if name in contest.statics or not pd.api.types.is_numeric_dtype(frame[name]):
            frame[name] = frame[name].astype("category").cat.codes.add(1).astype("category")
    every_step = pd.MultiIndex.from_product([frame.unique_id.unique(), range(len(times))], names=["unique_id", "ds"])
    frame = frame.set_index(["unique_id", "ds"]).reindex(every_step).groupby("unique_id").ffill()
    return frame.dropna(subset="y").reset_index()


def _as_forecasts(contest: Contest, found: pd.DataFrame) -> pd.DataFrame:
    series = contest.rows.groupby(contest.ids, observed=True).size().index.to_frame(index=False)
    times = {contest.time: contest.times[found.ds]}
    return series.iloc[found.unique_id].assign(**times, prediction=found.peer.to_numpy(), mean=found.peer.to_numpy())


def auto_ets(contest: Contest) -> pd.DataFrame:
    if contest.ets_sample:
        contest = replace(contest, rows=contest.rows.query(contest.ets_sample))
    models = StatsForecast([AutoETS(season_length=contest.season, alias="peer")], freq=1)
    folds = {"n_windows": contest.folds, "step_size": contest.horizon, "refit": False}
    found = models.cross_validation(contest.horizon, _without_gaps(contest, []), input_size=ETS_HISTORY, **folds)
    return _as_forecasts(contest, found)


def lightgbm(contest: Contest) -> pd.DataFrame:
    """Forecast step by step, from lags, rolling means, the calendar and raypipe's static and known inputs."""
    frame, season = _without_gaps(contest, contest.statics + contest.known), contest.season
    if isinstance(times := contest.times, pd.DatetimeIndex):
        for part in {12: ["month"], 7: ["dayofweek", "day"], 24: ["hour", "dayofweek"]}[season]:
            frame[part] = getattr(times, part).to_numpy("int8")[frame.ds]
    seasons = {1: 8, 12: 1}.get(season, 7)
    lags = sorted({1, 2, 3, *(season * back for back in range(1, seasons + 1))})
    means = {lag: [RollingMean(max(season, 4) * span, min_samples=1) for span in (1, 2, 4)] for lag in {1, season}}
    if pd.api.types.is_integer_dtype(contest.rows[contest.target]):  # counts, whose mean is scored
        trees, transforms = {"objective": "tweedie", "tweedie_variance_power": 1.1, "n_estimators": 150}, []
    else:
        trees = {"objective": "l1", "n_estimators": 500}
        transforms = [*([Differences([season])] if season == 24 else []), LocalStandardScaler()]
    model = LGBMRegressor(**trees, num_leaves=127, colsample_bytree=0.7, n_jobs=1, verbosity=-1, random_state=0)
    models = MLForecast({"peer": model}, freq=1, lags=lags, lag_transforms=means, target_transforms=transforms or None)
    found = models.cross_validation(frame, contest.folds, contest.horizon, static_features=contest.statics, refit=False)
    return _as_forecasts(contest, found)


PEERS = {"autoets": auto_ets, "lightgbm": lightgbm}
