"""One command's training of a run, from its prepared data to the saved model."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from raypipe.cluster.sizing import Sizing
from raypipe.console import Console
from raypipe.dataset.cache import Cache, Manifest
from raypipe.dataset.packing import Arrays
from raypipe.errors import RaypipeError
from raypipe.job import Job
from raypipe.job.data import DataSettings
from raypipe.job.stored import job_from_stored, stored_settings, write_job
from raypipe.models.kind import kind_of, write_exports
from raypipe.models.saved import ModelCard, SavedModel, read_card
from raypipe.sources.id_types import with_text_ids
from raypipe.sources.source import Source
from raypipe.storage.run_folder import RunFolder, has_model
from raypipe.storage.spool import Spool
from raypipe.training.audit import publish_audit
from raypipe.training.checkpoints import (
    Checkpoint,
    CheckpointState,
    checkpoint_write_error,
    newest_checkpoint,
    save_checkpoint,
)
from raypipe.training.driver.monitor import Ending, Monitor
from raypipe.training.driver.records import Records, recorders_for
from raypipe.training.pretrained import find_first_weights
from raypipe.training.progress import NOT_VALIDATED, Progress
from raypipe.training.resume import describe_data, require_same_data, require_same_settings
from raypipe.training.summary import Status, Summary
from raypipe.training.warm_start import copy_parent_model, has_seen_validation, require_same_parent, trained_series
from raypipe.training.worker.host import WorkerConfig
from raypipe.units import format_count
from raypipe.windows.schedule import StepSchedule

if TYPE_CHECKING:
    from raypipe.cluster.data.blocks import HeldBlocks


# Feeds the trackers for a block, which trains on from this step. The step is None if there is nothing left to do.
Track = Callable[[int | None], AbstractContextManager[None]]


@dataclass(frozen=True)
class TrialOptions:
    """What makes a run a trial of a search."""

    blocks: "HeldBlocks"  # in the object store, for all trials to share
    pause_after: int | None = None  # it pauses after the first validation from this step on


class Launcher(Protocol):
    """Runs the workers somewhere: on Ray, or in this process."""

    sizing: Sizing

    def run(self, config: WorkerConfig, monitor: Monitor, data: DataSettings) -> Ending:
        """Run the workers until they end, and give the monitor their reports. `data` lists a table's features."""


