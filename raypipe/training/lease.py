"""One live job to a run. A dead job's claim lapses by itself."""

import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

import filelock

from raypipe.errors import InputError
from raypipe.storage import Location

BEAT_S = 2.0
_MISSED_BEATS = 5


def leased(run: Location) -> AbstractContextManager[None]:
    return _locked(run) if run.is_local else by_heartbeat(run)


def _taken(run: Location) -> InputError:
    holder = ""
    with suppress(OSError):
        holder = f" ({(run / '.holder').read().decode(errors='replace').splitlines()[0]})"
    return InputError(
        f"Another job{holder} is training the run in {run.shown()}. "
        "Wait for it, stop it, or start a new run with name=ANOTHER."
    )


def _this_process() -> str:
    return f"process {os.getpid()} on {socket.gethostname()}"


@contextmanager
def _locked(run: Location) -> Iterator[None]:
    """The kernel ends a file lock with its process."""
    lock = filelock.FileLock((run / ".lock").path)
    try:
        lock.acquire(timeout=1)
    except filelock.Timeout:
        raise _taken(run) from None
    try:
        (run / ".holder").write(_this_process().encode())
        yield
    finally:
        (run / ".holder").remove()
        lock.release()


@contextmanager
def by_heartbeat(run: Location, beat_s: float = BEAT_S) -> Iterator[None]:
    """Object storage has no locks. A claim that keeps changing is alive, whatever the clocks say."""
    file, me = run / ".holder", f"{_this_process()}\n{uuid.uuid4().hex}\n".encode()

    def read() -> bytes:
        try:
            return file.read()
        except FileNotFoundError:
            return b""

    if earlier := read():
        for _ in range(_MISSED_BEATS):
            time.sleep(beat_s)
            if read() not in (earlier, b""):
                raise _taken(run)
    file.write(me)
    time.sleep(beat_s)  # of two that claim at once, the later write stands
    if read() != me:
        raise _taken(run)

    released = threading.Event()

    def beat() -> None:
        while not released.wait(beat_s):
            with suppress(OSError):
                file.write(me + uuid.uuid4().hex.encode())

    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    try:
        yield
    finally:
        released.set()
        heart.join()
        file.remove()
