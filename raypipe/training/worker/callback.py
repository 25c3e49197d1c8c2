"""The work around each training step: seeding, the learning rate, validation, checkpoints and reports.

To Lightning, the whole run is one long epoch. The real epochs and validations follow raypipe's own schedule, which can
start at any step.

On a GPU, a step's outcome is read once the next step is queued, so that the GPU always has work. Before a validation or
a checkpoint, all outcomes are read. All ranks decide this from the schedule and from outcomes, and so decide alike.
With `train.callbacks`, each outcome is read at once, since they are shown it.
"""

import time
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any, cast

import lightning
import numpy as np
import torch
from typing_extensions import override

from raypipe.dataset.packing import Arrays
from raypipe.hashing import derive_seed
from raypipe.models.tensors import as_arrays, as_tensors
from raypipe.storage.run_folder import RunFolder
from raypipe.training.audit import Audit, publish_audit
from raypipe.training.checkpoints import Checkpoint, checkpoint_write_error, is_checkpoint_due, save_checkpoint
from raypipe.training.events import Stepped, Validating, Warned
from raypipe.training.worker.averaging import WeightAverage
from raypipe.training.worker.host import WorkerHost
from raypipe.training.worker.logged import Entry, combine, on_host
from raypipe.training.worker.module import TrainingModule
from raypipe.training.worker.outcome import AfterStep, StepOutcome, divergence_error
from raypipe.training.worker.trainer import RunTrainer
from raypipe.training.worker.user_callbacks import UserCallbacks
from raypipe.windows.stream import BatchStream


