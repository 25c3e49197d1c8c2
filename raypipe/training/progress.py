"""The progress of training, and what depends on it: the learning rate and whether to stop."""

import math

from pydantic import BaseModel

from raypipe.job import Job
from raypipe.job.train import TrainSettings
from raypipe.windows.schedule import StepSchedule

_PLATEAU_FACTOR = 0.5  # each plateau multiplies the learning rate by this

NOT_VALIDATED = -1  # as `Progress.validated_step`, it asks for a validation before the first step


class Progress(BaseModel):
    """Tracks the steps and validations of a run. Each checkpoint stores it."""

    step: int = 0  # steps done, which is also the position in the data
    seconds: float = 0.0  # that those steps took by rank 0's clock, with the validations and checkpoints between them
    validated_step: int = 0
    best_step: int = 0
    best_val_loss: float | None = None
    validations_since_best: int = 0
    learning_rate_cuts: int = 0
    r2: dict[str, float] = {}  # of each target of a table, at the last validation
    best_r2: dict[str, float] = {}  # the same, at the best validation
    should_stop: bool = False  # the user's module or a callback has set `trainer.should_stop`

    def note_validation(self, loss: float | None, train: TrainSettings, r2: dict[str, float] | None = None) -> bool:
        """Record the result of a validation, and return whether it is the best so far.

        The loss is None if all sample weights are 0. Such a validation counts as neither better nor worse.
        """
        self.validated_step = self.step
        self.r2 = r2 or {}
        if loss is None:
            return False
        if self.best_val_loss is None or loss < self.best_val_loss:
            self.best_val_loss = loss
            self.best_step = self.step
            self.validations_since_best = 0
            self.best_r2 = self.r2
            return True
        self.validations_since_best += 1
        if train.schedule == "plateau" and self.validations_since_best % train.plateau_patience == 0:
            self.learning_rate_cuts += 1
        return False

    def out_of_patience(self, job: Job) -> bool:
        """Check whether to stop early, because `validation.patience` validations in a row brought no improvement."""
        return job.validation.patience is not None and self.validations_since_best >= job.validation.patience

    def out_of_time(self, schedule: StepSchedule) -> bool:
        """Check whether `train.max_time` is used up."""
        return self.seconds >= schedule.max_seconds

    def owes_validation(self, schedule: StepSchedule) -> bool:
        """Check whether a validation is due after the current step, by the schedule or because training ends here.

        Pretrained weights are validated before the first step, so that they are kept unless fine-tuning beats them.
        """
        if self.validated_step == NOT_VALIDATED and self.step == 0:
            return schedule.last_step > 0 and bool(schedule.validation_counts.any())
        is_last = (self.out_of_time(schedule) or self.should_stop) and bool(schedule.validation_counts.any())
        return self.validated_step < self.step and (schedule.validates_after(self.step) or is_last)

    def is_finished(self, job: Job, schedule: StepSchedule) -> bool:
        """Check whether training is over: it stopped early, or it has reached a limit and is validated."""
        is_at_limit = self.step >= schedule.last_step or self.out_of_time(schedule) or self.should_stop
        return self.out_of_patience(job) or (is_at_limit and not self.owes_validation(schedule))

    def learning_rate(self, train: TrainSettings, last_step: int) -> float:
        """Compute the learning rate of the next step: a linear warm-up, and then `train.schedule`."""
        if self.step < train.warmup_steps:
            return train.learning_rate * (self.step + 1) / train.warmup_steps
        fraction_of_steps = (self.step - train.warmup_steps) / max(last_step - train.warmup_steps, 1)
        fraction_done = max(fraction_of_steps, self.seconds / train.max_seconds)
        factors = {
            "constant": 1.0,
            "cosine": (1 + math.cos(math.pi * fraction_done)) / 2,
            "linear": 1 - fraction_done,
            "plateau": _PLATEAU_FACTOR**self.learning_rate_cuts,
        }
        return train.learning_rate * factors[train.schedule]
