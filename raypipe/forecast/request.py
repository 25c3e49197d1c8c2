"""What `predict` is asked for, once checked, and what comes of it."""

from dataclasses import dataclass, replace

import pyarrow as pa

from raypipe.data import wide
from raypipe.data.filters import Selection
from raypipe.data.source import Source, inspect_source
from raypipe.data.timegrid import TimeGrid, TimeValue, parse_time
from raypipe.errors import InputError
from raypipe.forecast import output
from raypipe.job import Job
from raypipe.job_data import SERIES_ID, DataSettings
from raypipe.models.saved import SavedModel
from raypipe.storage import Location


@dataclass(frozen=True)
class Request:
    model: Location
    job: Job
    grid: TimeGrid
    source: Source
    origin: int | None
    out: Location

    @property
    def data(self) -> DataSettings:
        return self.source.data

    @classmethod
    def checked(cls, model: Location, out: Location, paths: list[str] | None, origin: TimeValue | None) -> "Request":
        """All the checks that need no cluster."""
        saved = SavedModel.load(model)
        job, grid = saved.job, saved.card.grid
        job.model.require_usable(job)
        paths = paths or [Location.of(path).with_keys_of(model).uri for path in job.data.paths]
        data = job.data.model_copy(update={"path": paths, "weight": None})
        if data.layout == "table":
            data = data.model_copy(update={"features": saved.features, "target": None, "filters": {}})
            if origin is not None and not data.time:
                raise InputError("--origin needs a time column, and this table has none. Leave it out.")
        output.require_ours(out)
        selection = Selection.for_forecasts(data, None if origin is None else str(origin))
        source = inspect_source(data, selection, ignored=[Location.of(job.storage), out])
        if data.layout == "wide":
            ids = set(saved.series[f"label:{SERIES_ID}"].to_pylist())
            parts = [wide.as_trained(part, ids, job.data.weight) for part in source.parts]
            source = replace(source, parts=[part for part in parts if part.bands])
        if source.clock != (grid.unit == "integer", grid.zone):
            trained = "integers" if grid.unit == "integer" else f"dates in {grid.zone or 'no time zone'}"
            found = source.id_types.field(data.time).type
            raise InputError(f"The time column {data.time!r} is {found}, but training had {trained}. Convert it.")
        step = None if origin is None else int(grid.steps(parse_time(origin, *source.clock, "--origin"), "--origin")[0])
        return cls(model, job, grid, source, step, out)


@dataclass(frozen=True)
class Outcome:
    forecast: int  # series, or the rows of a table
    inside_training: int  # series whose origin lies in the period they were trained on
    skipped: pa.Table  # keys and `reason`

    @classmethod
    def of_all(cls, parts: list["Outcome"]) -> "Outcome":
        return cls(
            sum(part.forecast for part in parts),
            sum(part.inside_training for part in parts),
            pa.concat_tables(part.skipped for part in parts),
        )
