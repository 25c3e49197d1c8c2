"""What a command works with: the terminal, its log, the prepared data, and a cluster once it needs one."""

import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

from raypipe.data import budget
from raypipe.data.cache import Cache, Manifest
from raypipe.data.gather import Item, Result, rows_per_task
from raypipe.data.prepare import build_cache
from raypipe.data.report import DataReport
from raypipe.data.source import Source
from raypipe.errors import InputError
from raypipe.job import Job
from raypipe.lease import leased_when_free
from raypipe.outages import storage_failure
from raypipe.run_folder import LOG, Spool, spooled
from raypipe.storage import Location
from raypipe.terminal import Terminal, calm_terminal, format_bytes

if TYPE_CHECKING:
    from raypipe.cluster.connect import Cluster

_QUIET_STAGE_S = 5.0


class Command:
    def __init__(self, job: Job, address: str | None, spool: Spool, terminal: Terminal, stack: ExitStack) -> None:
        self.job, self.spool, self.terminal = job, spool, terminal
        self._address, self._stack = address, stack
        self._needs: tuple[Source, Location, str, bool] | None = None

    def needs(self, source: Source, folder: Location, setting: str, workers: bool = False) -> None:
        """What to check once a cluster is joined: that its nodes reach the data and the folder, and fit the workers."""
        self._needs = source, folder, setting, workers

    @cached_property
    def cluster(self) -> "Cluster":
        from raypipe.cluster.connect import connected

        cluster = self._stack.enter_context(connected(self.job, self._address))
        if self._needs and self._needs[-1] and (sizing := cluster.private_sizing):
            needed = budget.training_bytes(self.job, sizing.most, sizing.use_gpu)
            fix = "Lower train.batch_size, scale.workers or model.hidden_size, or shorten the windows."
            budget.require_memory("Training", needed, cluster.memory_for_a_task, fix)
        if self._needs and not cluster.is_private:
            self._check(cluster, *self._needs)
        return cluster

    def _check(self, cluster: "Cluster", source: Source, folder: Location, setting: str, workers: bool) -> None:
        from raypipe.cluster import survey

        if workers:
            cluster.sizing(self.job)
        survey.require_shared(folder, setting)
        file = source.parts[0].location
        survey.require_reachable(file, str(file), "Put the data on a shared file system or object storage.")
        if "/runtime_resources/working_dir_files/" in folder.path:
            self.terminal.warn(
                f"{folder} lies in the copy that --working-dir made, which Ray may delete after the job. "
                f"To keep the results, set {setting} to an absolute path or a URI."
            )
        if cluster.lacks_cpus():
            self.terminal.say("Waiting for a node with a CPU.")

    def run_stage(
        self, name: str, work: Callable[[Item], Result], items: Sequence[Item], gpus: int = 0
    ) -> Iterator[Result]:
        _ = self.cluster
        from raypipe.cluster.stages import run_stage

        began = time.monotonic()
        for done, result in enumerate(run_stage(name, work, items, gpus), start=1):
            if done < len(items) and time.monotonic() - began > _QUIET_STAGE_S:
                self.terminal.progress(done, len(items), f"{name}: {done:,}/{len(items):,} parts")
            yield result
        self.terminal.end_progress()

    def prepared(self, source: Source) -> Manifest:
        cache = Cache.of(self.job, source)
        if not (manifest := cache.manifest()):
            with leased_when_free(
                cache.folder,
                lambda holder: self.terminal.say(f"Waiting for {holder}, which is preparing the same data."),
            ):
                if not (manifest := cache.manifest()):
                    try:
                        return self._prepare(source, cache)
                    except BaseException:
                        cache.empty()
                        raise
        self.terminal.say(f"Using the prepared data in {cache.folder.shown()}.")
        self._say_report(manifest.report)
        return manifest

    def _prepare(self, source: Source, cache: Cache) -> Manifest:
        data, files, filtered = self.job.data, len(source.parts), bool(source.selection.conditions)
        cache.begin(self.job, source)
        blocks, scratch = budget.block_bytes(data, source.rows), budget.scratch_bytes(data, source.rows)
        memory = budget.task_bytes(data, min(source.rows, rows_per_task(data)))
        self.terminal.say(
            f"Preparing {'up to ' * filtered}{source.rows:,} rows from {files:,} file{'s' * (files > 1)}. That takes "
            f"about {format_bytes(blocks + scratch)} in {cache.folder.parent.shown()}, "
            f"and {format_bytes(memory)} of memory a core."
        )
        if not filtered and data.duplicates == "error":  # otherwise the time steps have to be counted first
            budget.require_disk(cache.folder.parent, blocks)
        if not self.cluster.can_grow:
            budget.require_memory("Preparing", memory, self.cluster.memory_for_a_task, "Use a larger machine.")
        return build_cache(self.job, source, cache, self.run_stage, self._say_report)

    def _say_report(self, report: DataReport) -> None:
        for line in report.lines():
            self.terminal.say(line)


@contextmanager
def command(job: Job, address: str | None, log_folder: Location) -> Iterator[Command]:
    with spooled(log_folder) as spool, calm_terminal(spool.local / LOG) as terminal, ExitStack() as stack:
        try:
            yield Command(job, address, spool, terminal, stack)
        except OSError as error:
            if failure := storage_failure(error):
                raise failure from None
            raise


def require_writable(folder: Location, setting: str) -> None:
    probe = folder / f".probe-{uuid.uuid4().hex}"
    try:
        probe.require_answer()
        probe.write(b"probe")
        probe.remove()
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder.shown()}: {error.strerror or error}. Make room there, or change {setting}."
        ) from None
