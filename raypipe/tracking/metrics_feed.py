"""Following metrics.csv as it grows. The file is the trackers' queue, so one that lags behind costs no memory."""

import csv
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from raypipe.storage.spreadsheet_csv import original_text

_NOT_METRICS = ("time", "step", "start")
_LINES_AT_A_TIME = 500


@dataclass(frozen=True)
class Row:
    """The figures of one step."""

    time: float
    step: int
    values: dict[str, float]


class MetricsFeed:
    """Gives each step after `step` once, although training cuts lost steps off the file and adds columns to it."""

    def __init__(self, file: Path, step: int) -> None:
        self._file, self._step = file, step
        self._offset, self._last_line = 0, b""
        self._validated_step = 0

    def read(self) -> list[Row]:
        """Return the next rows, or none if there are no new ones yet."""
        while lines := self._read_lines():
            names, *records = csv.reader(line.decode() for line in lines)
            names = [original_text(name) for name in names]
            rows = [_parse(names, cells) for cells in records if len(cells) == len(names)]
            new_rows = [row for row in rows if self._take(row)]
            if new_rows:
                return new_rows
        return []

    def _read_lines(self) -> list[bytes]:
        """Return the header and the next whole lines, or nothing."""
        if not self._file.exists():
            return []
        with self._file.open("rb") as file:
            header = file.readline()
            file.seek(self._offset)
            if not self._last_line or file.readline() != self._last_line:  # the file was rewritten
                file.seek(len(header))
            start = file.tell()
            lines = [line for line in islice(file, _LINES_AT_A_TIME) if line.endswith(b"\n")]
        if not lines:
            return []
        self._offset, self._last_line = start + sum(map(len, lines[:-1])), lines[-1]
        return [header, *lines]

    def _take(self, row: Row) -> bool:
        """Note the row if it is new. A validation that was interrupted comes later, in a second row for its step."""
        is_late_validation = "train_loss" not in row.values and row.step == self._step > self._validated_step
        if row.step <= self._step and not is_late_validation:
            return False
        self._step = row.step
        if "val_loss" in row.values:
            self._validated_step = row.step
        return True


def _parse(names: list[str], cells: list[str]) -> Row:
    values = {name: float(cell) for name, cell in zip(names, cells, strict=True) if cell}
    metrics = {name: value for name, value in values.items() if name not in _NOT_METRICS}
    return Row(values["time"], int(values["step"]), metrics)
