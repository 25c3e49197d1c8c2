"""A run, and what can be done with its model."""

import json
import threading
from collections.abc import Sequence
from dataclasses import InitVar, dataclass
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from raypipe.commands.evaluate import evaluate
from raypipe.commands.export import export
from raypipe.commands.family import EvaluationOptions
from raypipe.commands.frames import Data, PathLike, data_paths
from raypipe.commands.plot import plot_forecasts, plot_training
from raypipe.commands.predict import predict
from raypipe.commands.report import report
from raypipe.console import Console
from raypipe.errors import InputError
from raypipe.forecast.calibration import Calibration
from raypipe.forecast.frames import to_pandas, to_polars
from raypipe.forecast.in_process import LoadedModel, load_calibration
from raypipe.forecast.outputs.destination import WrittenForecasts, read_forecasts
from raypipe.forecast.request import PredictOptions
from raypipe.forecast.skipped import skipped_series_table
from raypipe.forecast.totals.options import Totals
from raypipe.job import Job
from raypipe.job.file import parse_yaml
from raypipe.job.stored import job_from_stored
from raypipe.job.values import as_list
from raypipe.models.saved import SavedModel
from raypipe.reporting.notebook import html_output, html_table
from raypipe.reporting.overview import read_overview
from raypipe.storage.frames import Frame, is_frame, to_arrow
from raypipe.storage.location import Location
from raypipe.storage.parquet import read_parquet
from raypipe.storage.run_folder import open_run
from raypipe.timeline.clock import TimeValue

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Forecasts:
    """The result of `Run.predict`. The forecasts themselves are on storage, since they may not fit in memory.

    Attributes:
        path: The path or URI of the folder, file or table.
        series: How many series have a forecast. For a table, how many rows.
        skipped: A data frame of the series that have none, with their group ids, the `reason`, and what to `supply`.
    """

    path: str
    series: int
    skipped: "pd.DataFrame"
    _written: InitVar[WrittenForecasts | None] = None  # not a field, so that `asdict` and `==` leave it out

    def __post_init__(self, written: WrittenForecasts | None) -> None:
        object.__setattr__(self, "_written", written)

    def to_arrow(self) -> pa.Table:
        """Read all the forecasts into one Arrow table, with a row for each series and step."""
        if written := vars(self).get("_written"):
            return read_forecasts(written)
        parts = [file for file in Location.of(self.path).children() if file.name.endswith(".parquet")]
        return pa.concat_tables(map(read_parquet, parts))

    def to_pandas(self) -> "pd.DataFrame":
        """Read all the forecasts into one pandas frame."""
        return to_pandas(self.to_arrow())

    def to_polars(self) -> "pl.DataFrame":
        """Read all the forecasts into one polars frame. A pandas period becomes the time at which it starts."""
        return to_polars(self.to_arrow())


