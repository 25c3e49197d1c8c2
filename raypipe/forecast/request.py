"""What `predict` is asked for, once checked, and what comes of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa

from raypipe.data import wide
from raypipe.data.filters import Selection
from raypipe.data.findings import Findings
from raypipe.data.source import Source, inspect_source
from raypipe.data.timegrid import TimeGrid, TimeValue
from raypipe.errors import InputError, suggest
from raypipe.forecast import output
from raypipe.job import Job, with_data
from raypipe.job_data import READING_KEYS, SERIES_ID, DataSettings
from raypipe.job_file import apply_override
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
    def checked(
        cls,
        model: Location,
        out: Location,
        paths: list[str] | None,
        origin: TimeValue | None,
        overrides: Sequence[str] = (),
    ) -> "Request":
        """All the checks that need no cluster."""
        saved = SavedModel.load(model)
        job, grid = saved.job, saved.card.grid
        job.model.require_usable(job)
        data = _reading_settings(job, grid, model, overrides)
        data = data.model_copy(update={"path": paths or data.path, "weight": None})
        if data.layout == "table":
            data = data.model_copy(update={"features": saved.features, "target": None, "filters": {}})
            if origin is not None and not data.time:
                raise InputError("--origin needs a time column, and this table has none. Leave it out.")
        output.require_ours(out)
        selection = Selection.for_forecasts(data, None if origin is None else str(origin))
        source = inspect_source(data, selection, [Location.of(job.storage), out], saved.card.habits)
        if data.layout == "wide":
            ids = set(saved.series[f"label:{SERIES_ID}"].to_pylist())
            parts = [wide.as_trained(part, ids, job.data.weight) for part in source.parts]
            source = replace(source, parts=[part for part in parts if part.bands])
        if source.clock != (grid.unit == "integer", grid.zone):
            trained = "integers" if grid.unit == "integer" else f"dates in {grid.zone or 'no time zone'}"
            found = source.id_types.field(data.time).type
            raise InputError(
                f"The time column {data.time!r} is {found}, but training had {trained}. Convert it, or say how to "
                "read it by adding data.time_format=... or data.time_zone=... to the command."
            )
        step = None if origin is None else int(grid.steps(source.parse_time(origin, "--origin"), "--origin")[0])
        return cls(model, job, grid, source, step, out)


def _reading_settings(job: Job, grid: TimeGrid, model: Location, overrides: Sequence[str]) -> DataSettings:
    """The run's, with what the command says of other files' spelling."""
    for key in (each.partition("=")[0] for each in overrides):
        if not key.startswith("data.") or key.split(".")[1] not in READING_KEYS:
            choices = suggest(key, [f"data.{each}" for each in READING_KEYS], "settings that can")
            raise InputError(f"{key} cannot change for a forecast. {choices}")
    data = job.data.model_dump()
    for key, paths in (("path", job.data.paths), ("static_path", job.data.static_path)):
        data[key] = [Location.of(path).with_keys_of(model).uri for path in paths]
    if grid.unit == "integer" and job.data.time:  # a few counts may look like dates
        data["time_format"] = "integer"
    for override in overrides:
        apply_override({"data": data}, override)
    return with_data(job, **data).data


@dataclass(frozen=True)
class Outcome:
    forecast: int  # series, or the rows of a table
    inside_training: int  # series whose origin lies in the period they were trained on
    skipped: pa.Table  # keys, `reason` and `supply`
    findings: Findings = field(default_factory=Findings)
    unseen: list[dict[str, pa.Array]] = field(default_factory=list)  # labels

    @classmethod
    def of_all(cls, parts: list["Outcome"]) -> "Outcome":
        return cls(
            sum(part.forecast for part in parts),
            sum(part.inside_training for part in parts),
            pa.concat_tables(part.skipped for part in parts),
            sum((part.findings for part in parts), Findings()),
            [each for part in parts for each in part.unseen],
        )