class StepCallback(lightning.Callback):
    """Leads the Lightning `Trainer` through the run's schedule, from the checkpoint `start` on.

    It is also the Trainer's data loader. It has a length, because Lightning would otherwise fetch one batch ahead.
    """

    def __init__(
        self,
        module: TrainingModule,
        stream: BatchStream,
        host: WorkerHost,
        audit: Audit | None,
        start: Checkpoint,
        folder: RunFolder,
    ) -> None:
        self.module = module
        self.stream = stream
        self.host = host
        self.audit = audit
        self.start = start
        self.folder = folder
        self.job = module.job
        self.schedule = stream.schedule
        self.progress = start.state.progress.model_copy()
        self.best_weights = start.best_weights
        self._averages_weights = self.job.train.average_weights and self.job.validation.keep == "best"
        self._batch: Arrays = {}
        self._unreported: tuple[Stepped, StepOutcome, list[Entry]] | None = None  # a GPU may still work on it
        self._learning_rate_factors: list[float] = []  # by parameter group
        self._saved_at = time.monotonic()
        self._step_began_at = self._clock_zero = 0.0
        self._waited_s_before_step = 0.0
        self._wants_to_finish = False
        self.callbacks = UserCallbacks(self.job, module)
        module.get_local_requests = self._local_requests
        module.before_clipping = partial(self.callbacks.call, "on_before_optimizer_step")
        module.logged.warn = lambda text: host.tell(Warned(text))

    def __len__(self) -> int:
        return max(self.schedule.last_step - self.start.state.progress.step, 1)

    def __iter__(self) -> "StepCallback":
        return self

    def __next__(self) -> Arrays:
        if self.module.trainer.should_stop or self.finished:
            raise StopIteration
        self._step_began_at = time.perf_counter()
        self._waited_s_before_step = self.stream.waited_s
        self._batch = self.stream.next_batch()
        return self._batch

    @property
    def finished(self) -> bool:
        """Whether the run has no more training to do. A stop on request does not count."""
        return self.progress.is_finished(self.job, self.schedule)

    def _local_requests(self) -> AfterStep:
        """Return what this rank wants after the current step. All that follows from a clock is left to rank 0."""
        may_log = bool(self.module.logged) or not self.callbacks.is_empty  # a callback may log later in the step
        requests = AfterStep(stop=self.host.is_asked_to_stop, finish=self._take_should_stop(), gather_logged=may_log)
        if self.schedule.rank != 0:
            return requests
        is_due = is_checkpoint_due(self.job.train, self.progress.step + 1, self._saved_at)
        return replace(requests, checkpoint=is_due, seconds=time.monotonic() - self._clock_zero)

    def _take_should_stop(self) -> bool:
        """Tell whether the user's code has set `trainer.should_stop`. It is cleared, or this rank would leave alone."""
        trainer = self.module.trainer
        self._wants_to_finish |= trainer.should_stop
        trainer.should_stop = False
        return self._wants_to_finish

    @override
    def on_fit_start(self, *_: Any) -> None:
        self._take_should_stop()  # or Lightning would skip training, and there would be no checkpoint

    @override
    def on_train_start(self, trainer: lightning.Trainer, *_: Any) -> None:
        # A user's optimizer may have learning rates of its own, which the schedule must scale and not replace.
        base_rate = self.job.train.learning_rate
        self._learning_rate_factors = [group["lr"] / base_rate for group in trainer.optimizers[0].param_groups]
        self._restore_optimizer(trainer)
        saved_average = self.start.mean_weights if self._averages_weights else {}
        self._average = WeightAverage(self.module.network, saved_average)
        self._clock_zero = time.monotonic() - self.progress.seconds
        cast(RunTrainer, trainer).epoch = self._step_report().epoch
        self.callbacks.restore(self.start.callbacks)
        self.callbacks.call("on_train_start")
        self._take_should_stop()
        if self.progress.owes_validation(self.schedule):
            report, stop = self._validate(self._step_report(), self.stream)
            report, stop = self._end_epoch_if_due(report, stop)
            self.host.tell(report)
            self._end_step(checkpoint=True, stop=stop)

    @override
    def on_train_batch_start(self, trainer: lightning.Trainer, *_: Any) -> None:
        seed = derive_seed("dropout", self.job.train.seed, self.progress.step, self.schedule.rank)
        torch.default_generator.manual_seed(seed)
        if self.module.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        for group, factor in zip(trainer.optimizers[0].param_groups, self._learning_rate_factors, strict=True):
            group["lr"] = factor * self.progress.learning_rate(self.job.train, self.schedule.last_step)
        epoch, batch_index = divmod(self.progress.step, self.schedule.plan.steps_per_epoch)
        cast(RunTrainer, trainer).epoch, self.module.batch_index = epoch, batch_index
        if batch_index == 0:
            self.callbacks.call("on_train_epoch_start")
        self.callbacks.call("on_train_batch_start", self._batch_for_callbacks(), batch_index)

    def _batch_for_callbacks(self) -> dict[str, torch.Tensor]:
        """Copy the batch, which may lie in read-only memory, if there is a callback to show it to."""
        return {} if self.callbacks.is_empty else as_tensors({key: each.copy() for key, each in self._batch.items()})

    @override
    def on_after_backward(self, *_: Any) -> None:
        # A GPU is still busy with the backward pass here, so copying the next batch takes no extra time.
        next_batch = self.stream.peek()
        if next_batch:
            self.module.prefetch(next_batch)

    @override
    def on_train_batch_end(self, trainer: lightning.Trainer, *_: Any) -> None:
        self.progress.step += 1
        if self._averages_weights:
            self._average.update(self.progress.step)
        after_step = self._report_previous_step()
        may_run_ahead = self.module.runs_ahead and self.callbacks.is_empty
        is_read_later = may_run_ahead and after_step == AfterStep() and not self._is_pause_planned()
        loss, entries = None, self.module.logged.take()
        logged: dict[str, float] = {}
        if not is_read_later:
            loss, logged, requests = self._read(self.module.outcome, entries)
            after_step |= requests
        report = replace(
            self._step_report(),
            train_loss=loss,
            logged=logged,
            learning_rate=trainer.optimizers[0].param_groups[0]["lr"],
            windows=self.schedule.plan.size(self.progress.step - 1),
            seconds=time.perf_counter() - self._step_began_at,
            waited_seconds=self.stream.waited_s - self._waited_s_before_step,
        )
        if self.audit:
            self.audit.add(report.epoch, report.step, self._batch)
        if is_read_later:
            self._unreported = report, self.module.outcome, entries
            return
        if not self.callbacks.is_empty:
            self.callbacks.show({"train_loss": loss, **logged})
            outputs = {"loss": torch.tensor(loss)}
            self.callbacks.call("on_train_batch_end", outputs, self._batch_for_callbacks(), self.module.batch_index)
            report = self._hear_users_code(report)
        report, stop = self._validate_if_due(report, after_step.stop)
        report, stop = self._end_epoch_if_due(report, stop)
        self.host.tell(report)
        self._end_step(after_step.checkpoint, stop)

    def _end_epoch_if_due(self, report: Stepped, stop: bool) -> tuple[Stepped, bool]:
        """Tell the callbacks of an epoch's end. If its validation was put off, that comes first, after the resume."""
        is_last_of_epoch = self.progress.step > 0 and self.progress.step % self.schedule.plan.steps_per_epoch == 0
        if self.callbacks.is_empty or self.progress.owes_validation(self.schedule):
            return report, stop
        if not (is_last_of_epoch or self.finished):
            return report, stop
        self.callbacks.call("on_train_epoch_end")
        return self._validate_if_due(self._hear_users_code(report), stop)

    def _hear_users_code(self, report: Stepped) -> Stepped:
        """Add to the report what any rank has logged since, and note whether any has set `trainer.should_stop`."""
        by_rank = self.module.collectives.gather((on_host(self.module.logged.take()), self._take_should_stop()))
        self.progress.should_stop |= any(should_stop for _, should_stop in by_rank)
        logged = combine(entry for entries, _ in by_rank for entry in entries)
        self.callbacks.show(logged)
        return replace(report, logged=report.logged | logged)

    def _report_previous_step(self) -> AfterStep:
        """Report the step before this one, if that is still to do. Returns what the ranks asked for in it."""
        if self._unreported is None:
            return AfterStep()
        (report, outcome, entries), self._unreported = self._unreported, None
        loss, logged, requests = self._read(outcome, entries)
        self.host.tell(replace(report, train_loss=loss, logged=logged))
        return requests

    def _read(self, outcome: StepOutcome, entries: list[Entry]) -> tuple[float, dict[str, float], AfterStep]:
        """Wait for a step's outcome, and take the time from it, so that it is the same on all ranks."""
        loss, requests = outcome.wait()
        self.progress.seconds = requests.seconds
        self.progress.should_stop |= requests.finish
        by_rank = self.module.collectives.gather(on_host(entries)) if requests.gather_logged else []
        return loss, combine(entry for each in by_rank for entry in each), requests

    def _is_pause_planned(self) -> bool:
        """Whether the job itself has a validation, a checkpoint or its end after this step, as far as is known."""
        every = self.job.train.checkpoint_every
        has_checkpoint = isinstance(every, int) and self.progress.step % every == 0
        return has_checkpoint or self.progress.owes_validation(self.schedule) or self.finished

    def _step_report(self) -> Stepped:
        step = self.progress.step
        epoch = max(step - 1, 0) // self.schedule.plan.steps_per_epoch
        return Stepped(time.time(), step, epoch, training_seconds=self.progress.seconds)

    def _validate_if_due(self, report: Stepped, stop: bool) -> tuple[Stepped, bool]:
        if stop or not self.progress.owes_validation(self.schedule):
            return report, stop
        if self.schedule.validates_after(self.progress.step):
            return self._validate(report, self.stream)
        # Training ends before its last step, and the stream has only training batches next.
        with closing(self.host.open_stream(self.schedule, self.schedule.validation_tasks())) as stream:
            return self._validate(report, stream)

    def _validate(self, report: Stepped, stream: BatchStream) -> tuple[Stepped, bool]:
        """Run a validation. Returns the report with its results, and whether a request to stop interrupted it."""
        self.host.tell(Validating())
        with self._average.in_place():
            self.module.logged.is_validating = True
            self.callbacks.call("on_validation_start")
            self.callbacks.call("on_validation_epoch_start")
            loss, r2, was_interrupted = self.module.validate(stream.validation_batches())
            if was_interrupted:
                return report, True
            is_best = self.progress.note_validation(loss, self.job.train, r2)
            if is_best and self.schedule.rank == 0:
                self.best_weights = as_arrays(self.module.network.state_dict())
            mean_r2 = sum(r2.values()) / len(r2) if r2 else None
            report = self._hear_users_code(replace(report, val_loss=loss, val_r2=mean_r2))
            if not self.callbacks.is_empty and loss is not None:
                self.callbacks.show({"val_loss": loss, "val_r2": mean_r2})
                for hook in ("on_validation_epoch_end", "on_validation_end"):
                    self.callbacks.call(hook)
                    report = self._hear_users_code(report)
            self.module.logged.is_validating = False
        return report, False

    def _end_step(self, checkpoint: bool, stop: bool) -> None:
        """Tell the Trainer whether to stop. Save a checkpoint if one is requested, and always before stopping."""
        self.module.trainer.should_stop = stop or self.finished
        if checkpoint or self.module.trainer.should_stop:
            try:
                self._save_checkpoint()
            except OSError as error:
                raise checkpoint_write_error(self.folder.checkpoints, self.progress.step, error) from None

    def _save_checkpoint(self) -> None:
        """Have every rank write its audit, and then rank 0 the checkpoint."""
        # The metrics must include every step that the checkpoint does. A group that was given up also ends here.
        if self.audit or self.schedule.rank == 0:
            self.host.flush()
        if self.audit:
            self.audit.flush()
            self.module.collectives.barrier()
        if self.schedule.rank != 0:
            return
        trainer = self.module.trainer
        weights = as_arrays(self.module.network.state_dict())
        if not all(np.isfinite(values).all() for values in weights.values()):
            raise divergence_error("Some weights are not finite")
        if self.job.validation.length == 0:
            self.best_weights = self._mean_weights() if self._averages_weights and self.finished else {}
        optimizer_state = self._optimizer_state(trainer)
        changes = {"progress": self.progress, "precision": trainer.precision_plugin.state_dict()}
        state = self.start.state.model_copy(update=changes)
        mean_weights, callbacks = self._average.as_arrays(), self.callbacks.states()
        checkpoint = Checkpoint(state, weights, self.best_weights, optimizer_state, mean_weights, callbacks)
        save_checkpoint(checkpoint, self.folder.checkpoints)
        publish_audit(self.folder, self.progress.step)
        self._saved_at = time.monotonic()

    def _mean_weights(self) -> Arrays:
        with self._average.in_place():
            return as_arrays(self.module.network.state_dict())

    def _optimizer_state(self, trainer: lightning.Trainer) -> Arrays:
        """Return the optimizer's state in the form of `Checkpoint.optimizer`."""
        by_parameter = trainer.optimizers[0].state_dict()["state"]
        if self.module.flat:
            by_parameter = self.module.flat.state_by_part(by_parameter)
        tensors = {}
        for number, parameter_state in by_parameter.items():
            for name, value in parameter_state.items():
                if value is not None:
                    tensors[f"{number}/{name}"] = torch.as_tensor(value)
        return as_arrays(tensors)

    def _restore_optimizer(self, trainer: lightning.Trainer) -> None:
        """Load the state of the optimizer and of the loss scaler from the starting checkpoint."""
        state: dict[int, dict[str, torch.Tensor]] = {}
        for key, value in as_tensors(self.start.optimizer).items():
            number, _, name = key.partition("/")
            state.setdefault(int(number), {})[name] = value.clone()
        if self.module.flat:
            state = self.module.flat.state_of_whole(state)
        optimizer = trainer.optimizers[0]
        optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
        if self.start.state.precision:
            trainer.precision_plugin.load_state_dict(self.start.state.precision)
