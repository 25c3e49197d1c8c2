"""Warm starts: `train.init_from` begins training from the weights of an earlier run, called the parent."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raypipe.dataset.cache import Cache
from raypipe.dataset.inheritance import parent_model
from raypipe.dataset.packing import Arrays
from raypipe.errors import InputError
from raypipe.job import Job
from raypipe.job.job import replace_data_settings
from raypipe.job.model import MeanAndQuantileSettings
from raypipe.job.section import Affects, Tag
from raypipe.models.kind import kind_of
from raypipe.models.saved import SavedModel
from raypipe.storage.location import Location, portable_path
from raypipe.storage.parquet import read_parquet
from raypipe.storage.run_folder import RunFolder, has_model
from raypipe.timeline.grid import TimeGrid

_SKIP_SERIES = (0, 0)  # a range of series hashes, for loading a model without its table of series


def inherit_network(job: Job) -> Job:
    """Fill in the model settings that the job leaves out from the run of `train.init_from`, if there is one.

    Raises InputError if the result is not the same network as that run's.
    """
    parent_folder = parent_model(job)
    if parent_folder is None:
        return job
    if kind_of(job).framework != "torch":
        raise InputError("train.init_from does not apply to xgboost, whose trees cannot be trained again. Remove it.")
    parent = SavedModel.load(parent_folder, hashes=_SKIP_SERIES)
    job = replace_data_settings(job)
    job.model = kind_of(job).settings_for_retraining(parent)
    pairs = _settings_that_must_match(parent, job)
    changes = [f"  {key}: was {was!r}, is now {now!r}" for key, (was, now) in pairs.items() if was != now]
    if changes:
        raise InputError("\n".join(["The run of train.init_from has another network:", *changes, "Use its settings."]))
    return job


def _settings_that_must_match(parent: SavedModel, job: Job) -> dict[str, tuple[Any, Any]]:
    """Return the parent's value and the job's value of each setting that shapes the network."""
    pairs: dict[str, tuple[Any, Any]] = {}
    for key in job.data.keys_marked(Tag.NETWORK_INPUT):
        pairs[f"data.{key}"] = getattr(parent.job.data, key), getattr(job.data, key)

    before = kind_of(parent.job).settings_for_retraining(parent).model_dump(mode="json")
    now = job.model.model_dump(mode="json")
    free_keys = ("dropout", "loss_scale", "tweedie_power", *job.model.keys_marked(Affects.NOTHING))
    has_dispersion = "negative_binomial" in (before.get("loss"), now.get("loss"))  # an output of its own
    if isinstance(job.model, MeanAndQuantileSettings) and not has_dispersion:
        free_keys += ("loss",)
    for key in now | before:
        if key not in free_keys:
            pairs[f"model.{key}"] = before.get(key), now.get(key)

    if not kind_of(job).weights_fit_any_window or _encoder_length_varies(parent.job) != _encoder_length_varies(job):
        pairs["window"] = parent.job.window.model_dump(exclude={"stride"}), job.window.model_dump(exclude={"stride"})
    return pairs


def _encoder_length_varies(job: Job) -> bool:
    return job.window.min_encoder_length < job.window.max_encoder_length


def copy_parent_model(job: Job, folder: RunFolder) -> None:
    """Copy the model of `train.init_from` into the run's folder, so that the run does not depend on the earlier one."""
    source = parent_model(job)
    if source and source != folder.parent_model:
        SavedModel.load(source).save(folder.parent_model)


def require_same_parent(stored: dict[str, Any], job: Job, folder: RunFolder) -> None:
    """Refuse to resume a run if `train.init_from` names another model than the one that the run began from.

    It is no error if the earlier run has been moved, deleted or trained further.
    """
    was = stored["train"].get("init_from")
    now = job.train.init_from
    if now is None or was == portable_path(now):
        return
    named = RunFolder(Location.of(now).with_keys_of(folder.root))
    is_its_refit = named.refit.root.uri == folder.root.uri
    named_model = named.model if is_its_refit else named.final_model()
    if not has_model(named_model):
        return
    named_identity = SavedModel.load(named_model, hashes=_SKIP_SERIES).identity
    kept_identity = SavedModel.load(folder.parent_model, hashes=_SKIP_SERIES).identity
    if named_identity != kept_identity:
        raise InputError(
            f"The run in {folder.root.shown()} began from {was}, not from {named_model.parent.shown()}. "
            "Go back to that train.init_from to resume it, or start a new run with name=ANOTHER."
        )


def trained_series(job: Job, cache: Cache, grid: TimeGrid) -> pa.Table:
    """Return the table of series to save with the model, which says up to which step each series was trained on.

    With `train.init_from`, that is the later of the two runs' steps. Otherwise a period that only the earlier run
    trained on could be mistaken for unseen test data.
    """
    series = read_parquet(cache.series_file)
    if not job.train.init_from:
        return series
    parent = SavedModel.load(RunFolder.of(job).parent_model)
    parent_grid = parent.card.grid
    if grid.has_integer_times != parent_grid.has_integer_times:  # integer times and dates cannot be compared
        return series
    parent_times = parent_grid.times(parent.series["last_trained"].to_numpy())  # [parent's series]
    parent_steps = pa.array(grid.steps_from(parent_times + 1) - 1)  # the last step of this grid up to each time
    row_in_parent = pc.index_in(series["hash"], parent.series["hash"])  # [series], null for a new one
    last_trained = pc.max_element_wise(series["last_trained"], parent_steps.take(row_in_parent))
    return series.set_column(series.schema.get_field_index("last_trained"), "last_trained", last_trained)


def has_seen_validation(job: Job, cache: Cache, grid: TimeGrid) -> bool:
    """Check whether the run of `train.init_from` trained on times that this job holds out for validation."""
    if job.train.init_from is None or job.validation.length == 0:
        return False
    in_either_run = trained_series(job, cache, grid)["last_trained"]
    in_this_run = read_parquet(cache.series_file)["last_trained"]
    return not in_either_run.equals(in_this_run)


def load_parent_weights(job: Job, folder: RunFolder, fresh: Arrays) -> Arrays:
    """Load the earlier run's weights, in the shapes of the new network's weights `fresh`.

    An embedding table gains a row of zeros for each new label, since the earlier model used zeros for such labels.
    """
    weights = kind_of(job).parent_weights(SavedModel.load(folder.parent_model, hashes=_SKIP_SERIES))
    for name in fresh | weights:
        old_shape = weights[name].shape if name in weights else None
        new_shape = fresh[name].shape if name in fresh else None
        if old_shape == new_shape:
            continue
        if not old_shape or not new_shape or old_shape[1:] != new_shape[1:] or old_shape > new_shape:
            raise InputError(
                f"The weight {name} is {old_shape} in the run of train.init_from, and {new_shape} now. "
                "Use its settings."
            )
        new_rows = np.zeros_like(fresh[name][old_shape[0] :])
        weights[name] = np.concatenate([weights[name], new_rows])
    return weights
