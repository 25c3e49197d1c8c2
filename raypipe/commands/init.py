"""`init`: guess a job for the data, try it, and mend it or say what is wrong."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import yaml

from raypipe.commands.context import Workload
from raypipe.commands.family import family_of
from raypipe.commands.prepare import check_source
from raypipe.commands.resolve import resolve_job
from raypipe.console import Console
from raypipe.dataset.cache import Cache
from raypipe.dataset.data_report import DataReport
from raypipe.dataset.prepare_series import TooShortError
from raypipe.errors import InputError
from raypipe.executor import InProcessExecutor
from raypipe.guessing.draft import Guess
from raypipe.guessing.guess import guess_job
from raypipe.job import Job
from raypipe.storage.location import Location

_MAX_VALUES_TO_CHECK = 50_000_000  # a few seconds for each guess


class _CountedError(Exception):
    """Ends a trial once all rows have been checked, before any block is written. Its arguments are the warnings."""


def init(paths: list[str], overrides: Sequence[str], console: Console, writes_path: bool = True) -> str:
    """Write the text of a job file for the data at `paths`. `overrides`, such as data.time=day, replace guesses."""
    guess, verdict = _settle(guess_job(paths, overrides), console)
    if not writes_path:
        del guess.data["path"]
    return guess.text(verdict)


def _settle(guess: Guess, console: Console) -> tuple[Guess, str]:
    """Return a guess that passes, or else this one. Also return what to say about its trial."""
    Job(**yaml.safe_load(guess.text()))  # raises if an override is invalid
    try:
        return _try(guess)
    except InputError as first_error:
        for mended in _mended(guess, first_error):
            with suppress(InputError):
                return _try(mended)
        console.warn(f"This job does not pass `raypipe prepare` yet. {first_error}")
        return guess, f"It does not pass `raypipe prepare` yet. {first_error}"


def _try(guess: Guess) -> tuple[Guess, str]:
    """Make the checks of `prepare`, on all rows unless they are very many."""
    job = resolve_job(Job(**yaml.safe_load(guess.text())))
    source = check_source(job)
    with tempfile.TemporaryDirectory() as folder:
        cache = Cache(Location.of(folder) / "trial")
        if not Workload(job, source, cache.folder, "storage", _MAX_VALUES_TO_CHECK).is_small:
            return guess, "The data is too large to check all its rows now. `raypipe prepare` does that."
        try:
            family_of(job).build_cache(job, source, cache, InProcessExecutor(), _stop)
        except _CountedError as counted:
            guess = replace(guess, notes=[*guess.notes, *(each for each in counted.args if each not in guess.notes)])
    return guess, ""


def _stop(report: DataReport) -> None:
    raise _CountedError(*report.warnings)


def _mended(guess: Guess, error: InputError) -> Iterator[Guess]:
    """Yield other guesses, if the series were only too short for the window."""
    if not isinstance(error, TooShortError):
        return
    while True:
        yield guess.with_own_validation_periods()
        shorter = guess.with_shorter_window()
        if shorter is None:
            return
        guess = shorter
        yield guess
