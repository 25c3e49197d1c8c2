"""metrics.csv, which has a row for each step, and a column for each name that the user's code logs."""

import csv
from pathlib import Path

from typing_extensions import override

from raypipe.storage.location import PARTIAL_PREFIX
from raypipe.storage.spreadsheet_csv import csv_lines, original_text
from raypipe.training.driver.recorders.base import Recorder
from raypipe.training.events import OWN_COLUMNS, Started, Stepped
from raypipe.training.summary import Summary


class MetricsCsv(Recorder):
    """Appends to metrics.csv. Rows that a full disk refuses are kept in memory for the next try."""

    def __init__(self, file: Path, with_r2: bool) -> None:
        self._file = file
        self._columns = [name for name in OWN_COLUMNS if with_r2 or name != "val_r2"]
        self._has_read_header = False
        self._rows: list[dict[str, object]] = []

    @override
    def started(self, event: Started, summary: Summary) -> None:
        self.flush(summary)
        self._drop_rows_after(event.step)

    @override
    def stepped(self, event: Stepped, summary: Summary) -> None:
        starts = summary.workers_by_start
        row = {name: getattr(event, name, None) for name in OWN_COLUMNS} | event.logged
        self._rows.append(row | {"time": round(event.time, 3), "workers": starts[-1], "start": len(starts)})

    @override
    def flush(self, summary: Summary) -> None:
        if not self._has_read_header:
            self._columns = self._stored_columns() or self._columns
            self._has_read_header = True
        if not self._rows and self._file.exists():
            return
        names = dict.fromkeys(name for row in self._rows for name, value in row.items() if value is not None)
        new_columns = [name for name in names if name not in self._columns]
        if new_columns:
            self._add_columns(new_columns)
        with self._file.open("a", newline="", encoding="utf-8") as file:
            if not file.tell():
                file.write(csv_lines([self._columns]))
            file.write(csv_lines([row.get(name) for name in self._columns] for row in self._rows))
        self._rows.clear()

    def _stored_columns(self) -> list[str]:
        if not self._file.exists():
            return []
        with self._file.open(newline="", encoding="utf-8", errors="replace") as file:
            return [original_text(name) for name in next(csv.reader(file), [])]

    def _add_columns(self, names: list[str]) -> None:
        """Replace the file in one step, with empty cells in the rows so far."""
        if self._file.exists():
            partial = self._file.with_name(PARTIAL_PREFIX + self._file.name)
            try:
                with self._file.open("rb") as old, partial.open("wb") as new:
                    old.readline()
                    new.write(csv_lines([self._columns + names]).encode())
                    new.writelines(line.rstrip(b"\r\n") + b"," * len(names) + b"\n" for line in old)
                partial.replace(self._file)
            finally:
                partial.unlink(missing_ok=True)
        self._columns += names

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
