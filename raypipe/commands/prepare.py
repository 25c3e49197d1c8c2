"""`prepare`: from the files to the cache. Training and tuning get their data in the same way."""

from contextlib import suppress
from functools import partial

from raypipe.cluster.machine import machine_memory
from raypipe.commands.context import CommandContext, Workload, open_context
from raypipe.commands.family import family_of
from raypipe.commands.ray_client import refuse_ray_client
from raypipe.commands.resolve import resolve_job
from raypipe.console import Console
from raypipe.dataset import budget
from raypipe.dataset.cache import Cache, Manifest, cache_root
from raypipe.dataset.calendar import require_known_place
from raypipe.dataset.data_report import DataReport
from raypipe.dataset.gather import rows_per_task
from raypipe.job import Job
from raypipe.process import keep_freed_memory
from raypipe.sources.calendar_file import read_planned_times
from raypipe.sources.filters import Selection
from raypipe.sources.inspection import inspect_source
from raypipe.sources.listing import snapshots_of
from raypipe.sources.source import Source
from raypipe.storage.lease import LeaseLost, LeaseTaken, wait_for_lease
from raypipe.storage.location import Location, require_writable
from raypipe.timeline.choice import check_calendar_settings
from raypipe.units import format_bytes, format_count


def prepare(job: Job, address: str | None, console: Console) -> DataReport:
    """Read, check and cache the job's data."""
    refuse_ray_client(address)
    job = resolve_job(job)
    source, folder = check_source(job), cache_root(job)
    require_writable(folder, "storage")
    with open_context(Workload(job, source, folder, "storage"), address, console, folder) as context:
        keep_freed_memory()
        return load_or_prepare(context).report


def check_source(job: Job) -> Source:
    """Find the job's files, and make all the checks that need only their footers."""
    source = inspect_source(job.data, Selection.for_training(job.data), ignored=[Location.of(job.storage)])
    check_calendar_settings(job.data, source.clock[0], source.reader.time_parser.has_labels)
    read_planned_times(source)  # only forecasts need them, but a wrong file should not wait until then
    if job.data.holidays and not job.data.holidays_column:
        require_known_place(job.data.holidays, job.data)
    if job.validation.start is not None:
        source.parse_time(job.validation.start, "validation.start")
    family_of(job).check_source(job, source)
    return source


def load_or_prepare(context: CommandContext) -> Manifest:
    """Take the data from the cache, wait for another job that is preparing it, or prepare it."""
    cache, console = Cache.of(context.job, context.workload.source), context.console
    _show_snapshots(console, context.workload.source)

    def on_wait(holder: str) -> None:
        console.info(f"Waiting for {holder}, which is preparing the same data.")

    manifest = cache.manifest()
    while manifest is None:
        try:
            with wait_for_lease(cache.folder, on_wait):
                manifest = cache.manifest()
                if manifest is None:
                    return _fill_cache(context, cache)
        except LeaseTaken as holder:
            console.warn(f"This job was silent for too long, and {holder} has taken over preparing the data.")
            manifest = cache.manifest()
    manifest.report.findings.replace_uncommitted(context.workload.source.findings)
    console.info(f"Using the prepared data in {cache.folder.shown()}.")
    _show_report(console, manifest.report)
    return manifest


def _fill_cache(context: CommandContext, cache: Cache) -> Manifest:
    job, source = context.job, context.workload.source
    try:
        cache.begin(job, source)
        _require_room(context, source, cache)
        return family_of(job).build_cache(job, source, cache, context, partial(_show_report, context.console))
    except BaseException:
        with suppress(LeaseLost):  # what is there is then another job's work
            cache.empty()
        raise


def _require_room(context: CommandContext, source: Source, cache: Cache) -> None:
    data = source.data
    blocks, scratch = budget.block_bytes(data, source.rows), budget.scratch_bytes(data, source.rows)
    scratch += sum(budget.scratch_bytes(join.source.data, join.source.rows) for join in source.joins)
    memory = budget.task_bytes(data, min(source.rows, rows_per_task(data)))
    context.console.info(
        f"Preparing {source.describe_rows()} from {format_count(len(source.parts), 'file')}. That takes "
        f"about {format_bytes(blocks + scratch)} in {cache.folder.parent.shown()}, "
        f"and {format_bytes(memory)} of memory a core."
    )
    if source.is_counted and not source.may_shrink and data.duplicates == "error":  # or else once rows are counted
        budget.require_disk(cache.folder.parent, blocks)
    if context.stages_run_here:
        budget.require_memory("Preparing", memory, machine_memory(), "Use a larger machine.")
    elif not context.cluster.can_grow:
        budget.require_memory("Preparing", memory, context.cluster.memory_for_a_task, "Use a larger machine.")


def _show_snapshots(console: Console, source: Source) -> None:
    for snapshot in snapshots_of(file for listing in source.listings for file in listing.files):
        newer = "" if snapshot.version == snapshot.latest else f" Its latest is {snapshot.latest}."
        console.info(f"Reading {snapshot}.{newer}")


def _show_report(console: Console, report: DataReport) -> None:
    for line in report.lines():
        console.info(line)
    for warning in report.warnings:
        console.warn(warning)
