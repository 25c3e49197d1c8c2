"""Reads the overrides of `init`, which are the settings that it does not guess."""

from collections.abc import Sequence
from dataclasses import dataclass

from raypipe.errors import InputError
from raypipe.guessing.job_yaml import Settings, unwrap_single
from raypipe.job import Job
from raypipe.job.data import DataSettings, Layout
from raypipe.job.file import apply_override
from raypipe.job.kinds import settings_class
from raypipe.job.model import ModelSettings
from raypipe.job.section import Affects
from raypipe.job.values import as_list


@dataclass(frozen=True)
class Given:
    """Holds what the user has fixed."""

    settings: Settings  # in the shape of a job, and always with a `data` section
    reading: DataSettings  # those that say how to read the files; its layout and time are placeholders

    @classmethod
    def of(cls, paths: list[str], overrides: Sequence[str]) -> "Given":
        """Parse overrides such as data.time=day."""
        settings = _parse_overrides(overrides)
        return cls(settings, _make_reading_settings(paths, settings["data"]))

    @property
    def data(self) -> Settings:
        """Return the given keys under `data`."""
        return self.section("data")

    @property
    def targets(self) -> list[str]:
        """List the given targets."""
        return list(map(str, as_list(self.data.get("target"))))

    def model(self, layout: Layout) -> type[ModelSettings]:
        """Return the settings class of the kind of model, which says what that kind takes."""
        default_kind = "mlp" if layout == "table" else "tft"
        try:
            return settings_class(self.section("model").get("kind", default_kind), layout)
        except ValueError:  # the job's own check explains a wrong kind
            return settings_class(default_kind, layout)

    def section(self, name: str) -> Settings:
        """Return the given keys of one section. The job's own check refuses a section that has no keys."""
        section = self.settings.get(name)
        return section if isinstance(section, dict) else {}


def _parse_overrides(overrides: Sequence[str]) -> Settings:
    """Turn the overrides into settings. Names become text, even those that YAML reads as numbers."""
    given: Settings = {"data": {}}
    for override in overrides:
        apply_override(given, override)
    given_data = given["data"]
    if not isinstance(given_data, dict):
        raise InputError("data has keys of its own. Write data.KEY=VALUE.")
    for key in ("group_ids", "static_path"):
        if key in given_data:
            given_data[key] = list(map(str, as_list(given_data[key])))
    if given_data.get("time") is not None:
        given_data["time"] = unwrap_single(list(map(str, as_list(given_data["time"]))))
    return given


def _make_reading_settings(paths: list[str], given_data: Settings) -> DataSettings:
    """Validate the given settings that say how to read the files."""
    keys = (*DataSettings.keys_marked(Affects.READING), "frequency", "opening_times", "closed_on", "fiscal_year")
    reading = {key: given_data[key] for key in keys if key in given_data and key != "static_keys"} | {"time": "time"}
    reading["join"] = [
        entry.get("path") if isinstance(entry, dict) else entry for entry in as_list(reading.get("join"))
    ]
    window = {"max_encoder_length": 1, "max_prediction_length": 1}
    return Job(data={"path": paths, "layout": "wide", **reading}, window=window).data
