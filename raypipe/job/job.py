"""The job: every setting, its default and the checks that need no data."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any, Self

from pydantic import (
    Field,
    SerializeAsAny,
    SerializerFunctionWrapHandler,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_serializer,
    model_validator,
)

from raypipe.job.data import DataSettings
from raypipe.job.file import explain_validation_error, read_settings
from raypipe.job.kinds import settings_class
from raypipe.job.labels import resolve_labels
from raypipe.job.model import MeanAndQuantileSettings, ModelSettings
from raypipe.job.scale import ScaleSettings
from raypipe.job.section import Affects, Section
from raypipe.job.track import TrackSettings
from raypipe.job.train import TrainSettings
from raypipe.job.tune import TuneSettings
from raypipe.job.validation import ValidationSettings
from raypipe.job.values import PathText, Text
from raypipe.job.window import WindowSettings
from raypipe.storage.run_folder import REFIT

DEFAULT_TABLE_FRACTION = 0.1
_MIN_HISTORY_TO_PREFER_WINDOW_NORMALIZATION = 4  # time steps; fewer give a poor estimate of the scale
_MIN_HISTORY_IN_TARGET_VERSION_1 = 12  # which cannot scale a history that happens to be constant
_TABLE_WINDOW = WindowSettings(max_encoder_length=1, max_prediction_length=1)  # each row counts as one window


class Job(Section):
    """The settings of a training run: which data to read, which model to train, and how.

    It takes the keys of a job file as keyword arguments, with a dict for each section. docs/job-file.md lists every
    key and its default. Making a job checks the settings, and reads no data.

    Args:
        name: The name of the run, whose folder is `<storage>/<name>`. By default it is `run`.
        storage: The folder or URI that holds the runs and the cache of prepared data. By default it is `runs`.
        data: Where the data is, and what each column is for. It is required.
        window: The lengths of the history and of the horizon. Series require it, and a table has none.
        validation: Which data to hold out, and when to stop early. By default, series hold out their last horizon.
        model: The kind of model and its sizes. By default it is a TFT for series, and a feed-forward network for a
            table. Its `kind` may also be your own LightningModule class.
        train: The batch size, the length of training, the optimizer and the checkpoints.
        scale: The number of workers, and the CPUs or GPUs that they use.
        tune: The settings that `raypipe.tune` searches.
        track: The MLflow server and the Lightning loggers that get the run's settings and results.

    Raises:
        InputError: A key is unknown or missing, or a value is wrong. The message has a line for each such key.
    """

    name: Annotated[Text, Affects.NOTHING] = "run"
    """The name of the run, whose folder is `<storage>/<name>`. In a job file, the default is the file's name without
    its suffix.
    """
    storage: Annotated[PathText, Affects.NOTHING] = "runs"
    """The folder or URI that holds the runs and the cache of prepared data."""
    data: DataSettings
    window: WindowSettings
    validation: ValidationSettings = Field(default_factory=ValidationSettings)
    model: SerializeAsAny[ModelSettings]
    train: TrainSettings = Field(default_factory=TrainSettings)
    scale: ScaleSettings = Field(default_factory=ScaleSettings)
    tune: TuneSettings = Field(default_factory=TuneSettings)
    track: TrackSettings = Field(default_factory=TrackSettings)

    def __init__(self, /, **settings: Any) -> None:
        given = {key: value for key, value in settings.items() if value is not None}
        settings = _add_dependent_defaults(given)
        try:
            super().__init__(**settings)
        except ValidationError as error:
            raise explain_validation_error(error, Job, {"model": _model_class(settings)}) from None

    @classmethod
    def load(cls, path: str | os.PathLike[str], overrides: Sequence[str] = ()) -> Self:
        """Read a job from a YAML file. Unless the job sets `name`, the run is named after the file.

        Args:
            path: The path of the job file.
            overrides: Settings that replace those in the file, such as `["train.max_epochs=5"]`. Each has the form
                `key.path=value`, with the value in YAML.

        Raises:
            InputError: The file cannot be read, or a setting or an override is wrong.
        """
        return cls(**read_settings(path, overrides))

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str) -> str:
        if name[0] in "._" or re.search(r"[/\\\x00-\x1f]", name.removesuffix(f"/{REFIT}")):
            raise ValueError(f"{name!r} cannot name a run folder. Use no slash, and no leading '.' or '_'.")
        return name

    @field_validator("model", mode="before")
    @classmethod
    def _parse_model_by_kind(cls, model: Any, info: ValidationInfo) -> Any:
        if not isinstance(model, dict):
            return model
        return settings_class(model["kind"], _layout_of(info.data)).model_validate(model)

    @model_serializer(mode="wrap")
    def _omit_window_of_table(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        settings: dict[str, Any] = dump(self)
        if self.data.layout == "table":
            settings.pop("window", None)
        return settings

    @model_validator(mode="after")
    def _check_across_sections(self) -> Self:
        layout = self.data.layout
        validation = self.validation
        if layout not in self.model.layouts:
            raise ValueError(
                f"model.kind: {self.model.kind} takes data.layout: {' or '.join(self.model.layouts)}, not {layout}. "
                "Change one of them."
            )
        if self.data.has_several_targets and not self.model.takes_several_targets:
            raise ValueError(
                f"model.kind: {self.model.kind} does not support several targets. Give data.target one name, or use "
                "model.kind: tft."
            )
        if layout == "table":
            self._resolve_table_validation()
            self.data, self.model = resolve_labels(self.data, self.model)
        else:
            self._resolve_series_validation()
            self._resolve_normalization()
            self._resolve_target_version()
        if validation.length == 0 and (validation.patience or self.train.schedule == "plateau"):
            raise ValueError(
                "validation.patience and train.schedule: plateau need a validation loss. "
                "Remove them, or raise validation.length."
            )
        if self.train.refit and validation.length == 0:
            raise ValueError("train.refit adds the held-out period, and validation.length: 0 has none. Remove one.")
        self.model.check(self.data, self.window, self.train)
        return self

    def _resolve_series_validation(self) -> None:
        """Check the `validation` section of a job on series, and fill in its defaults."""
        horizon = self.window.max_prediction_length
        validation = self.validation
        if validation.fraction:
            raise ValueError("validation.fraction is for tables. Use validation.length or validation.start.")
        if validation.length is None and validation.start is None:
            validation.length = horizon
        if validation.length and validation.length < horizon:
            raise ValueError(
                f"validation.length ({validation.length}) is shorter than the horizon, so no window fits "
                f"in it. Use at least {horizon}, or 0 for no validation."
            )
        if self.data.time is None and validation.start is None and "align" not in validation.model_fields_set:
            validation.align = "series"

    def _resolve_normalization(self) -> None:
        """Fill in the default of `data.normalize` for series."""
        if "normalize" not in self.data.model_fields_set and self.model.prefers_window_normalization:
            is_long_enough = self.window.max_encoder_length >= _MIN_HISTORY_TO_PREFER_WINDOW_NORMALIZATION
            if self.data.target_version == 1:
                is_long_enough = self.window.min_encoder_length >= _MIN_HISTORY_IN_TARGET_VERSION_1
            self.data.normalize = "window" if is_long_enough else "series"
            # It must still count as a default, so that a run that began with another default keeps that one.
            self.data.model_fields_set.discard("normalize")

    def _resolve_target_version(self) -> None:
        """Refuse what version 1 of the rules for the target cannot do, and settle `data.season` under later ones."""
        if self.data.target_version > 1:
            if self.data.season == "auto" and not self.model.takes_derived_inputs:
                self.data.season = None
            return
        if self.data.normalize == "window" and self.window.min_encoder_length < 2:
            raise ValueError("data.normalize: window needs a window.min_encoder_length of at least 2.")
        is_used = {
            "data.lags": bool(self.data.lags),
            "data.season": isinstance(self.data.season, int),
            "data.domain": self.data.domain not in ("auto", "real"),
            "window.min_encoder_length: 0": self.window.min_encoder_length == 0,
        }
        if isinstance(self.model, MeanAndQuantileSettings):
            is_used |= {"model.loss": self.model.loss != "quantile", "model.loss_scale": bool(self.model.loss_scale)}
        for setting in filter(is_used.get, is_used):
            raise ValueError(
                f"{setting} needs data.target_version: 2, which older runs lack. Remove it, or start a new run with "
                "name=ANOTHER and without train.init_from."
            )

    def _resolve_table_validation(self) -> None:
        """Check the `window` and `validation` sections of a job on a table, and fill in the share to hold out."""
        validation = self.validation
        if self.window != _TABLE_WINDOW or validation.align == "series":
            raise ValueError("In a table, each row is a sample. Remove window and validation.align.")
        if self.data.time is None and (validation.length or validation.start is not None):
            raise ValueError(
                "validation.length and validation.start need data.time. Add it, or use validation.fraction."
            )
        if validation.length is None and validation.start is None:
            validation.fraction = validation.fraction or DEFAULT_TABLE_FRACTION


def replace_data_settings(job: Job, **changes: Any) -> Job:
    """Copy the job, with these keys under `data` changed.

    The whole copy is checked again, since other fields of the job may have been assigned to.
    """
    settings = job.model_dump(exclude={"model"})
    settings["data"] |= changes
    return Job(**settings, model=job.model.as_given())


def _layout_of(settings: dict[str, Any]) -> str:
    """The section may be a dict, an object or, if it is wrong, missing."""
    data = settings.get("data")
    return str(data.get("layout", "long") if isinstance(data, dict) else getattr(data, "layout", "long"))


def _model_class(settings: dict[str, Any]) -> type[ModelSettings]:
    """Find the class of the `model` section. For an unknown kind it is the base class, and validation reports that."""
    model = settings["model"]
    kind = model["kind"] if isinstance(model, dict) else getattr(model, "kind", "")
    with suppress(ValueError):
        return settings_class(kind, _layout_of(settings))
    return ModelSettings


def _add_dependent_defaults(settings: dict[str, Any]) -> dict[str, Any]:
    """Add the defaults that depend on the layout or on the kind of model. A section may be a dict or an object."""
    layout = _layout_of(settings)
    if layout == "table":
        settings = {"window": _TABLE_WINDOW.model_copy()} | settings

    model = settings.get("model", {})
    if isinstance(model, dict):
        default_kind = "mlp" if layout == "table" else "tft"
        settings = settings | {"model": {"kind": default_kind} | model}

    train = settings.get("train", {})
    if isinstance(train, dict):
        defaults = dict(_model_class(settings).train_defaults)
        if train.get("max_epochs") is not None:
            defaults.pop("max_steps", None)
        settings = settings | {"train": defaults | train}
    return settings
