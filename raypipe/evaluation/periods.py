"""Which past origins are forecast from, and whether training or its validation has seen them."""

from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from raypipe.forecast.windows import Origin
from raypipe.job import Job
from raypipe.models.saved import SavedModel

_MOST_FOLDS = 10  # unless more are asked for
_MOST_CALIBRATION_ORIGINS = 30


@dataclass(frozen=True)
class Periods:
    """In time steps. With `validation.align: series`, each series has its own."""

    job: Job
    last_trained: int
    last_validated: int | None  # not known for some earlier runs

    @classmethod
    def of(cls, saved: SavedModel) -> "Periods":
        job, last_trained = saved.job, int(pc.max(saved.series["last_trained"]).as_py())
        last_validated = saved.card.last_observed_step
        if last_validated is None and job.validation.start is None:
            last_validated = last_trained + (job.validation.length or 0)
        return cls(job, last_trained, last_validated)

    @property
    def _horizon(self) -> int:
        return self.job.window.max_prediction_length

    @property
    def _is_by_series(self) -> bool:
        return self.job.validation.align == "series"

    @property
    def chose_the_weights(self) -> bool:
        validation = self.job.validation
        is_used = validation.keep == "best" or validation.patience or self.job.train.schedule == "plateau"
        return bool(is_used) and validation.length != 0

    def folds(self, last_observed: int, count: int | None) -> list[Origin]:
        """A horizon apart, the earliest first. By default those after validation, or else after training, or one."""
        validated = last_observed if self.last_validated is None else self.last_validated
        ends = (max(validated, self.last_trained), self.last_trained)
        fitting = next(filter(None, (max(last_observed - end, 0) // self._horizon for end in ends)), 1)
        return [
            self._origin(last_observed, n * self._horizon) for n in range(count or min(fitting, _MOST_FOLDS), 0, -1)
        ]

    def calibration_origins(self, last_observed: int) -> list[Origin]:
        """Spread over the validation period. `last_observed` is that of the training data."""
        length = self.job.validation.length or last_observed - self.last_trained
        distances = np.linspace(self._horizon, max(length, self._horizon), _MOST_CALIBRATION_ORIGINS).round()
        return [self._origin(last_observed, int(each)) for each in np.unique(distances)]

    def _origin(self, last_observed: int, back: int) -> Origin:
        return Origin(back=back) if self._is_by_series else Origin(last_observed + 1 - back)

    def in_validation(self, origins: np.ndarray, last_trained: np.ndarray) -> np.ndarray:
        """Whether each series' horizon begins before its validation ends, and ends after its training."""
        last = np.inf if self.last_validated is None else self.last_validated
        ends = last_trained + (self.job.validation.length or 0) if self._is_by_series else last
        return np.asarray((origins <= ends) & (origins + self._horizon - 1 > last_trained))
