"""What a command tells its user. From Python that goes through `logging`; the command line has its own subclass."""

import logging
import sys
import time
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import IO, Any

logger = logging.getLogger("raypipe")
if logger.level == logging.NOTSET:
    logger.setLevel(logging.INFO)

_PROGRESS_LINE_EVERY_S = 10.0
_NOTEBOOK_UPDATE_EVERY_S = 0.25


def escape_controls(text: str) -> str:
    """Spell out control characters, so that names from the user's files cannot steer a terminal."""
    return "".join(char if char.isprintable() or char == "\n" else repr(char)[1:-1] for char in text)


def encodable(text: str, stream: IO[str]) -> str:
    """Replace the characters that the stream's encoding lacks, which would otherwise fail the command."""
    encoding = getattr(stream, "encoding", None) or "utf-8"
    return text.encode(encoding, errors="replace").decode(encoding)


def _in_notebook() -> bool:
    """Whether this is a Jupyter kernel. Asking does not import IPython, which another thread may be importing."""
    get_ipython = getattr(sys.modules.get("IPython"), "get_ipython", None)
    return get_ipython is not None and hasattr(get_ipython(), "kernel")


class _NotebookLine:
    """One line of a cell's output, which is rewritten in place."""

    def __init__(self) -> None:
        self._handle: Any = None
        self._unsent: str | None = None
        self._next_update_at = 0.0

    def show(self, text: str) -> None:
        """Updates are spaced out, since Jupyter drops the output of a kernel that sends too much."""
        self._unsent = text
        if time.monotonic() >= self._next_update_at:
            self._next_update_at = time.monotonic() + _NOTEBOOK_UPDATE_EVERY_S
            self.flush()

    def flush(self) -> None:
        if self._unsent is None:
            return
        content, self._unsent = {"text/plain": self._unsent}, None
        if self._handle is None:
            from IPython.display import display

            self._handle = display(content, raw=True, display_id=True)
        else:
            self._handle.update(content, raw=True)


class Console:
    """Sends a command's messages to the logger `raypipe`, or with `verbose=False` nowhere.

    In a program that has not set up logging, they are printed: results to stdout, and the rest to stderr.
    In Jupyter, progress is one line that updates.
    """

    def __init__(self, verbose: bool = True) -> None:
        self.verbose = verbose
        self._next_progress_at = 0.0
        self._notebook_line = _NotebookLine()

    def result(self, text: str) -> None:
        """Report what the command was asked for, such as scores."""
        self._emit(logging.INFO, escape_controls(text), is_result=True)

    def info(self, text: str) -> None:
        """Report what is happening."""
        self._emit(logging.INFO, escape_controls(text))

    def warn(self, text: str) -> None:
        """Report something that may make the result misleading."""
        self._emit(logging.WARNING, f"Warning: {escape_controls(text)}")

    def progress(self, done: int, total: int, detail: str) -> None:
        """Report progress. Call it as often as you like: a line comes only now and then."""
        if _in_notebook():
            if self.verbose and logger.isEnabledFor(logging.INFO):
                self._notebook_line.show(escape_controls(detail))
        elif time.monotonic() >= self._next_progress_at:
            self._next_progress_at = time.monotonic() + _PROGRESS_LINE_EVERY_S
            self.info(detail)

    def end_progress(self) -> None:
        """End the progress display, if there is one. A notebook keeps its last line."""
        self._notebook_line.flush()

    def capture_output(self, log: Path) -> AbstractContextManager[None]:
        """Send whatever else the process prints to the log. Only a console that owns its process does so."""
        return nullcontext()

    def _emit(self, level: int, text: str, is_result: bool = False) -> None:
        if not self.verbose:
            return
        if logger.hasHandlers():
            logger.log(level, "%s", text)
        elif logger.isEnabledFor(level):
            is_calm_in_notebook = level < logging.WARNING and _in_notebook()  # which shows stderr in red
            stream = sys.stdout if is_result or is_calm_in_notebook else sys.stderr
            print(encodable(text, stream), file=stream, flush=True)
