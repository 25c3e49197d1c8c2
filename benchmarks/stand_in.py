"""A model that takes time and no CPU, as one on a GPU nearly does."""

import time

import lightning
import torch

STEP_S = 2.0


class SleepingModule(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.level = torch.nn.Parameter(torch.zeros(1))

    def forward(self, batch: dict) -> torch.Tensor:
        return self.level.expand_as(batch["scaled_target"])

    def training_step(self, batch: dict) -> torch.Tensor:
        losses = (self(batch) - batch["scaled_target"]) ** 2
        losses.register_hook(lambda _: time.sleep(STEP_S))  # in the backward pass
        return losses
