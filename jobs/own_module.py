"""A LightningModule of your own: it forecasts the change since the last value from the steps before it."""

import lightning
import numpy as np
from torch import nn


def add_steps(windows):
    """Runs beside the trainer, on NumPy arrays of many windows."""
    return {"steps": np.diff(windows["past_target"], axis=1)}


class StepModel(lightning.LightningModule):
    def __init__(self, sizes, width=32):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(sizes.history - 1, width), nn.GELU(), nn.Linear(width, sizes.horizon))

    def forward(self, batch):
        """[window, horizon], normalised as `past_target` is."""
        return batch["past_target"][:, -1:] + self.layers(batch["steps"])

    def training_step(self, batch, batch_idx):
        """A loss for each point, which raypipe weighs and averages over the global batch."""
        return (self(batch) - batch["scaled_target"]).abs()
