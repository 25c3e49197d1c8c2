"""The life of a trial. It trains up to a rung, saves a checkpoint and frees its workers, and then reports its loss."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from raypipe.cluster import ray_tune
from raypipe.cluster.data.blocks import HeldBlocks
from raypipe.cluster.ray_tune import Report
from raypipe.dataset.cache import Manifest
from raypipe.errors import RaypipeError
from raypipe.job import Job
from raypipe.models.kind import kind_of
from raypipe.storage.run_folder import RunFolder
from raypipe.training.driver.run import TrialOptions
from raypipe.training.summary import Summary
from raypipe.tuning.search import RUNGS, Trial, is_trial_finished, steps_to_first_rung, validation_loss_at

TrainTrial = Callable[[Job, TrialOptions], None]


def run_search(
    trials: list[Trial],
    jobs: list[Job],
    manifest: Manifest,
    blocks: HeldBlocks,
    train: TrainTrial,
    at_once: int,
    on_change: Callable[[Trial], None],
) -> None:
    """Run the trials, whose jobs are `jobs`, and fill in their results as those come."""
    runner = _TrialRunner(
        trials=[trial.model_copy(deep=True) for trial in trials],
        jobs=jobs,
        last_steps=[kind_of(job).schedule(manifest).last_step for job in jobs],
        blocks=blocks,
        train=train,
        working_directory=Path.cwd(),
    )
    ray_tune.run_trials(runner.run, len(trials), RUNGS, at_once, _ResultKeeper(trials, on_change))


@dataclass(frozen=True)
class _TrialRunner:
    trials: list[Trial]
    jobs: list[Job]
    last_steps: list[int]
    blocks: HeldBlocks
    train: TrainTrial
    working_directory: Path

    def run(self, number: int) -> Iterator[Report]:
        """After a resume, a trial first repeats its losses so far, against which the others are judged."""
        trial, job, last_step = self.trials[number], self.jobs[number], self.last_steps[number]
        if trial.is_over:
            for rung, loss in zip(RUNGS, trial.losses, strict=False):
                yield Report(rung, loss, has_passed=True)
            return
        quarter = steps_to_first_rung(last_step)
        for rung in RUNGS:
            is_last = rung == RUNGS[-1]
            step = last_step if is_last else rung * quarter
            has_passed = Summary.read_or_new(RunFolder.of(job).summary).steps >= step + quarter
            error = None
            if is_last or validation_loss_at(job, step) is None:
                options = TrialOptions(self.blocks, pause_after=None if is_last else step)
                error = ray_tune.call_outside_trial(_train, self.train, job, options, self.working_directory)
            loss_now = validation_loss_at(job, step)
            if not error and not is_trial_finished(job) and (is_last or loss_now is None):
                raise RuntimeError("It was interrupted.")  # so Ray Tune tries it again
            if error or loss_now is None:
                error = error or "It has no validation loss. Give some held-out targets a weight above 0."
                yield Report(RUNGS[-1] + 1, float("inf"), error=error)
                return
            yield Report(rung, loss_now, has_passed)


def _train(train: TrainTrial, job: Job, options: TrialOptions, working_directory: Path) -> str | None:
    """Returns what went wrong, if anything."""
    with suppress(OSError):
        os.chdir(working_directory)  # where the user's own module may lie
    try:
        train(job, options)
    except RaypipeError as error:
        return str(error)
    except KeyboardInterrupt:  # its node is being shut down; the caller sees that it has not finished
        pass
    return None


@dataclass(frozen=True)
class _ResultKeeper:
    """Writes what Ray Tune sees into the trials that are not over yet."""

    trials: list[Trial]
    on_change: Callable[[Trial], None]

    def on_report(self, number: int, report: Report) -> None:
        if report.error:
            self._update(number, error=report.error)
        else:
            losses, place = self.trials[number].losses, RUNGS.index(report.rung)
            self._update(number, losses=[*losses[:place], report.loss, *losses[place + 1 :]])

    def on_end(self, number: int) -> None:
        self._update(number, is_over=True)

    def on_error(self, number: int, error: str) -> None:
        self._update(number, error=error)

    def _update(self, number: int, **changes: object) -> None:
        trial = self.trials[number]
        if not trial.is_over:
            for name, value in changes.items():
                setattr(trial, name, value)
            self.on_change(trial)
