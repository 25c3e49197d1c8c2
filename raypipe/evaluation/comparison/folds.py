"""Checks that runs on series can be compared, and chooses the origins that they share."""

from dataclasses import dataclass

import numpy as np

from raypipe.dataset.gather import Buckets
from raypipe.errors import InputError
from raypipe.evaluation.periods import MAX_DEFAULT_FOLDS, Periods
from raypipe.forecast.request import ForecastRequest
from raypipe.forecast.windows import Origin


@dataclass(frozen=True)
class SharedFolds:
    """Says where each run forecasts from. The steps differ between runs whose data begins at different times."""

    origins: list[list[Origin]]  # [run][fold], the earliest first
    only_unseen: bool  # see `run_backtest`


def require_comparable(requests: dict[str, ForecastRequest]) -> None:
    """Refuse runs that do not forecast the same thing."""
    for request in requests.values():
        request.data.require_one_target("`raypipe compare`")
    (first_name, first), *others = requests.items()
    for name, other in others:
        facts: dict[str, list[object]] = {
            "data.frequency": [each.grid.frequency for each in (first, other)],
            "time zone": [each.grid.zone or "none" for each in (first, other)],
            "number of ids": [len(each.data.group_ids) for each in (first, other)],
        }
        if first.data.is_melted == other.data.is_melted:  # or else raypipe has named the columns of one
            facts["data.target"] = [each.data.target_column for each in (first, other)]
            facts["data.group_ids"] = [sorted(each.data.group_ids) for each in (first, other)]
        for what, (value, other_value) in reversed(facts.items()):
            if value != other_value:
                raise different_task_error(what, {first_name: value, name: other_value})


def different_task_error(what: str, values_by_run: dict[str, object]) -> InputError:
    """Build the error for runs that differ in what they forecast."""
    values = ", and ".join(f"{value} in {name}" for name, value in values_by_run.items())
    return InputError(
        f"The runs do not forecast the same thing: the {what} is {values}. Compare runs that agree in it, or score "
        "each with `raypipe evaluate`."
    )


def choose_folds(runs: list[tuple[ForecastRequest, Buckets, Periods]], horizon: int, count: int | None) -> SharedFolds:
    """Place origins one `horizon` apart, as late as every run can forecast from.

    Without a `count`, it takes as many as fit after all validation periods, or else after all training periods, and at
    least one.
    """
    last_time = min(
        int(request.grid.times(np.array([_latest_origin(request, buckets, horizon)]))[0])
        for request, buckets, _ in runs
    )
    last_origins = [request.grid.step_from(last_time) for request, _, _ in runs]

    def count_after(ends: list[float]) -> int:
        room = min(origin - end for origin, end in zip(last_origins, ends, strict=True))
        return int(np.ceil(max(room, 0) / horizon))

    unseen = count_after([max(periods.validation_end, periods.last_trained) for _, _, periods in runs])
    untrained = count_after([periods.last_trained for _, _, periods in runs])
    distances = horizon * np.arange(count or min(unseen or untrained or 1, MAX_DEFAULT_FOLDS))[::-1]
    if not any(periods.is_by_series for _, _, periods in runs):
        return SharedFolds([[Origin(int(last - each)) for each in distances] for last in last_origins], False)
    origins = []
    for (request, buckets, _), last in zip(runs, last_origins, strict=True):
        steps_back = request.last_observed_step(buckets) + 1 - last
        origins.append([Origin(steps_back=int(steps_back + each)) for each in distances])
    return SharedFolds(origins, only_unseen=count is None and unseen > 0)


def _latest_origin(request: ForecastRequest, buckets: Buckets, horizon: int) -> int:
    """A run with a longer horizon than the shared one may need inputs, or times, for the whole of its own."""
    origin = request.last_observed_step(buckets) + 1 - horizon
    if request.data.known_columns or request.grid.last_step is not None:
        last_row = request.grid.step_from(buckets.times.last)
        return min(origin, last_row + 1 - request.job.window.max_prediction_length)
    return origin
