"""metrics.csv, which has a row for each step."""

from pathlib import Path

from typing_extensions import override

from raypipe.storage.spreadsheet_csv import csv_lines
from raypipe.training.driver.recorders.base import Recorder
from raypipe.training.events import Started, Stepped
from raypipe.training.summary import Summary

_COLUMNS = ("time", "step", "epoch", "workers", "train_loss", "val_loss", "learning_rate", "start")


class MetricsCsv(Recorder):
    """Appends to metrics.csv. Rows that a full disk refuses are kept in memory for the next try."""

    def __init__(self, file: Path, with_r2: bool) -> None:
        self._file = file
        self._columns = (*_COLUMNS, "val_r2") if with_r2 else _COLUMNS
        self._rows: list[dict[str, object]] = []

    @override
    def started(self, event: Started, summary: Summary) -> None:
        self.flush(summary)
        self._drop_rows_after(event.step)

    @override
    def stepped(self, event: Stepped, summary: Summary) -> None:
        starts = summary.workers_by_start
        self._rows.append(vars(event) | {"time": round(event.time, 3), "workers": starts[-1], "start": len(starts)})

    @override
    def flush(self, summary: Summary) -> None:
        if not self._rows and self._file.exists():
            return
        with self._file.open("a", newline="") as file:
            if not file.tell():
                file.write(csv_lines([self._columns]))
            file.write(csv_lines([row.get(name) for name in self._columns] for row in self._rows))
        self._rows.clear()

    def _drop_rows_after(self, step: int) -> None:
        """Lost steps are done again, and each step is to have one row. A row that a kill cut short goes too."""
        with self._file.open("r+b") as file:
            kept_bytes = len(file.readline())
            for line in file:
                is_whole = line.endswith(b"\n") and line.count(b",") == len(self._columns) - 1
                if not is_whole or int(line.split(b",")[1]) > step:
                    break
                kept_bytes += len(line)
            file.truncate(kept_bytes)
