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
    """In time steps, over all series. With `validation.align: series`, each has its own."""

    job: Job
    last_trained: int
    last_validated: int | None  # not known for some earlier runs
    is_trial: bool

    @classmethod
    def of(cls, saved: SavedModel) -> "Periods":
        trained = saved.series.drop_null()  # the others may start after the cutoff
        job, last_trained = saved.job, int(pc.max(trained["last_trained"]).as_py())
        last_validated = saved.card.last_observed_step
        if last_validated is None and job.validation.start is None:
            last_validated = last_trained + (job.validation.length or 0)
        return cls(job, last_trained, last_validated, saved.card.is_trial)

    @property
    def _horizon(self) -> int:
        return self.job.window.max_prediction_length

    @property
    def is_by_series(self) -> bool:
        return self.job.validation.align == "series"

    @property
    def chose_the_weights(self) -> bool:
        validation = self.job.validation
        is_used = validation.keep == "best" or validation.patience or self.job.train.schedule == "plateau"
        return bool(is_used or self.is_trial) and validation.length != 0

    def unseen_folds(self, last_observed: int) -> int:
        seen = last_observed if self.last_validated is None else max(self.last_validated, self.last_trained)
        return max(last_observed - seen, 0) // self._horizon

    def folds(self, last_observed: int, count: int | None) -> list[Origin]:
        """A horizon apart, the earliest first. By default those after validation, or else after training, or one."""
        fitting = self.unseen_folds(last_observed) or max((last_observed - self.last_trained) // self._horizon, 1)
        distances = [number * self._horizon for number in range(count or min(fitting, _MOST_FOLDS), 0, -1)]
        return [Origin(back=each) if self.is_by_series else Origin(last_observed + 1 - each) for each in distances]

    def calibration_origins(self, last_observed: int) -> list[Origin]:
        """Spread over the validation period, whatever the files have gained since."""
        last = last_observed if self.last_validated is None else self.last_validated
        length = max(self.job.validation.length or last - self.last_trained, self._horizon)
        distances = np.unique(np.linspace(self._horizon, length, _MOST_CALIBRATION_ORIGINS).round()).astype(int)
        return [
            Origin(back=each, as_trained=True) if self.is_by_series else Origin(last + 1 - each)
            for each in distances.tolist()
        ]

    def in_validation(self, origins: np.ndarray, own_ends: np.ndarray) -> np.ndarray:
        """Whether each series' horizon meets its validation period. `own_ends` are from `SavedModel.ends_of`."""
        last = np.inf if self.last_validated is None else self.last_validated
        ends = own_ends if self.is_by_series else last
        before = own_ends - (self.job.validation.length or 0) if self.is_by_series else self.last_trained
        return np.asarray((origins <= ends) & (origins + self._horizon - 1 > before))
