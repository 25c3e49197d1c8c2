"""Holds a guessed job until it is written."""

from dataclasses import dataclass, replace

from raypipe.guessing.given import Given
from raypipe.guessing.job_yaml import Settings, format_job

_SHORTENED = "The window is shortened, since the series have too few steps for a longer one. Check group_ids."


@dataclass(frozen=True)
class Guess:
    """Collects the guessed settings, and the notes on what the user should check."""

    settings: Settings  # in the shape of a job
    given: Given  # replaces any guess
    notes: list[str]
    rows_seen: str  # what the guesses were made from

    @property
    def data(self) -> Settings:
        """Return the guessed keys under `data`."""
        data: Settings = self.settings["data"]
        return data

    def text(self, verdict: str = "") -> str:
        """Write the job file. `verdict` becomes a comment at its top."""
        return format_job(self.settings, self.given.settings, self.notes, self.rows_seen, verdict)

    def with_own_validation_periods(self) -> "Guess":
        """Hold out each series' own last steps, for series that do not end together."""
        return replace(self, settings=self.settings | {"validation": {"align": "series"}})

    def with_shorter_window(self) -> "Guess | None":
        """Halve the history, or the horizon if that is as long. Return None if both are as short as can be."""
        window = self.settings["window"]
        history, horizon = window["max_encoder_length"], window["max_prediction_length"]
        if history == horizon == 1:
            return None
        history, horizon = (history // 2, horizon) if history > horizon else (history, horizon // 2)
        shorter = {"max_encoder_length": history, "max_prediction_length": horizon}
        notes = self.notes if _SHORTENED in self.notes else [*self.notes, _SHORTENED]
        return replace(self, settings=self.settings | {"window": shorter}, notes=notes)
