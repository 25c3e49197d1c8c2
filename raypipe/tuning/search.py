"""Draws the trials of a hyperparameter search, and keeps the record from which the search resumes."""

import json
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pydantic import BaseModel

from raypipe.errors import InputError
from raypipe.hashing import derive_seed
from raypipe.job import Job
from raypipe.job.file import parse_yaml
from raypipe.job.stored import stored_settings
from raypipe.job.tune import Range
from raypipe.models.kind import kind_of
from raypipe.storage.documents import Document
from raypipe.storage.location import Location
from raypipe.storage.run_folder import METRICS, RunFolder
from raypipe.training.resume import require_same_settings
from raypipe.training.summary import Summary
from raypipe.training.warm_start import inherit_network

# Trials are compared at these points, in quarters of a trial's steps. At each but the last, the worse half is ended.
RUNGS = (1, 2, 4)
# An ordinary run may change these when it resumes. A search may not, since they decide where its rungs lie.
_LENGTH_KEYS = ("train.max_steps", "train.max_epochs")
_MAX_DRAWS = 20  # attempts to draw settings that have not been tried
_SEED_RANGE = 2**64  # of `derive_seed`


class Trial(BaseModel):
    """Records one choice of settings, and how far its training has come."""

    number: int
    settings: dict[str, Any]  # what it changes in the job, by keys such as model.dropout
    losses: list[float] = []  # the validation loss at each rung that it reached
    is_over: bool = False
    error: str | None = None

    def job(self, base: Job) -> Job:
        """Build the job that trains this trial: the search's job, with the trial's settings and a name of its own."""
        settings = base.model_dump(exclude={"model", "tune"}) | {"model": base.model.as_given()}
        if "train.max_steps" in self.settings and base.train.is_limited_by_default:
            settings["train"]["max_epochs"] = None
        for key, value in self.settings.items():
            section, _, name = key.partition(".")
            settings[section][name] = value
        settings["name"] = f"{base.name}-trial-{self.number:03d}"
        return Job(**settings)

    def line(self) -> str:
        """Tell the user in one line how the trial ended."""
        settings = ", ".join(f"{key}={value}" for key, value in self.settings.items()) or "the job as it stands"
        if self.error or not self.losses:
            message = (self.error or "no loss").partition("\nRay's output")[0]
            cause = message.strip().splitlines()[-1]
            return f"Trial {self.number} ({settings}) failed: {cause}"
        if len(self.losses) == len(RUNGS):
            ending = "finished"
        else:
            last_rung = RUNGS[len(self.losses) - 1]
            ending = f"was ended at {last_rung / RUNGS[-1]:.0%}"
        return f"Trial {self.number} ({settings}) {ending} with a validation loss of {self.losses[-1]:.5g}."


class Search(Document):
    """Records all trials of a search, so that it can resume. It is stored as trials.json."""

    format_version: int = 1
    job: dict[str, Any]  # the settings that the search began with
    data_fingerprint: str | None = None
    trials: list[Trial]  # the first is the job as it stands

    @classmethod
    def of(cls, job: Job, file: Location) -> "Search":
        """Resume the search in the file, or begin one, and add trials until it has as many as the job asks for.

        Trials that failed will run again. A job or a trial that cannot work is refused before any training.
        """
        _require_tunable(job)
        search = cls(job=stored_settings(job), trials=[Trial(number=0, settings={})])
        if file.exists():
            search = cls.read(file)
            require_same_settings(search.job, job, file.parent, also=_LENGTH_KEYS)
        for number in range(len(search.trials), job.tune.trials):
            settings = _draw_untried_settings(job, number, search.trials)
            if settings is None:
                break
            search.trials.append(Trial(number=number, settings=settings))
        for trial in search.trials:
            if trial.error:  # its cause may have passed
                trial.error = None
                trial.is_over = False
            _require_runnable(trial, job)
        return search

    @property
    def best(self) -> Trial | None:
        """The trial with the lowest loss among those that reached the highest rung, or None if none has a loss."""
        scored = [trial for trial in self.trials if trial.losses and not trial.error]
        return min(scored, key=lambda trial: (-len(trial.losses), trial.losses[-1]), default=None)


