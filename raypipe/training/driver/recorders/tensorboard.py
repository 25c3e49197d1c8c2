"""The TensorBoard log."""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING

from typing_extensions import override

from raypipe.process import pause_gc
from raypipe.training.driver.recorders.base import Recorder
from raypipe.training.events import Started, Stepped
from raypipe.training.summary import Summary

if TYPE_CHECKING:
    from tensorboardX.event_file_writer import EventsWriter

_SCALARS = ("train_loss", "val_loss", "val_r2", "learning_rate")


class TensorBoard(Recorder):
    """Writes an event file for each start of the workers.

    It does without the usual writer, whose thread blocks forever once the disk is full. tensorboardX loads torch, so
    it is imported late.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._writer: EventsWriter | None = None

    @override
    def get_ready(self) -> None:
        with pause_gc():
            importlib.import_module("tensorboardX")

    @override
    def started(self, event: Started, summary: Summary) -> None:
        from tensorboardX.event_file_writer import EventsWriter
        from tensorboardX.proto.event_pb2 import Event, SessionLog

        self.close(summary)
        self._folder.mkdir(exist_ok=True)
        self._writer = EventsWriter(str(self._folder / "events"), f".{len(summary.workers_by_start):04d}")
        # Tells TensorBoard to forget what earlier starts logged from this step on.
        self._writer.write_event(Event(step=event.step + 1, session_log=SessionLog(status=SessionLog.START)))

    @override
    def stepped(self, event: Stepped, summary: Summary) -> None:
        from tensorboardX.proto.event_pb2 import Event
        from tensorboardX.summary import scalar

        for name, value in ({name: getattr(event, name) for name in _SCALARS} | event.logged).items():
            if self._writer and value is not None:
                self._writer.write_event(Event(wall_time=event.time, step=event.step, summary=scalar(name, value)))

    @override
    def flush(self, summary: Summary) -> None:
        if self._writer:
            self._writer.flush()

    @override
    def close(self, summary: Summary) -> None:
        writer, self._writer = self._writer, None
        if writer:
            writer.close()
