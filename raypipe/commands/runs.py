"""`runs`: list the runs under a storage."""

from concurrent.futures import ThreadPoolExecutor

import pandas as pd

from raypipe.console import escape_controls
from raypipe.errors import InputError
from raypipe.evaluation.formatting import fit_columns, format_number
from raypipe.reporting.overview import RunOverview, format_time, read_overview
from raypipe.storage.lease import LEASE_FILES
from raypipe.storage.location import Location
from raypipe.storage.outages import explain_storage_failures
from raypipe.storage.run_folder import LOG, METRICS, RunFolder

_SEARCH_SUFFIX = "-tuning"  # of the folder of a search, whose trials are runs beside it
_THREADS = 16  # on object storage, most of the time goes to waiting for answers


def list_runs(storage: Location) -> list[RunOverview]:
    """Read the overview of each run in the folder, the most recently updated first."""
    try:
        storage.require_answer()
        if not storage.exists() or storage.info().is_file:
            raise FileNotFoundError("there is no such folder")
        folders = [RunFolder(folder) for folder, info in storage.entries() if not info.is_file]
    except OSError as error:
        raise InputError(f"Cannot list {storage.shown()}: {error}. Give the `storage` of your jobs.") from None
    with explain_storage_failures(), ThreadPoolExecutor(_THREADS) as threads:
        if RunFolder(storage).job.exists() and RunFolder(storage).summary.exists():
            raise InputError(f"{storage.shown()} is itself a run. Give the folder above it, {storage.parent.shown()}.")
        runs = [run for run in threads.map(_read_if_run, folders) if run]
    return sorted(runs, key=lambda run: -run.updated.timestamp() if run.updated else 0)


def _read_if_run(folder: RunFolder) -> RunOverview | None:
    if folder.root.name.startswith((".", "_")):  # such as the cache; no run has such a name
        return None
    try:
        names = {child.name for child in folder.root.children()}
    except PermissionError:
        return RunOverview(folder.root.name, "damaged", None, None, "You may not read its folder.", None)
    signs = {folder.job.name, folder.summary.name, folder.model.name, folder.checkpoints.name, METRICS}
    if not folder.root.name.endswith(_SEARCH_SUFFIX):
        signs.update([LOG, *LEASE_FILES])  # all that a run has while its data is prepared
    return read_overview(folder) if names & signs else None


def runs_as_frame(runs: list[RunOverview], storage: Location) -> pd.DataFrame:
    """Build the data frame that `raypipe.runs` returns."""
    columns = {
        "name": [run.name for run in runs],
        "status": [run.status for run in runs],
        "steps": pd.array([run.summary and run.summary.steps for run in runs], "Int64"),
        "best_val_loss": pd.Series([run.summary and run.summary.best_val_loss for run in runs], dtype=float),
        "kind": [run.kind for run in runs],
        "updated": pd.to_datetime([run.updated for run in runs], utc=True),
        "problem": [run.problem for run in runs],
        "path": [str(storage / run.name) for run in runs],
    }
    return pd.DataFrame(columns)


def runs_as_lines(runs: list[RunOverview], storage: Location) -> list[str]:
    """Lay the runs out for the terminal, with the first line of each one's problem below the table."""
    if not runs:
        return [escape_controls(f"There are no runs in {storage.shown()}.")]
    rows = [["Name", "Status", "Steps", "Best loss", "Kind", "Updated"]]
    for run in runs:
        steps = f"{run.summary.steps:,}" if run.summary else "-"
        loss = format_number(run.summary.best_val_loss if run.summary else None)
        rows.append([run.name, run.status, steps, loss, run.kind or "-", format_time(run.updated)])
    problems = [escape_controls(f"{run.name}: {run.problem.splitlines()[0]}") for run in runs if run.problem]
    return fit_columns(rows) + (["", *problems] if problems else [])