class Run:
    """A training run: its settings, its records and its model. `raypipe.train` returns one.

    A run can stand wherever a path can, as in `Path(run) / "metrics.csv"`.

    Args:
        path: The run's folder or URI, which is `<storage>/<name>`.

    Raises:
        InputError: There is no run at that path.
    """

    def __init__(self, path: PathLike) -> None:
        self._folder = open_run(path)
        self.path = self._folder.root.uri
        self._loading = threading.Lock()
        self._model: LoadedModel | None = None
        self._calibration: Calibration | None = None

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return Run, (self.path,)  # without the loaded model

    def __repr__(self) -> str:
        return f"Run({str(self._folder.root)!r})"

    def _repr_html_(self) -> str:
        facts = {"Run": self._folder.root.name, **read_overview(self._folder).facts(), "Folder": str(self._folder.root)}
        return html_output([html_table(list(facts.items()), has_header=False)])

    def __fspath__(self) -> str:
        return self.path

    @property
    def job(self) -> Job:
        """The job that the run was last trained with, with all defaults filled in."""
        return job_from_stored(parse_yaml(self._folder.job.read(), self._folder.job.shown()))

    @property
    def summary(self) -> dict[str, Any]:
        """The content of `summary.json`: the status, the steps, the best validation loss and more."""
        return dict(json.loads(self._folder.summary.read()))

    def predict(
        self,
        out: PathLike | None = None,
        data: Data = None,
        origin: TimeValue | None = None,
        address: str | None = None,
        overrides: Sequence[str] = (),
        calibrate: bool = False,
        *,
        total_by: str | Sequence[str] = (),
        total: bool = False,
        cumulative: bool = False,
        what_if: str | Sequence[str] = (),
        format: str | None = None,
        verbose: bool = True,
    ) -> Forecasts:
        """Forecast each series, or predict each row of a table, and write the result.

        Args:
            out: The folder, file or Delta table to write to. By default it is `forecasts` in the run's folder.
            data: What to forecast from: a path, a glob, a URI, a list of them, or a data frame. By default, the
                training data.
            origin: The first time to forecast. By default, the step after each series' last target.
            address: The Ray cluster to use. Without one, small data is forecast in this process.
            overrides: Settings for files that are written differently from the training files, such as
                `["data.time_format=day_first"]`.
            calibrate: Widen or narrow the intervals so that they would have held in the validation period.
            total_by: Ids or static columns. The total of each of their groups is forecast in place of its series.
            total: Forecast the total of all series.
            cumulative: Forecast the sum from the origin to each step, such as the demand in a lead time.
            what_if: Changes to the known inputs in the horizon, such as `["price*=0.8", "promotion=tv"]`.
            format: `parquet`, `csv` or `delta`. By default it follows from the suffix of `out`, or else is parquet.
            verbose: Whether to log progress and warnings.
        """
        folder = None if out is None else Location.of(out)
        totals, changes = Totals.of(total_by, total, cumulative), tuple(as_list(what_if))
        with data_paths(data, self._folder.root if folder is None else folder.parent) as paths:
            options = PredictOptions(folder, paths, origin, tuple(overrides), calibrate, totals, changes, format)
            written, summary = predict(self._folder, options, address, Console(verbose))
        return Forecasts(written.uri, summary.forecast, skipped_series_table(summary.skipped).to_pandas(), written)

    def forecast(
        self,
        frame: Frame,
        origin: TimeValue | None = None,
        *,
        calibrate: bool = False,
        what_if: str | Sequence[str] = (),
        verbose: bool = True,
    ) -> "pd.DataFrame":
        """Forecast from a small frame in this process, and return what `predict` would write as a pandas frame.

        It does not import Ray, and writes no file. The first call loads the model, which this `Run` then keeps, also
        if the run is trained further. Several threads may call it at once.

        Args:
            frame: A pandas or polars frame or an Arrow table, in the layout of the training data.
            origin: As for `predict`.
            calibrate: Use the calibration that `predict` or `evaluate` has stored with the run.
            what_if: As for `predict`.
            verbose: Whether to log warnings, such as those about series that get no forecast.

        Raises:
            InputError: The frame is wrong, or no series in it can be forecast.
        """
        table = to_arrow(frame)
        with self._loading:
            self._model = self._model or LoadedModel(self._folder.final_model())
            if calibrate:
                self._calibration = self._calibration or load_calibration(self._folder)
        forecasts, warnings = self._model.forecast(
            table, origin, as_list(what_if), self._calibration if calibrate else None
        )
        for warning in warnings:
            Console(verbose).warn(warning)
        return to_pandas(forecasts)

    def evaluate(
        self,
        data: Data = None,
        folds: int | None = None,
        *,
        by: str | None = None,
        season: int | None = None,
        calibrate: bool = False,
        total_by: str | Sequence[str] = (),
        total: bool = False,
        cumulative: bool = False,
        overrides: Sequence[str] = (),
        address: str | None = None,
        verbose: bool = True,
    ) -> dict[str, Any]:
        """Score the model on past data, beside naive baselines. Returns the content of `evaluation.json`.

        Args:
            data: The files or the data frame to score on. By default, the training data with any rows after `data.end`.
            folds: How many origins to forecast from. They lie one horizon apart, and the last horizon ends with the
                data. By default, up to 10 that the model has not seen.
            by: A column whose values are also scored one by one.
            season: The steps in a season, for the seasonal naive baseline and MASE. By default it follows from the
                frequency.
            calibrate: Score calibrated intervals.
            total_by: Score these totals, as for `predict`.
            total: As for `predict`.
            cumulative: As for `predict`.
            overrides: As for `predict`.
            address: As for `predict`.
            verbose: Whether to log progress, the scores and warnings.
        """
        totals = Totals.of(total_by, total, cumulative)
        with data_paths(data, self._folder.root) as paths:
            options = EvaluationOptions(paths, folds, by, season, calibrate, tuple(overrides), totals)
            evaluation = evaluate(self._folder, options, address, Console(verbose), is_on_frame=is_frame(data))
        return evaluation.model_dump(mode="json")

    def plot(
        self,
        series: Any = None,
        *,
        data: Data = None,
        origin: TimeValue | None = None,
        calibrate: bool = False,
        overrides: Sequence[str] = (),
        address: str | None = None,
        verbose: bool = True,
    ) -> "Figure":
        """Draw the history and the forecast of a few series, and return the matplotlib `Figure`.

        It shows the median, the mean and the intervals, and the outcomes if the origin lies in the past. It stores no
        forecast, and needs no display: a notebook shows the figure, and `figure.savefig("plot.png")` writes it.

        Args:
            series: One series, or a list of up to 24. Name a series by its id. If it has several ids, give a tuple in
                the order of `data.group_ids`, or a dict by column. By default, the 4 with the largest recent targets.
            data: As for `predict`.
            origin: As for `predict`.
            calibrate: As for `predict`.
            overrides: As for `predict`.
            address: As for `predict`.
            verbose: Whether to log progress and warnings.

        Raises:
            InputError: A series is unknown or cannot be forecast, the run is on a table, or matplotlib is missing.
        """
        with data_paths(data, self._folder.root) as paths:
            options = PredictOptions(data=paths, origin=origin, overrides=tuple(overrides), calibrate=calibrate)
            return plot_forecasts(self._folder, series, options, address, Console(verbose))

    def plot_training(self) -> "Figure":
        """Draw the training and validation losses by step, and return the matplotlib `Figure`.

        It also works on a run that is still training, or that was interrupted.

        Raises:
            InputError: The run has recorded no loss, or matplotlib is missing.
        """
        return plot_training(self._folder)

    def report(self, address: str | None = None, *, verbose: bool = True) -> str:
        """Write `report.html`, and return its path. It shows the last evaluation, and makes one if there is none.

        Args:
            address: As for `predict`.
            verbose: Whether to log progress and warnings.
        """
        return str(report(self._folder, address, Console(verbose)))

    def export(self) -> str:
        """Write `model.ckpt` for the installed pytorch-forecasting, or `model.ubj` for xgboost, and return its path."""
        return str(export(self._folder))

    def to_pytorch_forecasting(self, frame: "pd.DataFrame", predict: bool = True) -> tuple[Any, Any]:
        """Return the model as a stock `TemporalFusionTransformer`, and a `TimeSeriesDataSet` with the run's encoders.

        Args:
            frame: The rows for the data set, in the long layout, with the columns of the training files.
            predict: Whether the data set has one window for each series, whose horizon is the series' last rows.
                Otherwise it has all windows.
        """
        saved = SavedModel.load(self._folder.final_model())
        if saved.job.model.kind != "tft":
            raise InputError(
                f"to_pytorch_forecasting is only for a TFT, and this model is {saved.job.model.kind}. "
                "Use predict, or load the run's model.ckpt if it has one."
            )
        from raypipe.models.tft.export import to_stock

        return to_stock(saved, frame, predict)
