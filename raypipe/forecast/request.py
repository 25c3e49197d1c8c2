"""Checks the arguments of `predict`, and defines the request and the summary that its tasks work with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from raypipe.dataset.gather import Buckets
from raypipe.dataset.joins.lookup import JoinedTable
from raypipe.dataset.series import AFTER_ALL
from raypipe.dataset.target.profile import TargetDomain
from raypipe.errors import InputError, suggest
from raypipe.forecast.calibration import Calibration
from raypipe.forecast.device import Device
from raypipe.forecast.totals.options import Totals
from raypipe.forecast.totals.summer import Summer
from raypipe.forecast.what_if import Change
from raypipe.job import Job
from raypipe.job.data import SERIES_ID, DataSettings
from raypipe.job.file import apply_override
from raypipe.job.inputs import Inputs
from raypipe.job.job import replace_data_settings
from raypipe.job.labels import categorical_inputs
from raypipe.job.section import Affects
from raypipe.models.kind import kind_of
from raypipe.models.output import Output
from raypipe.models.saved import SavedModel
from raypipe.sources.columns import MissingColumn
from raypipe.sources.filters import Selection
from raypipe.sources.findings import Findings
from raypipe.sources.inspection import inspect_source
from raypipe.sources.layouts import wide_layout
from raypipe.sources.listing import Listing
from raypipe.sources.source import Source
from raypipe.storage.location import Location
from raypipe.timeline.clock import TimeValue
from raypipe.timeline.grid import TimeGrid


@dataclass(frozen=True)
class PredictOptions:
    """The arguments of `predict`."""

    out: Location | None = None
    data: list[str] | None = None
    origin: TimeValue | None = None
    overrides: tuple[str, ...] = ()
    calibrate: bool = False
    totals: Totals = field(default_factory=Totals)
    what_if: tuple[str, ...] = ()
    format: str | None = None  # parquet, csv or delta; by default `out` shows which


@dataclass(frozen=True)
class ForecastRequest:
    """Says which model to run on which data. Its contents have been checked, and each task gets a copy."""

    model: Location
    job: Job  # as it was trained
    grid: TimeGrid
    source: Source
    origin_time: int | None  # the first time to forecast, if the user gave one
    out: Location
    domain: TargetDomain
    totals: Totals = field(default_factory=Totals)
    what_if: tuple[Change, ...] = ()
    calibration: Calibration | None = None
    summer: Summer | None = None  # a request with totals gets one before its tasks run
    device: Device = field(default_factory=Device)
    joins: Sequence[JoinedTable] = ()  # a request has them once its rows are gathered
    only_target: str | None = None  # see `by_target`

    @property
    def origin(self) -> int | None:
        """The first time step to forecast, if the user gave one."""
        if self.origin_time is None:
            return None
        step = self.grid.step_from(self.origin_time)
        is_after_calendar = self.grid.last_step is not None and step > self.grid.last_step
        return step if is_after_calendar else int(self.grid.steps(np.array([self.origin_time]), "--origin")[0])

    @property
    def data(self) -> DataSettings:
        """The settings for reading this request's files, which may differ from those of training in `job.data`."""
        return self.source.data

    @property
    def output(self) -> Output:
        """The description by which the model's predictions are read."""
        output = kind_of(self.job).output()
        return output if self.only_target is None else replace(output, targets=[self.only_target])

    def by_target(self) -> list["ForecastRequest"]:
        """Return a request for each target of series, by which its part of `Output.split` is rounded and read."""
        if not self.data.has_several_targets:
            return [self]
        domains = zip(self.data.targets, self.domain.parts, strict=True)
        return [replace(self, only_target=target, domain=domain) for target, domain in domains]

    @property
    def may_use_gpu(self) -> bool:
        """Whether the job's settings let the model forecast on a GPU. Trees never do."""
        return bool(self.job.scale.use_gpu) and kind_of(self.job).framework == "torch"

    def calibrate(self, predictions: np.ndarray) -> np.ndarray:
        """Stretch the intervals of the predictions, if the request has a calibration."""
        if self.calibration is None:
            return predictions
        output = self.output
        stretched = self.calibration.applied(output.without_mean(predictions), output.levels, self.data.transformation)
        return output.with_quantiles(predictions, self.domain.clipped(stretched))

    def round(self, predictions: np.ndarray) -> np.ndarray:
        """Round the quantiles of counts. This comes last, since calibration and totals need the finer values."""
        output = self.output
        if not output.quantiles:
            return predictions
        return output.with_quantiles(predictions, self.domain.rounded(output.without_mean(predictions)))

    def last_observed_step(self, buckets: Buckets) -> int:
        """Find the last time step at which any series has a target."""
        if not buckets.times.has_targets:
            raise InputError(f"The target {self.data.shown_target} is empty in every row. Check --data.")
        return self.grid.step_from(buckets.times.last_observed)


