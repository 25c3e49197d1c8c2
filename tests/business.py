"""Two small series on any times, and the way from their files to forecasts."""

import itertools
import re
import shlex

import numpy as np
import pandas as pd

from raypipe import Job
from raypipe.job.file import apply_override
from tests.helpers import Prepared, write_forecasts
from tests.sources.twins import write

_numbers = itertools.count()


def series_at(times, ids=("a", "b")):
    frames = [
        pd.DataFrame({"id": name, "t": times, "y": 100.0 * number + np.arange(len(times))})
        for number, name in enumerate(ids, start=1)
    ]
    return pd.concat(frames, ignore_index=True)


class Case(Prepared):
    """`files` is a frame, CSV text, or several files by their names. Those outside data/ are for other keys."""

    def __init__(self, folder, files, overrides=(), horizon=4, **data):
        self.folder = folder / str(next(_numbers))
        if not isinstance(files, dict):
            files = {"data/a.csv" if isinstance(files, str) else "data/a.parquet": files}
        write(self.folder, files)
        settings = {
            "storage": str(self.folder / "runs"),
            "data": {"path": "{}/data", "time": "t", "target": "y", "group_ids": ["id"]} | data,
            "window": {"max_encoder_length": 6, "max_prediction_length": horizon},
            "model": {"hidden_size": 4, "attention_head_size": 1},
        }
        for override in overrides:
            apply_override(settings, override)
        settings["data"] |= Job(**settings).data.converted_paths(lambda path: path.format(self.folder))
        super().__init__(Job(**settings))
        self.report, self.grid = self.manifest.report, self.manifest.grid

    def forecast(self, frame=None, origin=None, overrides=()):
        """The forecasts in order, and the summary."""
        out = self.folder / f"out-{next(_numbers)}"
        paths = None if frame is None else [str(write(out.with_suffix(".in"), {"a.parquet": frame}))]
        summary = write_forecasts(self.save_untrained_model(), out, paths, origin, overrides)
        return pd.read_parquet(out).sort_values([*self.job.data.group_ids, "horizon"], ignore_index=True), summary

    def forecast_times(self, *arguments, **options):
        forecasts, _ = self.forecast(*arguments, **options)
        return forecasts[self.job.data.time_column][: self.job.window.max_prediction_length].tolist()


def advice_in(message):
    """The overrides that a message gives, as a shell would pass them on."""
    overrides = re.findall(r"data\.[\w.]+=(?:'[^']*'|[^\s,]*[^\s,.])", str(message))
    assert overrides, message
    return [shlex.split(override)[0] for override in overrides]


def stamps(*texts, zone=None):
    return [pd.Timestamp(text, tz=zone) for text in texts]
