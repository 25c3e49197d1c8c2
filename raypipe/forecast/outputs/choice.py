"""Chooses the form of the output from `--format` and `--out`."""

from pathlib import PurePosixPath

from pyarrow import fs

from raypipe.errors import InputError, suggest
from raypipe.forecast.outputs.delta_table import DELTA_LOG, DeltaDestination
from raypipe.forecast.outputs.destination import Destination
from raypipe.forecast.outputs.folder import FolderDestination
from raypipe.forecast.outputs.one_file import CsvDestination, ParquetFileDestination
from raypipe.forecast.request import PredictOptions
from raypipe.storage.location import Location
from raypipe.storage.run_folder import RunFolder

_DEFAULT_NAMES = {"parquet": "forecasts", "csv": "forecasts.csv", "delta": "forecasts.delta"}  # by format


def choose_destination(run: RunFolder, options: PredictOptions) -> Destination:
    """Without `--format`, a folder that exists keeps its form, and otherwise the suffix chooses."""
    asked = options.format
    if asked is not None and asked not in _DEFAULT_NAMES:
        raise InputError(f"There is no --format {asked!r}. {suggest(asked, _DEFAULT_NAMES, 'formats')}")
    out = options.out or run.root / _DEFAULT_NAMES[asked or "parquet"]
    is_folder = _is_folder(out)
    suffix = PurePosixPath(out.name).suffix.lower().removeprefix(".")
    by_suffix = suffix if suffix in _DEFAULT_NAMES and not is_folder else None
    if asked and by_suffix and asked != by_suffix:
        raise InputError(f"--format is {asked}, but --out ends in .{suffix}. Change one of them.")
    is_delta = is_folder and bool((out / DELTA_LOG).children())
    # A command that fails before it has created its table leaves an empty folder.
    is_delta = is_delta or (is_folder and suffix == "delta" and all(each.name[0] in "._" for each in out.children()))
    chosen = asked or by_suffix or ("delta" if is_delta else "parquet")
    if chosen == "delta":
        return DeltaDestination(out, run.root.name, _variant_of(options))
    if chosen == "csv":
        return CsvDestination(out)
    return ParquetFileDestination(out) if by_suffix else FolderDestination(out)


def _is_folder(out: Location) -> bool:
    try:
        out.require_answer()
        return bool(out.info().type == fs.FileType.Directory)
    except OSError as error:
        raise InputError(f"Cannot reach {out.shown()}: {error.strerror or error}. Check --out.") from None


def _variant_of(options: PredictOptions) -> str:
    """Name the options that make a forecast another one than the plain forecast, and not a correction of it."""
    words = ["calibrated"] * options.calibrate + ["cumulative"] * options.totals.cumulative
    words += [f"what-if {change}" for change in options.what_if]
    return "; ".join(words) or "plain"
