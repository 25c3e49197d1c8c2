"""`predict`: rows are gathered by series as for training, and each bucket is forecast by one task."""

import uuid
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.csv

from raypipe.data.cache import write_parquet
from raypipe.data.filters import Selection
from raypipe.data.gather import Buckets, RunStage, in_pieces, scattered
from raypipe.data.series import name_series
from raypipe.data.source import Source, clock_of, inspect_source
from raypipe.data.tiles import LongSeries, set_long_series_apart
from raypipe.data.timegrid import TimeValue, parse_time
from raypipe.errors import InputError
from raypipe.forecast import output
from raypipe.forecast.windows import NO_KNOWN_INPUTS, ForecastWindows, forecast_windows
from raypipe.job import DataSettings, Job, unclaimed
from raypipe.models.saved import SavedModel, read_card
from raypipe.storage import Location
from raypipe.terminal import Terminal

_STEPS_A_BATCH = 30_000  # windows times their length
_EXAMPLES = 5


@dataclass(frozen=True)
class Request:
    model: Location
    job: Job
    data: DataSettings
    source: Source
    origin: int | None
    out: Location

    @classmethod
    def checked(cls, model: Location, out: Location, paths: list[str] | None, origin: TimeValue | None) -> "Request":
        """All the checks that need no cluster."""
        saved = SavedModel.load(model)
        job, grid = saved.job, saved.card.grid
        paths = paths or [Location.of(path).with_keys_of(model).uri for path in job.data.paths]
        data = job.data.model_copy(update={"path": paths, "weight": None})
        output.require_ours(out)
        source = inspect_source(
            data,
            Selection.for_forecasts(data, None if origin is None else str(origin)),
            ignored=[Location.of(job.storage), out],
        )
        time_type = source.id_types.field(data.time).type
        if clock_of(time_type) != (grid.unit == "integer", grid.zone):
            trained = "integers" if grid.unit == "integer" else f"dates in {grid.zone or 'no time zone'}"
            raise InputError(f"The time column {data.time!r} is {time_type}, but training had {trained}. Convert it.")
        step = None
        if origin is not None:
            step = int(grid.steps(parse_time(origin, grid.unit == "integer", grid.zone, "--origin"), "--origin")[0])
        return cls(model, job, data, source, step, out)


@dataclass(frozen=True)
class Outcome:
    forecast: int
    inside_training: int  # series whose origin lies in the period they were trained on
    skipped: pa.Table  # keys and `reason`

    @classmethod
    def of_all(cls, parts: list["Outcome"]) -> "Outcome":
        return cls(
            sum(part.forecast for part in parts),
            sum(part.inside_training for part in parts),
            pa.concat_tables(part.skipped for part in parts),
        )