@dataclass(frozen=True)
class ForecastSummary:
    """Tells what one task, or the whole command, did and did not forecast."""

    forecast: int  # the number of series, or of a table's rows, that got a forecast
    inside_training: int  # how many of those have their origin in the period that the model was trained on
    skipped: pa.Table  # a row for each series without a forecast: its keys, `reason` and `supply`
    findings: Findings = field(default_factory=Findings)
    unseen: list[dict[str, pa.Array]] = field(default_factory=list)  # the labels that training did not see, by column
    files: list[str] = field(default_factory=list)  # the names of the files that were written
    groups: int | None = None  # how many totals those files have in place of series
    in_the_past: int = 0  # how many forecasts begin before the last target of all series
    earliest: tuple[int, str] = (AFTER_ALL, "")  # the earliest origin of those, and the name of its series
    new_series: list[pa.Table] = field(default_factory=list)  # the keys of those that training did not see
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def combine(cls, summaries: list["ForecastSummary"]) -> "ForecastSummary":
        """Add up the summaries of several parts of the work."""
        return cls(
            forecast=sum(summary.forecast for summary in summaries),
            inside_training=sum(summary.inside_training for summary in summaries),
            skipped=pa.concat_tables(summary.skipped for summary in summaries),
            findings=sum((summary.findings for summary in summaries), Findings()),
            unseen=[labels for summary in summaries for labels in summary.unseen],
            files=[name for summary in summaries for name in summary.files],
            in_the_past=sum(summary.in_the_past for summary in summaries),
            earliest=min(summary.earliest for summary in summaries),
            new_series=[keys for summary in summaries for keys in summary.new_series],
        )


def load_usable_model(folder: Location) -> SavedModel:
    """Load the model, and refuse one whose code or library is not installed."""
    saved = SavedModel.load(folder)
    kind_of(saved.job).require_usable()
    return saved


def request_series_forecasts(model: Location, out: Location, options: PredictOptions) -> ForecastRequest:
    """Check the arguments of `predict` for series, as far as that needs no cluster."""
    saved = load_usable_model(model)
    options.totals.require_possible(saved.job)
    data = reading_settings(saved, model, options.data, options.overrides)
    return _build_request(saved, model, options.totals.with_group_columns(data), out, options)


def request_table_predictions(model: Location, out: Location, options: PredictOptions) -> ForecastRequest:
    """Check the arguments of `predict` for a table. Every row gets a prediction, whatever its target or the filters."""
    saved = load_usable_model(model)
    options.totals.require_possible(saved.job)
    if options.what_if:
        raise InputError("--what-if is for series. For a table, give the changed rows with --data.")
    data = reading_settings(saved, model, options.data, options.overrides)
    if options.origin is not None and not data.time:
        raise InputError("--origin needs a time column, and this table has none. Leave it out.")
    return _build_request(saved, model, table_input_settings(saved, data), out, options)


def table_input_settings(saved: SavedModel, data: DataSettings) -> DataSettings:
    """Narrow the settings for reading a table to the model's inputs, and widen them to all rows."""
    inputs = {"features": saved.features, "categoricals": categorical_inputs(data)}
    return data.model_copy(update=inputs | {"target": None, "filters": {}})


