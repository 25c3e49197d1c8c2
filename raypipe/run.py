"""A run: its folder, and what can be done with its model."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from raypipe.command import Command, Needs, command, require_writable
from raypipe.data.cache import read_parquet
from raypipe.data.timegrid import TimeValue
from raypipe.errors import InputError
from raypipe.forecast.predict import say_outcome, skipped_series, write_forecasts
from raypipe.forecast.request import Request
from raypipe.job import Job, ScaleSettings, stored_job
from raypipe.job_file import parse_yaml
from raypipe.models.saved import SavedModel, has_model
from raypipe.run_folder import RunFolder
from raypipe.storage import Location

if TYPE_CHECKING:
    import pandas as pd

PathLike = str | os.PathLike[str]
_STORE_FOR_FORECASTS = "80MB"  # rows and forecasts go through storage


@dataclass(frozen=True)
class Forecasts:
    path: str  # the parquet data set
    series: int  # how many have a forecast; for a table, its rows
    skipped: "pd.DataFrame"  # the group ids of those that have none, the reason, and what to supply

    def to_pandas(self) -> "pd.DataFrame":
        parts = [file for file in Location.of(self.path).children() if file.name.endswith(".parquet")]
        return pa.concat_tables(map(read_parquet, parts)).to_pandas()


def forecast(request: Request, context: Command) -> Forecasts:
    context.terminal.say(f"Forecasting from {request.source.describe_rows()}.")
    gpus = int(bool(request.job.scale.use_gpu) and context.cluster.has_gpus)
    outcome = write_forecasts(request, context.run_stage, partial(context.run_stage, gpus=gpus))
    say_outcome(outcome, request, context.terminal)
    return Forecasts(request.out.uri, outcome.forecast, skipped_series(outcome.skipped).to_pandas())


class Run:
    """The run in the folder or URI `path`."""

    def __init__(self, path: PathLike) -> None:
        self._folder = RunFolder(Location.of(path))
        self.path = self._folder.root.uri
        try:
            self._folder.job.require_answer()
        except OSError as error:
            raise InputError(f"Cannot open the run in {self._folder.root}: {error}. Check the path.") from None
        if not self._folder.job.exists() and not has_model(self._folder.model):
            raise InputError(
                f"There is no run in {self._folder.root}. Give the folder that `raypipe train` made, "
                "which is <storage>/<name>, such as runs/demo."
            )

    def __repr__(self) -> str:
        return f"Run({str(self._folder.root)!r})"

    def __fspath__(self) -> str:
        return self.path

    @property
    def job(self) -> Job:
        return stored_job(parse_yaml(self._folder.job.read(), self._folder.job.shown()))

    @property
    def summary(self) -> dict[str, Any]:
        return dict(json.loads(self._folder.summary.read()))

    def predict(
        self,
        out: PathLike | None = None,
        data: PathLike | Sequence[PathLike] | None = None,
        origin: TimeValue | None = None,
        address: str | None = None,
        overrides: Sequence[str] = (),
    ) -> Forecasts:
        """Forecast each series of `data` (by default the training data) into the folder `out`.

        `origin` is the first time to forecast; by default, the step after each series' last target.
        `overrides`, such as "data.decimal=','", are for files that are spelled otherwise than in training.
        """
        folder = Location.of(out) if out is not None else self._folder.root / "forecasts"
        listed = [data] if isinstance(data, str | os.PathLike) else data or []
        request = Request.checked(self._folder.model, folder, [os.fspath(each) for each in listed], origin, overrides)
        require_writable(folder, "--out")
        # The machine that forecasts need not be like the one that trained.
        scale = ScaleSettings(workers=1, use_gpu=False, object_store_memory=_STORE_FOR_FORECASTS)
        with command(request.job.model_copy(update={"scale": scale}), address, self._folder.root) as context:
            context.needs = Needs(request.source, folder, "--out")
            return forecast(request, context)

    def export(self) -> str:
        """Write model.ckpt for the installed pytorch-forecasting, or model.ubj for xgboost, and return its path."""
        saved = SavedModel.load(self._folder.model)
        if not (files := saved.export(self._folder.root)):
            raise InputError(
                f"Only tft and xgboost have an export, and this model is {saved.job.model.kind}. Take its state dict "
                f"from {(self._folder.model / 'weights.safetensors').shown()}."
            )
        return str(files[0])

    def to_pytorch_forecasting(self, frame: "pd.DataFrame", predict: bool = True) -> tuple[Any, Any]:
        """The stock TemporalFusionTransformer, and a TimeSeriesDataSet of `frame` with the run's encoders.

        `frame` has the columns of the training files, in the long layout. The data set has a window a series,
        whose horizon is the series' last rows, or with `predict=False` all windows.
        """
        saved = SavedModel.load(self._folder.model)
        if saved.job.model.kind != "tft":
            raise InputError(f"pytorch-forecasting has no model like {saved.job.model.kind}. Use predict.")
        from raypipe.models.tft.export import to_stock

        return to_stock(saved, frame, predict)
