"""Sets up a worker's boosters, each with the matrices of this rank's rows. This module imports xgboost."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import xgboost

from raypipe.dataset.packing import Arrays
from raypipe.dataset.split import Split
from raypipe.models.xgboost.booster import (
    BEST_ROUND,
    OF_TABLE,
    boost_one_round,
    booster_parameters,
    format_constraints,
    from_weights,
    last_metric,
)
from raypipe.models.xgboost.labels import class_parameters, table_feature_types
from raypipe.models.xgboost.matrix import build_external_matrix, pages
from raypipe.models.xgboost.series.boosters import QUANTILES, series_parameters, training_warnings
from raypipe.models.xgboost.series.features import Features
from raypipe.models.xgboost.series.pages import PageFiles
from raypipe.models.xgboost.series.sample import Sample
from raypipe.models.xgboost.series.settings import SeriesSettings
from raypipe.training.events import Warned
from raypipe.training.worker.host import WorkerConfig, WorkerHost

_BEST_LOSS = "best_loss"


@dataclass(frozen=True)
class GrowingBooster:
    """A booster in training. `validation` is None if no rank has held-out rows."""

    booster: xgboost.Booster
    training: xgboost.DMatrix
    validation: xgboost.DMatrix | None

    def grow(self, done: int, learning_rate: float) -> tuple[float, float | None]:
        """Train one more round. Returns the training and the validation loss over all ranks."""
        boost_one_round(self.booster, self.training, done, learning_rate)
        _, train_loss = last_metric(self.booster, self.training)
        return train_loss, None if self.validation is None else last_metric(self.booster, self.validation)[1]

    def note_validation(self, loss: float) -> None:
        """Keep the best round in the booster itself, which each checkpoint then stores."""
        if loss < float(self.booster.attr(_BEST_LOSS) or "inf"):
            self.booster.set_attr(**{_BEST_LOSS: repr(loss), BEST_ROUND: str(self.booster.num_boosted_rounds())})


@dataclass(frozen=True)
class BoosterSetup:
    """Builds the boosters of one rank, from the `weights` of a checkpoint. Their pages go into `folder`."""

    config: WorkerConfig
    host: WorkerHost
    weights: Arrays
    folder: Path

    def boosters(self) -> dict[str, GrowingBooster]:
        """Return the boosters by name. The first one's losses are those of the run."""
        return self._of_table() if self.config.job.data.layout == "table" else self._of_series()

    def _of_table(self) -> dict[str, GrowingBooster]:
        job, cache, manifest = self.config.job, self.config.cache, self.config.manifest
        features = list(manifest.table_scalers)[: -len(job.data.targets)]  # the targets come last
        parameters = booster_parameters(job) | class_parameters(job, cache.encoders())
        read = partial(pages, cache, manifest, rank=self.host.rank, ranks=self.host.ranks)
        return {OF_TABLE: self._build(OF_TABLE, parameters, read, features, table_feature_types(job, features))}

    def _of_series(self) -> dict[str, GrowingBooster]:
        job, manifest, host = self.config.job, self.config.manifest, self.host
        settings, features = SeriesSettings.of(job), Features.of(job, self.config.cache.encoders(), manifest.grid)
        sample, types = Sample.of(features, manifest, host.rank, host.ranks, host.task_bytes), features.describe()
        points = sample.schedule.plan.windows_per_epoch * job.window.max_prediction_length
        if not self.weights:
            for warning in training_warnings(features, sample.training_rows, points):
                host.tell(Warned(warning))
        rows_folder = self.folder / "rows"
        rows_folder.mkdir()
        with closing(host.open_stream(sample.schedule, sample.tasks())) as stream:
            training = (stream.next_batch() for _ in range(sample.schedule.last_step))
            files = {
                split: PageFiles(rows_folder / split, batches, len(types))
                for split, batches in (("training", training), ("validation", stream.validation_batches()))
            }

        rows, weight, nonzero_rows = xgboost.collective.allreduce(files["training"].totals, xgboost.collective.Op.SUM)
        # With a mean weight of 1, `min_child_weight` and the penalties mean the same in any unit of `data.weight`.
        mean_weight = float(weight / rows) if rows else 1.0
        objective = settings.objective_for(features.profile) if nonzero_rows else "reg:squarederror"  # 0 has no log

        def read(name: str, split: Split) -> Iterator[Arrays]:
            share = sample.share_for_quantiles(split, settings.max_rows) if name == QUANTILES else 1
            return files[split].read(share, mean_weight)

        boosters = {}
        for name, parameters in series_parameters(job, objective).items():
            if isinstance(signs := parameters.get("monotone_constraints"), dict):
                parameters["monotone_constraints"] = features.with_derived(signs)
            boosters[name] = self._build(name, parameters, partial(read, name), list(types), list(types.values()))
        shutil.rmtree(rows_folder)
        return boosters

    def _build(
        self,
        name: str,
        parameters: dict[str, Any],
        read: Callable[[Split], Iterator[Arrays]],
        features: list[str],
        types: list[str] | None,
    ) -> GrowingBooster:
        sizing = self.config.sizing
        hardware = {"nthread": sizing.cpus, "device": "cuda" if sizing.use_gpu else "cpu"}
        parameters = parameters | hardware | format_constraints(parameters, features)

        def matrix(split: Split, like: xgboost.DMatrix | None) -> xgboost.DMatrix:
            return build_external_matrix(partial(read, split), self.folder / f"{name}-{split}", parameters, like, types)

        training = matrix("training", None)
        validation = matrix("validation", training) if self.config.manifest.window_counts("validation").any() else None
        matrices = [training] if validation is None else [training, validation]
        booster = xgboost.Booster(parameters, matrices, from_weights(self.weights, name))
        return GrowingBooster(booster, training, validation)