def _build_request(
    saved: SavedModel, model: Location, data: DataSettings, out: Location, options: PredictOptions
) -> ForecastRequest:
    origin, totals = options.origin, options.totals
    what_if = tuple(Change.parse(text, saved) for text in options.what_if)
    selection = Selection.for_forecasts(data, None if origin is None else str(origin))
    source = open_source(saved, data, selection, out, dict.fromkeys(totals.by, "--total-by"))
    grid = saved.card.grid
    origin_time = parse_origin(origin, source, grid)
    return ForecastRequest(model, saved.job, grid, source, origin_time, out, saved.domain, totals, what_if)


def parse_origin(origin: TimeValue | None, source: Source, grid: TimeGrid) -> int | None:
    """Convert `--origin` to a time, and refuse one that is no step."""
    if origin is None:
        return None
    times = source.parse_time(origin, "--origin")
    if grid.last_step is None:  # or else the data may yet add it to the calendar
        grid.steps(times, "--origin")
    return int(times[0])


def open_source(
    saved: SavedModel,
    data: DataSettings,
    selection: Selection,
    out: Location,
    flags: Mapping[str, str],
    listing: Listing | None = None,
) -> Source:
    """Inspect the files that a trained model is to read, and refuse times of another type or zone than in training.

    `flags` says which columns a flag of the command has named, and not the job. A `listing` takes the place of the
    files.
    """
    job, grid = saved.job, saved.card.grid
    # New series come with their future alone.
    optional = [*data.target_columns, *Inputs.of(job.data).unknown] if job.window.min_encoder_length == 0 else []
    try:
        source = inspect_source(data, selection, [Location.of(job.storage), out], saved.card.formats, optional, listing)
    except MissingColumn as error:
        raise MissingColumn(error.origin, error.column, flags.get(error.column, error.setting), error.advice) from None
    if data.layout == "wide":
        trained_ids = set(saved.series[f"label:{SERIES_ID}"].to_pylist())
        parts = [wide_layout.with_trained_series_ids(part, trained_ids, job.data.weight) for part in source.parts]
        source = replace(source, parts=[part for part in parts if part.bands])
    has_integer_times = grid.has_integer_times
    if source.clock != (has_integer_times, grid.zone):
        trained = "integers" if has_integer_times else f"dates in {grid.zone or 'no time zone'}"
        found = source.id_types.field(data.time_column).type
        raise InputError(
            f"The time column {data.time_column!r} is {found}, but training had {trained}. Convert it, or say how to "
            "read it by adding data.time_format=... or data.time_zone=... to the command."
        )
    return source


def reading_settings(
    saved: SavedModel, model: Location, paths: list[str] | None, overrides: Sequence[str]
) -> DataSettings:
    """Build the settings for reading a command's files: the run's own, with the command's paths and overrides.

    The overrides may only say how the files are written, such as the format of their dates.
    """
    _require_only_reading_keys(overrides)
    job, grid = saved.job, saved.card.grid
    settings = job.data.model_dump() | job.data.converted_paths(lambda path: Location.of(path).with_keys_of(model).uri)
    settings["version"] = None  # the latest of a Delta or Iceberg table, unless an override names another
    if saved.card.formats.time == "fiscal":
        settings["time_format"] = "fiscal"
    elif grid.has_integer_times and job.data.time:  # in a small file, integers could be mistaken for dates
        settings["time_format"] = "integer"
    for override in overrides:
        apply_override({"data": settings}, override)
    if settings["snap_times"] != "none" and settings["frequency"] is None:
        settings["frequency"] = grid.frequency
    data = replace_data_settings(job, **settings).data
    return data.model_copy(update={"path": paths or settings["path"], "weight": None})


def _require_only_reading_keys(overrides: Sequence[str]) -> None:
    allowed = DataSettings.keys_marked(Affects.READING)
    for override in overrides:
        key = override.partition("=")[0]
        if not key.startswith("data.") or key.split(".")[1] not in allowed:
            choices = suggest(key, [f"data.{name}" for name in allowed], "settings that can")
            raise InputError(f"{key} cannot change for a forecast. {choices}")
