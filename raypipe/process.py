"""Settings of the whole process. Those that last apply only where raypipe owns it, and never in a user's program."""

import ctypes
import gc
import os
import platform
import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from types import FrameType

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3  # glibc's numbers for mallopt's settings

_is_claimed = False
_last_signal: int | None = None


class Terminated(KeyboardInterrupt):
    """The process got SIGTERM. It is a KeyboardInterrupt, so that whatever cleans up after Ctrl-C does so now."""


def claim_process() -> None:
    """Declare that this process runs nothing but raypipe: it is the command line, or a Ray worker."""
    global _is_claimed
    _is_claimed = True


@contextmanager
def pause_gc() -> Iterator[None]:
    """Import large libraries in this block. They make a million lasting objects, which each collection would search.

    Whatever exists by the end is never collected, so this does nothing in a process that has not been claimed.
    """
    if not _is_claimed:
        yield
        return
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if was_enabled:
            gc.enable()


def keep_freed_memory() -> None:
    """Stop glibc from handing large arrays back to the kernel, which makes each step fault their pages in again."""
    if _is_claimed and platform.libc_ver()[0] == "glibc":
        for setting, size in {_MMAP_THRESHOLD: 32 << 20, _TRIM_THRESHOLD: 1 << 30, _TOP_PAD: 64 << 20}.items():
            ctypes.CDLL(None).mallopt(setting, size)


@contextmanager
def set_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables for the length of the block."""
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def handle_signals(handler: Callable[[int, FrameType | None], None], *signals: signal.Signals) -> Iterator[None]:
    """Handle these signals for the length of the block. They reach only the main thread, so others do nothing."""
    in_main_thread = threading.current_thread() is threading.main_thread()

    def note_and_handle(number: int, frame: FrameType | None) -> None:
        global _last_signal
        _last_signal = number
        handler(number, frame)

    previous = {number: signal.signal(number, note_and_handle) for number in signals if in_main_thread}
    try:
        yield
    finally:
        for number, before in previous.items():
            signal.signal(number, signal.SIG_DFL if before is None else before)


def take_last_signal() -> int | None:
    """Return the last signal that came in any block of `handle_signals`, and forget it."""
    global _last_signal
    number, _last_signal = _last_signal, None
    return number


def raise_on_sigterm() -> AbstractContextManager[None]:
    """In this block SIGTERM raises Terminated, so that the command cleans up before it ends."""

    def terminate(number: int, frame: FrameType | None) -> None:
        raise Terminated

    return handle_signals(terminate, signal.SIGTERM)
