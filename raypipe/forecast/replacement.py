"""Replaces the forecasts in a folder, so that a failure at any point leaves the earlier ones or the new ones.

No storage swaps many files in one step. So the earlier files are set aside until the new ones are all in place, and
meanwhile a journal in the folder lists them. Whoever finds a journal and holds the folder's lease puts them back.
"""

import errno
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress

from raypipe.errors import RaypipeError
from raypipe.forecast.files import EARLIER_FOLDER, JOURNAL_FILE, is_result, is_temporary
from raypipe.storage.documents import Document
from raypipe.storage.lease import LeaseTaken, wait_for_lease
from raypipe.storage.location import Location

_NO_FILE_LOCKS = (errno.ENOLCK, errno.EOPNOTSUPP)


class Journal(Document):
    """Lists the files that a folder had before a replacement that has not ended."""

    format_version: int = 1
    note: str = (
        "These forecasts are being replaced, so this folder is not whole. If that was interrupted, "
        f"run `raypipe predict` again: it first puts back the earlier files, which are here or in {EARLIER_FOLDER}."
    )
    earlier: list[str]


def replace_forecasts(staging: Location, names: Collection[str], out: Location) -> None:
    """Move the files of these names from `staging` to `out`, in place of the forecasts that are there."""
    with alone_in(out):
        _roll_back(out)
        earlier = [file.name for file in out.children() if is_result(file.name)]
        try:
            Journal(earlier=earlier).write(out / JOURNAL_FILE, durable=True)
            (out / EARLIER_FOLDER).make_folder()
            for name in earlier:
                (out / name).move_to(out / EARLIER_FOLDER / name)
            for name in names:
                (staging / name).move_to(out / name)
            (out / JOURNAL_FILE).remove()
        except BaseException:
            with suppress(OSError):  # then the journal stays, for the next command
                _roll_back(out)
            raise
        for leftover in out.children():
            if is_temporary(leftover.name):
                leftover.remove()


def undo_interrupted_replacement(out: Location) -> None:
    """Put the earlier forecasts back, if a command was killed while it replaced them."""
    if (out / JOURNAL_FILE).exists():
        with alone_in(out):
            _roll_back(out)


@contextmanager
def alone_in(out: Location) -> Iterator[None]:
    """Hold the folder's lease. On a mount without file locks, go without it rather than lose the forecasts."""
    try:
        with ExitStack() as stack:
            try:
                stack.enter_context(wait_for_lease(out, on_wait=lambda _: None))
            except OSError as error:
                if error.errno not in _NO_FILE_LOCKS:
                    raise
            yield
    except LeaseTaken as holder:
        raise RaypipeError(
            f"Another command ({holder}) has taken over {out.shown()}. Give each command an --out of its own."
        ) from None


def _roll_back(out: Location) -> None:
    """It is safe to repeat, also after a failure of its own."""
    journal, set_aside = out / JOURNAL_FILE, out / EARLIER_FOLDER
    if journal.exists():
        earlier = set(Journal.read(journal).earlier)
        for file in out.children():
            if is_result(file.name) and file.name not in earlier:
                file.remove()
        for file in set_aside.children():
            if file.name in earlier:
                file.move_to(out / file.name)
        journal.remove()
    set_aside.remove()
