"""A Lightning `Trainer` that tells the user's code where the run is."""

import lightning
from typing_extensions import override

from raypipe.training.progress import Progress


class RunTrainer(lightning.Trainer):
    """Counts steps and epochs from the start of the run. Lightning's loops see one long epoch since the last resume."""

    progress = Progress()
    epoch = 0

    @property
    @override
    def global_step(self) -> int:
        return self.progress.step

    @property
    @override
    def current_epoch(self) -> int:
        return self.epoch
