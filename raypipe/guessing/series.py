"""Adds the guesses that only series need: the calendar, the window, and which inputs are known in advance."""

import numpy as np
import pyarrow as pa

from raypipe.guessing.counts import guess_count_settings
from raypipe.guessing.draft import Guess
from raypipe.guessing.frequency import choose_window, guess_time_settings
from raypipe.guessing.future import FutureRows, find_future_rows
from raypipe.guessing.job_yaml import Settings, format_names
from raypipe.guessing.sample import Sample
from raypipe.guessing.structure import Structure
from raypipe.job.values import as_list
from raypipe.sources.text.labels import trim_labels


def add_series_guesses(guess: Guess, sample: Sample, structure: Structure, origin: str) -> None:
    """Complete a guess that has the columns' roles. `origin` names the data in errors."""
    data = guess.data
    targets = guess.given.targets or as_list(data.get("target"))
    times = guess_time_settings(sample, structure, guess.given.reading, origin)
    counts = guess_count_settings(sample, structure, targets, times.spans is not None and structure.layout == "long")
    data |= times.settings | counts.settings
    guess.notes.extend(times.notes + counts.notes)
    if _has_ids_to_trim(sample, structure):
        data["trim_ids"] = True
        guess.notes.append(
            "Some ids differ only in white space, and are taken as one. If they are not, remove trim_ids."
        )

    future = None if times.rows is None else find_future_rows(times.rows, sample.frame[targets[0]])
    lengths = times.spans if times.spans is not None and "gaps" in counts.settings else times.row_counts
    guess.settings["window"] = _guess_window(lengths, times.preferred_horizon, future, guess.given.section("window"))
    if future:
        known = future.move_known_inputs(sample.frame, data)
        inputs = f", and show that these inputs are known in advance: {format_names(known)}" if known else ""
        guess.notes.append(f"The rows after the last targets give a horizon of {future.horizon:,}{inputs}.")
    elif any(role.startswith("time_varying") for role in data) and not any(
        "_known_" in key for key in guess.given.data
    ):
        guess.notes.append(
            "No column of the data is taken to be known in the future. Move those that are, such as planned prices, "
            "to time_varying_known_reals or time_varying_known_categoricals."
        )


def _guess_window(lengths: np.ndarray, preferred_horizon: int, future: FutureRows | None, given: Settings) -> Settings:
    future_steps = future.horizon if future else 0
    horizon = given.get("max_prediction_length", future_steps)
    if isinstance(horizon, int) and horizon > 0:
        window = choose_window(lengths - future_steps, horizon, is_given=True)
    else:
        window = choose_window(lengths, preferred_horizon)
    if "max_encoder_length" in given:  # the guessed minimum may be longer
        window.pop("min_encoder_length", None)
    return window


def _has_ids_to_trim(sample: Sample, structure: Structure) -> bool:
    for name in set(structure.ids).intersection(sample.frame) - set(sample.numeric_columns()):
        values = pa.array(sample.frame[name].dropna().astype(str).unique(), pa.string())
        if len(trim_labels(values).unique()) < len(values):
            return True
    return False
