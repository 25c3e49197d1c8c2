"""A user's modules, callbacks and loggers, and a job that has 5 steps in an epoch."""

import signal
from pathlib import Path

import lightning
import pandas as pd
import pytorch_lightning
import torch
import torchmetrics

from raypipe import Job
from tests.helpers import write_files
from tests.tables import market_frame, table_settings


def job_in(folder, steps=10, train=None, **sections):
    train = {"batch_size": 67, "max_steps": steps} | (train or {})  # of 270 rows, so an epoch's last batch has 2
    if not (folder / "data").exists():
        write_files(market_frame(), folder / "data", files=1)
    return Job(**table_settings(folder, folder / "data", train=train, **{"scale": {"workers": 0}} | sections))


def metrics_of(run):
    return pd.read_csv(Path(run, "metrics.csv"))


class Logging:
    def __init__(self, sizes, stop_at=None):
        super().__init__()
        self.layer, self.stop_at = torch.nn.Linear(sizes.features, 1), stop_at
        self.largest = torchmetrics.MaxMetric()

    def forward(self, batch):
        return self.layer(batch["features"])

    def training_step(self, batch, batch_idx):
        loss = (self(batch) - batch["scaled_target"]) ** 2
        self.log_dict({"index": batch_idx, "at_step": self.global_step, "at_epoch": self.current_epoch})
        self.log("train_loss", loss.mean(), prog_bar=True)
        self.log("rows", len(loss), reduce_fx="sum")
        if self.global_step >= 2:
            self.log("=late, odd/", batch["target"].mean())
        if self.global_step == self.stop_at and self.global_rank == self.trainer.world_size - 1:
            self.trainer.should_stop = True
        return loss

    def validation_step(self, batch, batch_idx):
        self.log("val_mean", batch["target"].mean())
        self.largest.update(batch["target"])
        self.log("val_largest", self.largest)
        return (self(batch) - batch["scaled_target"]) ** 2


class NewModule(Logging, lightning.LightningModule):
    pass


class OldModule(Logging, pytorch_lightning.LightningModule):
    pass


class Counter(pytorch_lightning.Callback):
    """Counts the steps of the whole run, and notes the other hooks."""

    heard = []

    def __init__(self):
        self.steps = 0

    def on_train_epoch_start(self, trainer, module):
        self.heard.append(("epoch_start", trainer.current_epoch))

    def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
        self.steps += 1
        module.log("counted", self.steps)

    def on_validation_end(self, trainer, module):
        self.heard.append(("validated", trainer.global_step))

    def on_train_epoch_end(self, trainer, module):
        self.heard.append(("epoch_end", trainer.current_epoch))

    def state_dict(self):
        return {"steps": self.steps}

    def load_state_dict(self, state):
        self.steps = state["steps"]


class Terminate(lightning.Callback):
    def __init__(self, step):
        self.step = step

    def on_train_batch_start(self, trainer, *_):
        if trainer.global_step + 1 == self.step:
            signal.raise_signal(signal.SIGTERM)


def entry(named, **arguments):
    return {"class_path": named, "init_args": arguments}