class Driver:
    """Decides whether a run has anything left to do, has the workers do it, and saves the model."""

    def __init__(self, job: Job, source: Source, spool: Spool, console: Console, trial: TrialOptions | None) -> None:
        self._job, self._source, self._spool, self._console, self._trial = job, source, spool, console, trial
        self._folder, self._cache = RunFolder.of(job), Cache.of(job, source)
        self._summary = Summary.read_or_new(self._folder.summary)
        self._checkpoint = self._newest_checkpoint()
        self._card = read_card(self._folder.model) if has_model(self._folder.model) else None
        self._earlier = self._checkpoint.state if self._checkpoint else self._card
        self._first_weights: Arrays = {}
        if self._checkpoint:
            self._checkpoint = self._checkpoint.resumed_by(stored_settings(job))

    def require_resumable(self) -> None:
        """Refuse settings that the run's earlier steps do not fit. Call it before the data is prepared."""
        if self._earlier:
            require_same_settings(self._earlier.job, self._job, self._folder.root)
            require_same_parent(self._earlier.job, self._job, self._folder)

    def fetch_pretrained(self) -> None:
        """Get a pretrained model's weights, and refuse a job that they do not suit. Call it before `run`."""
        steps_done = self._summary.steps if self._earlier else 0
        self._first_weights = find_first_weights(self._job, self._checkpoint, steps_done, self._console)

    def run(self, manifest: Manifest, make_launcher: Callable[[], Launcher], track: Track) -> Ending:
        """Train on the prepared data. The launcher is made only if there are steps to take.

        Raises KeyboardInterrupt if the user interrupts, once the run's records are in order.
        """
        kind, root = kind_of(self._job), self._folder.root
        if self._earlier:
            require_same_data(self._earlier.data_fingerprint, self._earlier.data_description, manifest, root)
        if manifest.profile:
            kind.require_suitable_target(manifest.profile)
        schedule = kind.schedule(manifest)
        progress = self._checkpoint.state.progress if self._checkpoint else Progress()
        is_done = self._is_done(schedule)
        with track(None if is_done else progress.step):
            if is_done:
                self._explain_why_done(schedule, progress)
            elif self._train(manifest, schedule, make_launcher) is Ending.PAUSED:
                return Ending.PAUSED
        message = f"The model is in {self._folder.model.shown()}"
        if kind.export_names:
            message += f", and exported to {' and '.join((root / name).shown() for name in kind.export_names)}"
        self._console.info(f"{message}.")
        return Ending.FINISHED

    def _explain_why_done(self, schedule: StepSchedule, progress: Progress) -> None:
        if self._summary.stopped_early and progress.should_stop:
            self._console.info(
                "Nothing to do: trainer.should_stop ended the run; change train.callbacks to train on, "
                "or begin a new run from it with train.init_from."
            )
        elif self._summary.stopped_early:
            self._console.info("Nothing to do: the run stopped early; raise validation.patience to train on.")
        elif self._summary.steps < schedule.last_step:
            self._console.info("Nothing to do: the run has used up its time; raise train.max_time to train on.")
        else:
            self._console.info(
                "Nothing to do: the run is finished; raise train.max_epochs or train.max_steps to train on."
            )

    def _newest_checkpoint(self) -> Checkpoint | None:
        return newest_checkpoint(self._folder.checkpoints, self._console.warn)

    def _is_done(self, schedule: StepSchedule) -> bool:
        summary, checkpoint = self._summary, self._checkpoint
        if self._card is None or summary.status != "finished":
            return False
        if job_from_stored(self._card.job).validation.keep != self._job.validation.keep:
            return False
        if checkpoint and checkpoint.state.progress.step == summary.steps:
            return checkpoint.state.progress.is_finished(self._job, schedule)
        is_at_limit = summary.steps >= schedule.last_step or summary.training_seconds >= schedule.max_seconds
        return summary.stopped_early or is_at_limit

    def _train(self, manifest: Manifest, schedule: StepSchedule, make_launcher: Callable[[], Launcher]) -> Ending:
        records, ending = self._begin(manifest, schedule), Ending.FINISHED
        try:
            if self._first_weights:
                self._save_first_checkpoint(manifest)
            if not (self._checkpoint and self._checkpoint.state.progress.is_finished(self._job, schedule)):
                ending = self._run_workers(make_launcher(), manifest, schedule, records)
            if ending is Ending.FINISHED:
                progress = self._save_model(manifest, schedule)
        except KeyboardInterrupt:
            ending = Ending.INTERRUPTED
        except Exception as error:
            self._conclude_unfinished(records, "failed", str(error))
            raise
        if ending is Ending.FINISHED:
            self._conclude_finished(records, progress, schedule)
            return ending
        step = self._conclude_unfinished(records, "interrupted")
        if ending is Ending.INTERRUPTED:
            raise KeyboardInterrupt(
                f"Step {step:,} is saved: run the same command to resume." if step else "No step was saved."
            )
        return ending

    def _begin(self, manifest: Manifest, schedule: StepSchedule) -> Records:
        job, folder, summary = self._job, self._folder, self._summary
        write_job(job, folder.job)
        copy_parent_model(job, folder)
        if has_seen_validation(job, self._cache, manifest.grid):
            self._console.warn(
                "The run of train.init_from was trained on some of this run's validation period, so the validation "
                "loss and calibrated intervals will look better than they are. Hold out only what is newer."
            )
        summary.status, summary.activity, summary.error, summary.stopped_early = "running", "starting", None, False
        summary.data, summary.windows_per_epoch = manifest.report, schedule.plan.windows_per_epoch
        summary.cache = self._cache.folder.name
        summary.best_val_loss = self._checkpoint.state.progress.best_val_loss if self._checkpoint else None
        records = Records(folder, self._spool, summary, schedule.plan, recorders_for(job, self._spool))
        records.write()
        return records

    def _state(self, manifest: Manifest, progress: Progress) -> CheckpointState:
        return CheckpointState(
            job=stored_settings(self._job),
            data_fingerprint=manifest.fingerprint,
            data_description=describe_data(manifest),
            progress=progress,
        )

    def _save_first_checkpoint(self, manifest: Manifest) -> None:
        state = self._state(manifest, Progress(validated_step=NOT_VALIDATED))
        self._checkpoint = Checkpoint(state, self._first_weights, {}, {})
        try:
            save_checkpoint(self._checkpoint, self._folder.checkpoints)
        except OSError as error:
            raise checkpoint_write_error(self._folder.checkpoints, 0, error) from None

    def _run_workers(self, launcher: Launcher, manifest: Manifest, schedule: StepSchedule, records: Records) -> Ending:
        config = WorkerConfig(
            job=self._job,
            folder=self._folder,
            cache=self._cache,
            manifest=manifest,
            id_types=with_text_ids(self._source.id_types, manifest.report.findings),
            sizing=launcher.sizing,
            fresh_state=self._state(manifest, Progress()),
        )
        pause_after = self._trial.pause_after if self._trial else None
        monitor = Monitor(schedule, launcher.sizing, records, self._console, pause_after)
        return launcher.run(config, monitor, self._source.data)

    def _save_model(self, manifest: Manifest, schedule: StepSchedule) -> Progress:
        job, checkpoint = self._job, self._newest_checkpoint()
        if checkpoint is None or not checkpoint.state.progress.is_finished(job, schedule):
            raise RaypipeError("The last checkpoint has gone missing. Run the same command to make it again.")
        progress = checkpoint.state.progress
        publish_audit(self._folder, progress.step)
        weights, weights_step = checkpoint.weights, progress.step
        if job.validation.keep == "best":
            weights = checkpoint.best_weights or weights
            weights_step = weights_step if progress.best_val_loss is None else progress.best_step
        card = ModelCard(
            job=stored_settings(job),
            grid=manifest.grid,
            data_fingerprint=manifest.fingerprint,
            data_description=describe_data(manifest),
            weights_step=weights_step,
            formats=self._source.formats,
            last_observed_step=manifest.last_observed_step,
            is_trial=self._trial is not None,
        )
        saved = SavedModel(card, self._cache.encoders(), trained_series(job, self._cache, manifest.grid), weights)
        self._folder.refit.root.remove()  # it began from the model that this one replaces
        saved.save(self._folder.model)
        write_exports(saved, self._folder.root)
        return progress

    def _conclude_unfinished(self, records: Records, status: Status, error: str | None = None) -> int:
        checkpoint = self._newest_checkpoint()
        progress = checkpoint.state.progress if checkpoint else Progress()
        publish_audit(self._folder, progress.step)
        records.conclude(status, progress, error)
        return progress.step

    def _conclude_finished(self, records: Records, progress: Progress, schedule: StepSchedule) -> None:
        summary, console, keeps_best = self._summary, self._console, self._job.validation.keep == "best"
        has_steps_left = progress.step < schedule.last_step
        summary.stopped_early = has_steps_left and (progress.out_of_patience(self._job) or progress.should_stop)
        summary.val_r2 = progress.best_r2 if keeps_best else progress.r2
        records.conclude("finished", progress)
        if self._job.train.is_zero_shot:
            console.info("The model keeps its pretrained weights. To fine-tune them, raise train.max_steps.")
            return
        ending, steps = "Finished", format_count(progress.step, "step")
        if has_steps_left:
            ending = "Stopped early" if summary.stopped_early else "Reached train.max_time"
        console.info(f"{ending} after {steps}, at {summary.windows_per_second:,.0f} windows/s.")
        if progress.best_val_loss is not None:
            console.info(
                f"The best validation loss was {progress.best_val_loss:.4g}, at step {progress.best_step:,}. "
                f"The model has {'those' if keeps_best else 'the last'} weights."
            )
        if summary.val_r2:
            scores = ", ".join(f"{target} {r2:.4f}" for target, r2 in summary.val_r2.items())
            console.info(f"Its weighted R² on the held-out rows: {scores}.")
