"""The windows of an ensemble. Each member prepares the shared rows in its own way, as it would alone."""

from dataclasses import dataclass, replace

import numpy as np
from typing_extensions import override

from raypipe.dataset.packing import Arrays
from raypipe.dataset.series import SeriesRows, format_series_key
from raypipe.errors import InputError
from raypipe.forecast.request import ForecastRequest
from raypipe.forecast.windows import NO_KNOWN_INPUTS, ForecastWindows, Origin, build_forecast_windows
from raypipe.models.ensemble.job import OWN_KEYS
from raypipe.models.ensemble.packing import unpack_members, with_prefix
from raypipe.models.saved import SavedModel
from raypipe.windows.cut import Cutter


@dataclass(frozen=True)
class _MembersCutter(Cutter):
    """Cuts each member's batch from that member's own block, and puts them all in one."""

    members: list[ForecastWindows]

    @override
    def cut_at(self, block: Arrays, segments: np.ndarray, origins: np.ndarray, earliest: np.ndarray) -> Arrays:
        batch: Arrays = {}
        for number, member in enumerate(self.members):
            batch |= with_prefix(number, member.cut(segments))
        return batch


def build_ensemble_windows(
    rows: SeriesRows, saved: SavedModel, request: ForecastRequest, origin: Origin, own_scales: np.ndarray | None = None
) -> ForecastWindows:
    """Do what `build_forecast_windows` does, for an ensemble. A series is skipped if any member would skip it."""
    shared = replace(build_forecast_windows(rows, saved, request, origin, own_scales), block={})
    members = []
    for member in unpack_members(saved):
        if own_scales is not None and member.job.data.transformation != saved.job.data.transformation:
            raise InputError(
                f"The series {format_series_key(rows.keys, 0)} is very long, and a member has not trained on it. The "
                "members must then agree in data.transformation. Train them so, or train all of them on that series."
            )
        members.append(build_forecast_windows(rows, member, _request_of(member, request), origin, own_scales))

    reasons, needed = shared.skip_reasons.copy(), shared.needed_data.copy()
    for windows in members:
        is_newly_skipped = windows.is_skipped & (reasons == "")
        reasons[is_newly_skipped] = windows.skip_reasons[is_newly_skipped]
        needed[is_newly_skipped] = windows.needed_data[is_newly_skipped]
        # A new series whose rows end early begins earlier, but only for a member that takes known inputs.
        begins_apart = (windows.origins != shared.origins) & (reasons == "")
        reasons[begins_apart] = NO_KNOWN_INPUTS
        needed[begins_apart] = f"{', '.join(request.data.known_columns)} to the end of the other series' horizon"
    last_trained = np.max([windows.last_trained for windows in members], axis=0)
    return replace(
        shared, skip_reasons=reasons, needed_data=needed, last_trained=last_trained, cutter=_MembersCutter(members)
    )


def _request_of(member: SavedModel, request: ForecastRequest) -> ForecastRequest:
    """Narrow the ensemble's request down to one member's inputs and settings."""
    data = request.data.model_copy(update={key: getattr(member.job.data, key) for key in OWN_KEYS})
    source = replace(request.source, reader=replace(request.source.reader, data=data))
    what_if = tuple(change for change in request.what_if if change.column in data.known_columns)
    return replace(request, job=member.job, source=source, what_if=what_if)
