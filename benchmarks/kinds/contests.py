"""Five public data sets, each with its job, its test period and its measure of error."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

import pandas as pd
import yaml

import raypipe
from benchmarks import m4_hourly, m5
from benchmarks.accuracy.real_jobs import DATA_SETS, PRICES

_REFUSED_INPUTS = {
    "tide": ("data.time_varying_unknown",),
    "deepar": ("data.time_varying_unknown",),
    "patch": ("data.time_varying", "data.static", "data.calendar", "data.season"),
    "chronos": ("data.season",),
}


def mae(scored: pd.DataFrame) -> float:
    return (scored.prediction - scored.actual).abs().mean()


@dataclass(frozen=True)
class Contest:
    """`rows` is in the long layout, and ends with the test period. That has `folds` horizons, one after another."""

    rows: pd.DataFrame
    ids: list[str]
    time: str
    target: str
    horizon: int
    season: int
    init_arguments: tuple[Path, list[str]]
    folds: int = 1
    known: list[str] = field(default_factory=list)
    statics: list[str] = field(default_factory=list)
    exceptions: dict[str, list[str]] = field(default_factory=dict)  # the settings of a kind that are not its defaults
    error: Callable[[pd.DataFrame], float] = mae  # of the columns `prediction`, `mean` and `actual`
    ets_sample: str | None = None  # a query for the rows that AutoETS gets, where all would take too long

    @cached_property
    def times(self) -> pd.Index:
        return pd.Index(self.rows[self.time].unique()).sort_values()

    @property
    def origins(self) -> pd.Index:
        return self.times[-self.folds * self.horizon :: self.horizon]

    @property
    def test_rows(self) -> pd.DataFrame:
        return self.rows[self.rows[self.time] >= self.origins[0]]

    def job(self, kind: str, overrides: list[str]) -> raypipe.Job:
        """Let `raypipe init` write the job. It ends before the test period."""
        path, given = self.init_arguments
        given = [*given, f"data.end={self.times[-self.folds * self.horizon - 1]}", f"model.kind={kind}"]
        given = [each for each in given if not each.startswith(_REFUSED_INPUTS.get(kind, ()))]
        return raypipe.Job(**yaml.safe_load(raypipe.init(path, [*given, *self.exceptions.get(kind, []), *overrides])))


def _small(folder: Path, name: str) -> tuple[Path, list[str]]:
    place, given, _ = DATA_SETS[name]
    return folder / place, given


def stallion(folder: Path, _: Path) -> Contest:
    ids, known = ["agency", "sku"], ["price_regular", "discount_in_percent"]
    rows = pd.read_parquet(folder / "stallion.parquet")
    return Contest(rows, ids, "date", "volume", 6, 12, _small(folder, "stallion"), known=known, statics=ids)


def orange_juice(folder: Path, _: Path) -> Contest:
    ids, known = ["store", "brand"], [*PRICES, "deal", "feat"]
    rows = pd.read_parquet(folder / "orange_juice/yx.parquet")
    return Contest(rows, ids, "week", "logmove", 11, 1, _small(folder, "orange_juice"), known=known, statics=ids)


def etth1(folder: Path, _: Path) -> Contest:
    rows = pd.read_csv(folder / "ett/ETTh1.csv", parse_dates=["date"]).melt("date", var_name="series")
    return Contest(rows, ["series"], "date", "value", 24, 24, _small(folder, "ETTh1"), folds=30, statics=["series"])


def _mase(rows: pd.DataFrame, scored: pd.DataFrame) -> float:
    history = rows[rows.hour < scored.hour.min()].pivot(index="hour", columns="series", values="value")
    scored = scored.pivot(index="hour", columns="series", values=["prediction", "actual"])
    return m4_hourly.mase(scored.prediction, history, scored.actual)


def m4(folder: Path, scratch: Path) -> Contest:
    """The series have no dates. They are shifted so that all end together, and written to `scratch`."""
    parts = (pd.read_csv(folder / f"m4_hourly/Hourly-{part}.csv", index_col=0) for part in ("train", "test"))
    values = pd.concat(parts, axis=1, ignore_index=True).stack().dropna()
    rows = values.rename_axis(["series", "hour"]).reset_index(name="value")
    rows["hour"] = rows.hour.max() - rows.groupby("series").cumcount(ascending=False)
    if not (path := scratch / "m4_hourly.parquet").exists():
        rows.to_parquet(path, index=False)
    given = [
        "data.time=hour",
        f"data.season={m4_hourly.SEASON}",
        *_as_overrides({"window": m4_hourly.SETTINGS["window"]}),
    ]
    shape = ["series"], "hour", "value", m4_hourly.HORIZON, m4_hourly.SEASON
    exceptions = {kind: ["train.max_steps=2000"] for kind in ("tft", "nhits", "tide", "deepar", "patch")}
    for kind in ("tft", "nhits", "tide", "xgboost"):
        exceptions.setdefault(kind, []).append("model.loss_scale=free")  # as the manual says for MASE
    exceptions["patch"].append(f"model.patch_length={m4_hourly.SEASON}")
    return Contest(rows, *shape, (path, given), exceptions=exceptions, error=partial(_mase, rows))


def _wrmsse(folder: Path, scored: pd.DataFrame) -> float:
    """The forecasts of one store are scored on the levels within that store."""
    weights = pd.read_parquet(folder / "m5/wrmsse.parquet")
    if len(stores := scored.store_id.unique()) == 1:
        weights = weights[weights.store_id == stores[0]]
        weights = weights.assign(weight_public=weights.weight_public / weights.weight_public.sum())
    return m5.wrmsse(m5.with_plain_types(scored).rename(columns={"actual": "sales"}), "mean", weights)


def walmart(folder: Path, _: Path) -> Contest:
    end = pd.Timestamp(m5.PUBLIC_PERIOD) + pd.Timedelta(days=m5.HORIZON)
    rows = pd.read_parquet(folder / "m5/sales", filters=[("date", "<", end.date())], read_dictionary=m5.STATICS)
    rows = rows.drop(columns="event_name").assign(date=pd.to_datetime(rows.date))
    arguments = folder / "m5/sales", _as_overrides({key: m5.JOB[key] for key in ("data", "window")})
    inputs = {"known": ["event_type", "sell_price", "snap"], "statics": m5.STATICS}
    # Chronos-2 would need hours on a core. Chronos-Bolt takes no covariates.
    no_inputs = [f"data.{key}=[]" for key in m5.JOB["data"] if key.startswith(("time_varying", "calendar"))]
    exceptions = {"chronos": ["model.pretrained=amazon/chronos-bolt-small", *no_inputs]}
    shape = m5.IDS, "date", "sales", m5.HORIZON, 7
    scoring = {"error": partial(_wrmsse, folder), "ets_sample": "store_id == 'CA_1'"}
    return Contest(rows, *shape, arguments, **inputs, exceptions=exceptions, **scoring)


def _as_overrides(sections: dict[str, dict]) -> list[str]:
    return [f"{section}.{key}={value}" for section, keys in sections.items() for key, value in keys.items()]


CONTESTS = {"m5": walmart, "stallion": stallion, "orange_juice": orange_juice, "ETTh1": etth1, "m4_hourly": m4}


def load_contest(name: str, folder: Path, scratch: Path, periods_back: int) -> Contest:
    """With `periods_back` above 0, an earlier period takes the place of the test period, for choosing defaults."""
    contest = CONTESTS[name](folder, scratch)
    for _ in range(periods_back):
        contest = replace(contest, rows=contest.rows.drop(contest.test_rows.index))
    return contest
