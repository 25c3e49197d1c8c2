"""Model kinds, a folder each, behind one protocol.

A kind's `network.build(job, encoders)` gives a torch module that takes a batch (see windows/cut.py) of
tensors and returns the quantiles of the normalised target, [window, horizon, quantile].
"""

from importlib import import_module
from typing import TYPE_CHECKING

from raypipe.data.encoders import Encoders
from raypipe.job import Job

if TYPE_CHECKING:
    from torch import nn


def build_network(job: Job, encoders: Encoders) -> "nn.Module":
    network: nn.Module = import_module(f"raypipe.models.{job.model.kind}.network").build(job, encoders)
    return network