def _quantiles(saved: SavedModel, windows: ForecastWindows) -> np.ndarray:
    import torch

    from raypipe.models.tensors import as_tensors, forecast

    job, ready = saved.job, windows.ready
    device = "cuda" if job.scale.use_gpu and torch.cuda.is_available() else "cpu"
    network = saved.network().to(device)
    size = max(1, _STEPS_A_BATCH // (job.window.max_encoder_length + job.window.max_prediction_length))
    with torch.inference_mode():
        batches = (as_tensors(windows.cut(ready[start : start + size]), device) for start in range(0, len(ready), size))
        return np.concatenate([forecast(network, batch, job.data.transformation).cpu().numpy() for batch in batches])


def _forecast_part(
    task: tuple[int, LongSeries | None], request: Request, buckets: Buckets, staging: Location
) -> Outcome | None:
    """A part is the bucket of that number, or a long series."""
    (number, long), window = task, request.job.window
    if long:
        origin = long.last + 1 if request.origin is None else request.origin
        table = long.rows_around(origin, window.max_encoder_length, window.max_prediction_length)
    elif (table := buckets.read([number])) is None:
        return None
    hashes = table["hash"].to_numpy()
    saved = SavedModel.load(request.model, (int(hashes.min()), int(hashes.max())))
    is_scaled = hashes[0] in saved.series.drop_null()["hash"].to_numpy()
    scales = long.scales_before(origin) if long and not is_scaled else None
    forecasts, outcomes = [], []
    for piece in in_pieces(table, request.data, saved.card.grid):
        windows = forecast_windows(piece, saved, request.data, request.origin, scales)
        ready, origins = windows.ready, windows.origins[windows.ready]
        if len(ready):
            keys, quantiles = windows.keys.take(ready), _quantiles(saved, windows)
            forecasts.append(
                output.forecast_table(saved.job, saved.card.grid, request.source.id_types, keys, origins, quantiles)
            )
        skipped = windows.keys.append_column("reason", pa.array(windows.reasons, pa.string()))
        inside = int((origins <= windows.last_trained[ready]).sum())
        outcomes.append(Outcome(len(ready), inside, skipped.filter(windows.reasons != "")))
    if forecasts:  # a retried task replaces its own part
        write_parquet(pa.concat_tables(forecasts), staging / output.part_name(number))
    return Outcome.of_all(outcomes)


def write_forecasts(request: Request, read_stage: RunStage, forecast_stage: RunStage) -> Outcome:
    """What `out` held before stays until the new forecasts are whole."""
    staging = request.out / f"_staging-{uuid.uuid4().hex}"
    try:
        with scattered(request.source, request.data, request.out, read_stage) as buckets:
            buckets, long_series = set_long_series_apart(
                buckets, request.data, read_card(request.model).grid, read_stage
            )
            work = partial(_forecast_part, request=request, buckets=buckets, staging=staging)
            tasks = list(enumerate([None] * buckets.count + long_series))
            parts = [part for part in forecast_stage("forecast", work, tasks) if part]
        outcome = Outcome.of_all(parts)
        if not outcome.forecast:
            raise _nothing_to_forecast(request, outcome.skipped, buckets)
        if len(outcome.skipped):
            sink = pa.BufferOutputStream()
            pyarrow.csv.write_csv(skipped_series(outcome.skipped, request.data), sink)
            (staging / output.SKIPPED).write(sink.getvalue())
        output.replace_forecasts(staging, request.out)
        return outcome
    finally:
        staging.remove()


def skipped_series(skipped: pa.Table, data: DataSettings) -> pa.Table:
    return skipped.drop_columns("hash").rename_columns([*data.group_ids, unclaimed("reason", data.group_ids)])


def _reason_lines(skipped: pa.Table) -> Iterator[str]:
    reasons = skipped["reason"].to_numpy()
    for reason, count in Counter(reasons).most_common():
        names = ", ".join(name_series(skipped, row) for row in np.flatnonzero(reasons == reason)[:_EXAMPLES])
        yield f"  {count:,} with {reason}: {names}{', ...' * (count > _EXAMPLES)}"


def _nothing_to_forecast(request: Request, skipped: pa.Table, buckets: Buckets) -> InputError:
    card = read_card(request.model)
    lines = ["No series can be forecast:", *_reason_lines(skipped)]
    if NO_KNOWN_INPUTS in skipped["reason"].to_pylist():
        horizon = request.job.window.max_prediction_length
        latest = card.grid.show(card.grid.steps_from(np.array([buckets.times.last]))[0] + 1 - horizon)
        lines.append(
            f"The model needs {', '.join(request.data.known_columns)} for the {horizon} steps it forecasts. Add "
            f"rows with these columns and an empty {request.data.target!r}, or forecast from within the data "
            f"with --origin {latest} or earlier."
        )
    else:
        lines.append("Give longer histories with --data, or choose another --origin.")
    return InputError("\n".join(lines))


def say_outcome(outcome: Outcome, request: Request, terminal: Terminal) -> None:
    if outcome.inside_training:
        terminal.warn(
            f"The origin lies inside the training period of {outcome.inside_training:,} series. The model has "
            "seen what it forecasts there, so its errors will look smaller than they are."
        )
    if len(outcome.skipped):
        terminal.warn(
            f"{len(outcome.skipped):,} series have no forecast; {(request.out / output.SKIPPED).shown()} lists them."
        )
        for line in _reason_lines(outcome.skipped):
            terminal.say(line)
    terminal.say(f"Forecasts for {outcome.forecast:,} series are in {request.out.shown()}.")
