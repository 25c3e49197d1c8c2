"""Made-up data, and raypipe's stages run in this process."""

import itertools

import numpy as np
import pandas as pd
import torch

from raypipe.commands.family import family_of
from raypipe.commands.prepare import check_source
from raypipe.dataset.cache import Cache
from raypipe.dataset.packing import unpack
from raypipe.executor import InProcessExecutor
from raypipe.forecast.outputs.folder import FolderDestination
from raypipe.forecast.publish import publish_forecasts
from raypipe.forecast.request import PredictOptions
from raypipe.job import Job
from raypipe.job.stored import stored_settings
from raypipe.models.kind import kind_of
from raypipe.models.saved import ModelCard, SavedModel
from raypipe.models.tensors import as_arrays
from raypipe.storage.location import Location
from raypipe.storage.parquet import read_parquet
from raypipe.storage.run_folder import RunFolder
from raypipe.windows.schedule import ScheduleTask

FIRST_DAY = pd.Timestamp("2024-01-01")
ALL_ROLES = {
    "group_ids": ["shop", "item"],
    "weight": "importance",
    "static_categoricals": ["shop", "region"],
    "static_reals": ["area"],
    "time_varying_known_categoricals": ["promotion"],
    "time_varying_known_reals": ["price"],
    "time_varying_unknown_categoricals": ["weather"],
    "time_varying_unknown_reals": ["visits", "sales"],
    "calendar": ["day_of_week"],
}


def sales_frame(lengths=(40, 33, 27, 40, 21, 36), seed=0):
    """Gapless daily series that all end on the same day, with a column for every role."""
    random = np.random.default_rng(seed)
    parts = []
    for number, length in enumerate(lengths):
        level = 5 + 4 * (number % 7)
        columns = {
            "shop": f"shop-{number // 2}",
            "item": number % 2 + 10,
            "date": FIRST_DAY + pd.to_timedelta(np.arange(max(lengths) - length, max(lengths)), "D"),
            "region": ["north", "south"][number // 2 % 2],
            "area": 100.0 + number,
            "promotion": random.choice(["none", "flyer", "tv"], length),
            "price": random.uniform(1, 3, length),
            "weather": random.choice(["sun", "rain"], length),
            "visits": random.normal(50, 10, length),
            "importance": random.uniform(0.5, 2, length),
            "sales": random.gamma(3, level / 3, length) * (random.random(length) > 0.1),
        }
        parts.append(pd.DataFrame(columns))
    return pd.concat(parts, ignore_index=True)


def write_files(frame, folder, files=3, seed=0):
    """The rows in a random order, spread over several files."""
    folder.mkdir(parents=True)
    shuffled = frame.sample(frac=1, random_state=seed)
    for number in range(files):
        shuffled.iloc[number::files].to_parquet(folder / f"part-{number}.parquet", index=False)
    return folder


def job_settings(folder, path, **sections):
    settings = {
        "name": "test",
        "storage": str(folder / "runs"),
        "data": {"path": str(path), "time": "date", "target": "sales", **ALL_ROLES},
        "window": {"min_encoder_length": 4, "max_encoder_length": 8, "max_prediction_length": 3},
        "model": {"hidden_size": 8, "hidden_continuous_size": 4, "attention_head_size": 2},
        "train": {"batch_size": 16},
    }
    for key, value in sections.items():
        settings[key] = settings.get(key, {}) | value if isinstance(value, dict) else value
    return settings


def job_for(frame, folder, files=3, shuffle=0, **sections):
    path = next(path for number in itertools.count() if not (path := folder / f"data-{number}").exists())
    return Job(**job_settings(folder, write_files(frame, path, files, shuffle), **sections))


def plain_job(frame, folder, data=None, **sections):
    """A job with no inputs but the target, on the series in the column `id`."""
    no_roles = dict.fromkeys(ALL_ROLES) | {"group_ids": ["id"], "time": "time", "target": "y", "normalize": "none"}
    return job_for(frame, folder, data=no_roles | (data or {}), **sections)


class Prepared:
    def __init__(self, job):
        self.job, self.source = job, check_source(job)
        self.cache = Cache.of(job, self.source)
        self.cache.begin(job, self.source)
        self.manifest = family_of(job).build_cache(job, self.source, self.cache, InProcessExecutor(), lambda _: None)
        self.series = read_parquet(self.cache.series_file)

    def block(self, number):
        return unpack(self.cache.block(self.manifest.blocks[number].name))

    def windows(self, split):
        """All windows of a split: an epoch in its order, or the validation."""
        schedule = kind_of(self.job).schedule(self.manifest)
        stop = schedule.plan.steps_per_epoch if split == "training" else int(schedule.validation_counts.sum())
        return schedule.cut(ScheduleTask(split, 0, stop), self.block)

    def keys(self, batch):
        """The group ids of each window, as tuples of text."""
        ids = [self.series[f"label:{name}"].take(batch["series"]).to_pylist() for name in self.job.data.group_ids]
        return list(zip(*ids, strict=True)) if ids else [()] * len(batch["series"])

    def predict(self, run, batch):
        return kind_of(self.job).predictor(SavedModel.load(run.model))(batch)

    def save_untrained_model(self):
        """A run whose model has random weights, which serve wherever only the function matters."""
        torch.manual_seed(0)
        weights = as_arrays(kind_of(self.job).network(self.cache.encoders()).state_dict())
        card = ModelCard(
            job=stored_settings(self.job),
            grid=self.manifest.grid,
            data_fingerprint=self.manifest.fingerprint,
            data_description="",
            weights_step=0,
            formats=self.source.formats,
            last_observed_step=self.manifest.last_observed_step,
        )
        folder = RunFolder.of(self.job)
        SavedModel(card, self.cache.encoders(), self.series, weights).save(folder.model)
        return folder


def write_forecasts(run, out, paths, origin=None, overrides=()):
    FolderDestination(Location.of(out)).require_usable()
    family = family_of(SavedModel.load(run.model).job)
    request = family.request_forecasts(run.model, Location.of(out), PredictOptions(None, paths, origin, overrides))
    return publish_forecasts(request, family.write_forecasts, InProcessExecutor())


def predict_here(folder, out, frame=None, origin=None):

    paths = None if frame is None else [str(write_files(frame, out.with_name(f"{out.name}-input")))]
    outcome = write_forecasts(folder, out, paths, origin)
    return pd.read_parquet(out), outcome


def assert_same_arrays(first, second):
    assert first.keys() == second.keys()
    for name in first:
        np.testing.assert_array_equal(first[name], second[name], err_msg=name)


def load_network(saved):
    return kind_of(saved.job).load_network(saved)


def weights_of(run):
    return SavedModel.load(RunFolder(Location.of(run)).model).weights
