"""Chooses the past origins to forecast from, and tells whether training or validation has seen them."""

from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from raypipe.forecast.windows import Origin
from raypipe.job import Job
from raypipe.models.saved import SavedModel

MAX_DEFAULT_FOLDS = 10  # `--folds` may ask for more
_MAX_CALIBRATION_ORIGINS = 30


@dataclass(frozen=True)
class Periods:
    """Says where a run's training and validation periods end.

    The ends are time steps, and the latest of all series. With `validation.align: series`, each series has its own.
    """

    job: Job
    last_trained: int
    last_validated: int | None  # some runs of earlier releases did not record it
    is_trial: bool
    shares_origins: bool  # whether all series must begin together, as those of a total do

    @classmethod
    def of(cls, saved: SavedModel, shares_origins: bool = False) -> "Periods":
        """Read the periods from a trained model."""
        job = saved.job
        trained_series = saved.series.drop_null()  # the other series may start after the cutoff
        last_trained = int(pc.max(trained_series["last_trained"]).as_py())
        last_validated = saved.card.last_observed_step
        if last_validated is None and job.validation.start is None:
            last_validated = last_trained + (job.validation.length or 0)
        return cls(job, last_trained, last_validated, saved.card.is_trial, shares_origins)

    @property
    def _horizon(self) -> int:
        return self.job.window.max_prediction_length

    @property
    def is_by_series(self) -> bool:
        """Whether each series is validated on its own last steps, and not on a period that all share."""
        return self.job.validation.align == "series"

    @property
    def validation_end(self) -> float:
        """The last step that validation may have seen. It is infinite if that is not known."""
        return np.inf if self.last_validated is None else self.last_validated

    @property
    def validation_chose_weights(self) -> bool:
        """Whether the validation loss had a say in the weights, which makes scores on that period look too good."""
        validation = self.job.validation
        steers_training = validation.keep == "best" or validation.patience or self.job.train.schedule == "plateau"
        was_validated = validation.length != 0 and not self.job.train.is_zero_shot
        return bool(steers_training or self.is_trial) and was_validated

    def count_unseen_folds(self, last_observed: int) -> int:
        """Count the whole horizons that the data has after both training and validation."""
        last_seen = last_observed if self.last_validated is None else max(self.last_validated, self.last_trained)
        return max(last_observed - last_seen, 0) // self._horizon

    def fold_origins(self, last_observed: int, count: int | None) -> list[Origin]:
        """Choose the origins of `evaluate`. They lie a horizon apart at the end of the data, the earliest first.

        Without a `count`, it takes as many as fit after validation, or else after training, and at least one.
        """
        if not count:
            folds_after_training = (last_observed - self.last_trained) // self._horizon
            fitting = self.count_unseen_folds(last_observed) or max(folds_after_training, 1)
            count = min(fitting, MAX_DEFAULT_FOLDS)
        distances = [horizons * self._horizon for horizons in range(count, 0, -1)]
        if self.is_by_series and not self.shares_origins:
            return [Origin(steps_back=distance) for distance in distances]
        return [Origin(last_observed + 1 - distance) for distance in distances]

    def calibration_origins(self, last_observed: int, at_most: int = _MAX_CALIBRATION_ORIGINS) -> list[Origin]:
        """Choose origins that are spread over the validation period, whatever the files have gained since training."""
        last_step = last_observed if self.last_validated is None else self.last_validated
        validation_length = self.job.validation.length or last_step - self.last_trained
        spread = np.linspace(self._horizon, max(validation_length, self._horizon), at_most)
        distances = np.unique(spread.round()).astype(int).tolist()
        if self.is_by_series and not self.shares_origins:
            return [Origin(steps_back=distance, as_trained=True) for distance in distances]
        return [Origin(last_step + 1 - distance) for distance in distances]

    def overlaps_validation(self, origins: np.ndarray, series_ends: np.ndarray) -> np.ndarray:
        """Mark the series whose horizon overlaps their validation period.

        Both arrays are [series], and `series_ends` comes from `SavedModel.ends_of`.
        """
        horizon_ends = origins + self._horizon - 1
        if self.is_by_series:
            training_ends = series_ends - (self.job.validation.length or 0)
            return np.asarray((origins <= series_ends) & (horizon_ends > training_ends))
        return np.asarray((origins <= self.validation_end) & (horizon_ends > self.last_trained))
