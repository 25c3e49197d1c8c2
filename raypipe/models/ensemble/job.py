"""The job of an ensemble, which reads in one pass all that its members need."""

from collections.abc import Sequence
from typing import Any

import pyarrow.compute as pc

from raypipe.dataset.target.derived_inputs import longest_lag, model_inputs
from raypipe.job import Job
from raypipe.job.data import CATEGORICAL_ROLES, REAL_ROLES
from raypipe.models.ensemble.settings import ENSEMBLE
from raypipe.models.kind import kind_of
from raypipe.models.saved import SavedModel

INPUT_KEYS = (*CATEGORICAL_ROLES, *REAL_ROLES, "calendar")
# The keys under `data` by which a member turns rows into its own windows.
OWN_KEYS = (*INPUT_KEYS, "holidays", "lags", "season", "normalize", "transformation", "max_gap", "domain")


def ensemble_job(members: Sequence[SavedModel], name: str, storage: str, path: str | list[str] | None) -> Job:
    """Make the job of an ensemble of these members, on the data at `path`.

    It has the longest history, and the shortest validation period, which no member has trained on.
    """
    jobs = [member.job for member in members]
    trained_longest = max(members, key=lambda member: pc.max(member.series["last_trained"]).as_py())
    may_use_gpu = any(job.scale.use_gpu and kind_of(job).framework == "torch" for job in jobs)
    return Job(
        name=name,
        storage=storage,
        data=_shared_data(members) | {"path": path},
        window={
            "max_encoder_length": max(job.window.max_encoder_length for job in jobs),
            "min_encoder_length": max(job.window.min_encoder_length for job in jobs),
            "max_prediction_length": jobs[0].window.max_prediction_length,
        },
        # `keep: best` says that the validation period chose the weights, so `evaluate` warns of folds in it.
        validation=trained_longest.job.validation.model_dump(include={"length", "start", "align"}) | {"keep": "best"},
        model={"kind": ENSEMBLE, "members": jobs},
        scale={"use_gpu": "auto" if may_use_gpu else False, "max_wait": jobs[0].scale.max_wait},
    )


def _shared_data(members: Sequence[SavedModel]) -> dict[str, Any]:
    each = [member.job.data.model_dump() for member in members]
    data: dict[str, Any] = each[0] | {"max_gap": None, "normalize": "series"}
    data["join"] = max((one["join"] for one in each), key=len)
    for key in (*INPUT_KEYS, "static_path"):
        data[key] = list(dict.fromkeys(value for one in each for value in one[key]))
    for kind in ("categoricals", "reals"):
        known, unknown = f"time_varying_known_{kind}", f"time_varying_unknown_{kind}"
        data[unknown] = [column for column in data[unknown] if column not in data[known]]
    for key in ("holidays", "weight", "static_keys"):
        data[key] = next((one[key] for one in each if one[key]), data[key])
    data["season"] = next((one["season"] for one in each if isinstance(one["season"], int)), None)
    if len({one["transformation"] for one in each}) > 1:
        data["transformation"] = "none"
    # Of a very long series, a forecast reads only as far back as the job's history and lags reach.
    reach = max(longest_lag(model_inputs(member.job, member.encoders.profile)) for member in members)
    return data | {"lags": {members[0].job.data.target_column: [reach]} if reach else {}}
