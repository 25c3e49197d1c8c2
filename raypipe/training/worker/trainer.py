"""A Lightning `Trainer` that tells the user's code where the run is."""

from typing import Any

import lightning
from typing_extensions import override

from raypipe.training.progress import Progress


class RunTrainer(lightning.Trainer):
    """Counts steps and epochs from the start of the run. Lightning's loops see one long epoch since the last resume."""

    progress = Progress()
    epoch = 0

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        # Before each step, Lightning's ranks would ask rank 0 about SIGTERM, and wait for the GPU to read the answer.
        # Here a request to stop comes with the step's outcome.
        vars(self.fit_loop.epoch_loop)["_broadcast_sigterm_tensor"] = lambda: None

    @property
    @override
    def global_step(self) -> int:
        return self.progress.step

    @property
    @override
    def current_epoch(self) -> int:
        return self.epoch