def _require_tunable(job: Job) -> None:
    if not job.tune.space:
        raise InputError("The job has nothing to tune. Add tune.space, such as {model.hidden_size: [16, 32, 64]}.")
    if job.validation.length == 0:
        raise InputError("Trials are compared by their validation loss. Raise validation.length.")
    varies_objective = kind_of(job).framework == "xgboost" and "model.objective" in job.tune.space
    if varies_objective and job.data.layout != "table":
        raise InputError(
            "model.objective decides how series are scaled, so trials cannot be compared by their loss. "
            "Remove it from tune.space. Train a run for each value, and use `raypipe compare`."
        )
    if varies_objective and "eval_metric" not in job.model.as_given():
        raise InputError("Each model.objective has a loss of its own. Set model.eval_metric, to compare them by.")


def _require_runnable(trial: Trial, job: Job) -> None:
    try:
        trial_job = inherit_network(trial.job(job))
    except InputError as error:
        raise InputError(f"tune.space gives {trial.settings}. {error}") from None
    if trial_job.train.is_zero_shot:
        raise InputError("Trials are compared by their validation loss, and train.max_steps: 0 has none. Raise it.")
    if not trial.losses:
        _require_no_other_run(trial_job)


def _require_no_other_run(trial_job: Job) -> None:
    """Refuse a run with other settings under the trial's name, since its losses would be taken for the trial's."""
    folder = RunFolder.of(trial_job)
    if folder.checkpoints.children():
        stored = parse_yaml(folder.job.read(), folder.job.shown())
        require_same_settings(stored, trial_job, folder.root, also=_LENGTH_KEYS)


def _draw_untried_settings(job: Job, number: int, trials: list[Trial]) -> dict[str, Any] | None:
    """Draw settings for the trial of this number. Returns None if the space seems to have no new ones left."""
    tried = [_settings_of_job(job), *(trial.settings for trial in trials)]
    for attempt in range(_MAX_DRAWS):
        settings = {}
        for key, choices in job.tune.space.items():
            fraction = derive_seed("trial", job.train.seed, number, attempt, key) / _SEED_RANGE
            settings[key] = _choose_value(choices, fraction)
        if settings not in tried:
            return settings
    return None


def _settings_of_job(job: Job) -> dict[str, Any]:
    """Look up the job's own value for each key of the space. The first trial uses these."""
    sections = job.model_dump(mode="json")
    settings = {}
    for key in job.tune.space:
        section, _, name = key.partition(".")
        settings[key] = sections[section].get(name)
    return settings


def _choose_value(choices: Range | list[Any], fraction: float) -> Any:
    """Take the value that lies at this fraction, from 0 up to 1, of a list or a range."""
    if isinstance(choices, list):
        return choices[int(fraction * len(choices))]
    is_integer = isinstance(choices.min, int) and isinstance(choices.max, int)
    low = choices.min
    high = choices.max + 1 if is_integer else choices.max  # so that rounding down can give the maximum
    value = low * (high / low) ** fraction if choices.log else low + (high - low) * fraction
    if is_integer:
        return int(np.floor(value))
    rounded = float(f"{value:.3g}")
    return float(np.clip(rounded, low, high))


def steps_to_first_rung(last_step: int) -> int:
    """Compute the step of the first rung, for a trial that would end at `last_step`. It is at least 1."""
    return max(last_step // RUNGS[-1], 1)


def is_trial_finished(job: Job) -> bool:
    """Tell whether the job's run has trained to its end."""
    return Summary.read_or_new(RunFolder.of(job).summary).status == "finished"


def validation_loss_at(job: Job, step: int) -> float | None:
    """Read the validation loss by which a trial is judged at this step. Returns None if it has not come that far.

    It is the loss of the weights that the job would keep at its first validation from this step on, or at its end if
    it finished earlier.
    """
    file = RunFolder.of(job).root / METRICS
    if not file.exists():
        return None
    metrics = pd.read_csv(pa.BufferReader(file.read()), usecols=["step", "val_loss"], index_col="step")
    losses = metrics["val_loss"].dropna()
    if losses.empty:
        return None
    losses_from_step = losses.loc[step:]
    if not losses_from_step.empty:
        losses = losses.loc[: losses_from_step.index[0]]
    elif not is_trial_finished(job):
        return None
    return float(losses.min() if job.validation.keep == "best" else losses.iloc[-1])


def search_file(job: Job) -> Location:
    """Locate the record of the search that has this job's name."""
    return Location.of(job.storage) / f"{job.name}-tuning" / "trials.json"


def stored_search_settings(job: Job) -> dict[str, Any] | None:
    """Read the settings that the search of this name began with. Returns None if it has not begun."""
    with suppress(OSError, ValueError, KeyError):  # `Search.of` reports these errors
        file = search_file(job)
        file.require_answer()
        return dict(json.loads(file.read())["job"])
    return None
