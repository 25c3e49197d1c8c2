"""Runs whose forecasts are known, so that each score can be worked out by hand."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
from lightning import LightningModule

from raypipe import Job, Run
from raypipe.job.stored import write_job
from tests.helpers import Prepared, job_settings, write_files


class LastValue(LightningModule):
    """Forecasts the last value plus `shift`, if the target is not normalised."""

    def __init__(self, sizes, shift=0.0):
        super().__init__()
        self.horizon, self.shift, self.unused = sizes.horizon, shift, torch.nn.Parameter(torch.zeros(1))

    def forward(self, batch):
        return batch["past_target"][:, -1:].expand(-1, self.horizon) + self.shift

    def training_step(self, batch, batch_idx):
        return self.unused.sum()


def untrained(job):
    folder = Prepared(job).save_untrained_model()
    write_job(job, folder.job)
    return Run(folder.root.uri)


def as_run(case):
    folder = case.save_untrained_model()
    write_job(case.job, folder.job)
    return Run(folder.root.uri)


def walks(series=12, steps=40):
    values = np.random.default_rng(0).normal(size=(series, steps)).cumsum(axis=1) + 50
    days = pd.date_range("2024-01-01", periods=steps)
    return pd.concat(
        [pd.DataFrame({"id": f"s{n}", "t": days, "y": y}) for n, y in enumerate(values)], ignore_index=True
    )


def last_value_run(folder, name, frame, shift=0.0, horizon=3, validation=None, **data):
    path = write_files(frame, folder / f"data-{name}")
    settings = job_settings(folder, path, name=name, validation=validation or {})
    settings["data"] = {"path": str(path), "time": "t", "target": "y", "group_ids": ["id"], "normalize": "none"} | data
    settings["window"] = {"max_encoder_length": 4, "max_prediction_length": horizon}
    settings["model"] = {"kind": f"{__name__}:LastValue", "shift": shift}
    return untrained(Job(**settings))


def files_of(run):
    return {path: path.read_bytes() if path.is_file() else None for path in Path(run).rglob("*")}
