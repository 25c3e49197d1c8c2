"""The command line's display: a few lines and one progress bar. Everything else goes to a log file."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import IO, Any, TextIO

from rich.console import Console as RichConsole
from rich.progress import BarColumn, Progress, TaskID, TextColumn
from rich.table import Column
from typing_extensions import override

from raypipe.console import Console, encodable


class Terminal(Console):
    """Shows progress as a bar on a terminal, and as a plain line now and then in a file or pipe.

    Results go to the stream `results` if there is one, and all else to `stream`.
    """

    def __init__(self, stream: TextIO, results: TextIO | None = None) -> None:
        super().__init__()
        self._screen = _plain_console(stream)
        self._results = _plain_console(results or stream)
        self._is_interactive = stream.isatty() and not self._screen.is_dumb_terminal
        self._is_capturing = False
        self._bar: Progress | None = None

    @override
    def progress(self, done: int, total: int, detail: str) -> None:
        if not (self._is_interactive and self._is_capturing):  # other output would tear the bar
            super().progress(done, total, detail)
            return
        if self._bar is None:
            self._bar = self._start_bar()
        self._bar.update(TaskID(0), completed=done, total=total, description=detail)

    @override
    def end_progress(self) -> None:
        if self._bar is not None:
            self._bar.stop()
        self._bar = None

    @contextmanager
    def capture_output(self, log: Path) -> Iterator[None]:
        """Send all that this process prints to the log, Ray's C++ included, except the terminal's own lines."""
        with ExitStack() as stack:
            sys.stdout.flush()
            sys.stderr.flush()
            stack.enter_context(_kept_from_redirection(self._screen))
            stack.enter_context(_kept_from_redirection(self._results))
            log.parent.mkdir(parents=True, exist_ok=True)
            # Loggers made meanwhile keep this stream, so it stays open: it writes to descriptor 2, wherever that leads.
            other_output = io.TextIOWrapper(_Log(2, "w", closefd=False), "utf-8", errors="replace", write_through=True)
            with log.open("a") as file:
                stack.enter_context(_redirected(1, file))
                stack.enter_context(_redirected(2, file))
            stack.enter_context(redirect_stdout(other_output))
            stack.enter_context(redirect_stderr(other_output))
            stack.callback(self.end_progress)
            stack.callback(setattr, self, "_is_capturing", False)
            self._is_capturing = True
            yield

    def _emit(self, level: int, text: str, is_result: bool = False) -> None:
        console = self._results if is_result else self._screen
        console.print(encodable(text, console.file), soft_wrap=True)

    def _start_bar(self) -> Progress:
        bar = Progress(
            BarColumn(bar_width=None, table_column=Column(ratio=1, min_width=8)),
            TextColumn("{task.description}", markup=False),
            console=self._screen,
            expand=True,
            transient=True,
            refresh_per_second=4,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        bar.add_task("")
        bar.start()
        return bar


class _Log(io.FileIO):
    def write(self, content: Any) -> int:
        """A full disk costs the line, and not whatever wanted to log it."""
        with suppress(OSError):
            super().write(content)
        return len(content)


def _plain_console(stream: TextIO) -> RichConsole:
    return RichConsole(file=stream, markup=False, highlight=False, emoji=False, force_jupyter=False)


@contextmanager
def _kept_from_redirection(console: RichConsole) -> Iterator[None]:
    """If the console writes to stdout or stderr, give it a copy of that descriptor."""
    stream = console.file
    if not _is_standard_stream(stream):
        yield
        return
    with os.fdopen(os.dup(stream.fileno()), "w", encoding=console.encoding, errors="replace") as duplicate:
        console.file = duplicate
        try:
            yield
        finally:
            console.file = stream


def _is_standard_stream(stream: IO[str]) -> bool:
    try:
        return stream.fileno() in (1, 2)
    except (OSError, ValueError):  # as in a notebook
        return False


@contextmanager
def _redirected(descriptor: int, log: TextIO) -> Iterator[None]:
    saved = os.dup(descriptor)
    os.dup2(log.fileno(), descriptor)
    try:
        yield
    finally:
        for stream in (sys.__stdout__, sys.__stderr__):
            with suppress(OSError):
                if stream:
                    stream.flush()
        os.dup2(saved, descriptor)
        os.close(saved)
