"""The job: every setting, its default and the checks that need no data."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    SerializeAsAny,
    SerializerFunctionWrapHandler,
    ValidationError,
    field_validator,
    model_serializer,
    model_validator,
)

from raypipe import limits
from raypipe.job_data import DataSettings
from raypipe.job_file import explain, read_settings
from raypipe.job_model import ModelSettings, settings_class
from raypipe.job_values import (
    Count,
    PathText,
    Section,
    Text,
    Time,
    Whole,
    parse_duration,
    parse_store_size,
)

DEFAULT_EPOCHS = 10
DEFAULT_TABLE_FRACTION = 0.1


class WindowSettings(Section):
    max_encoder_length: Count
    min_encoder_length: Count = 0  # filled in below
    max_prediction_length: Count
    stride: Count = 1

    @model_validator(mode="before")
    @classmethod
    def _null_is_default(cls, values: Any) -> Any:
        if isinstance(values, dict) and values.get("min_encoder_length", 0) is None:
            return {key: value for key, value in values.items() if key != "min_encoder_length"}
        return values

    @model_validator(mode="after")
    def _fill_and_check(self) -> Self:
        self.min_encoder_length = self.min_encoder_length or self.max_encoder_length
        if self.min_encoder_length > self.max_encoder_length:
            raise ValueError(
                f"min_encoder_length ({self.min_encoder_length}) is above max_encoder_length "
                f"({self.max_encoder_length}). Lower it."
            )
        if (steps := self.max_encoder_length + self.max_prediction_length) > limits.WINDOW_STEPS:
            raise ValueError(f"a window of {steps:,} steps is over the limit of {limits.WINDOW_STEPS:,}. Shorten it.")
        return self

    @property
    def shortest(self) -> int:
        return self.min_encoder_length + self.max_prediction_length


class ValidationSettings(Section):
    length: Whole | None = None
    start: Time | None = None
    align: Literal["calendar", "series"] = "calendar"
    every: Count | None = None
    patience: Count | None = None
    keep: Literal["best", "last"] = "best"
    fraction: Annotated[float, Field(gt=0, lt=1)] | None = None

    @model_validator(mode="after")
    def _check_start(self) -> Self:
        if len(given := [key for key in ("length", "start", "fraction") if getattr(self, key) is not None]) > 1:
            raise ValueError(f"{given[0]} and {given[1]} both say what to hold out. Remove one, or set it to null.")
        if self.start is not None and self.align == "series":
            raise ValueError("start is one cutoff for all series. Use length with align: series.")
        return self


class TrainSettings(Section):
    batch_size: Count = 128
    accumulate_grad_batches: Count = 1
    max_epochs: Count | None = None
    max_steps: Count | None = None
    optimizer: Literal["adam", "adamw", "sgd"] = "adam"
    learning_rate: Annotated[float, Field(gt=0)] = 0.003
    weight_decay: Annotated[float, Field(ge=0)] = 0.0
    schedule: Literal["constant", "cosine", "linear", "plateau"] = "constant"
    warmup_steps: Whole = 0
    plateau_patience: Count = 2
    gradient_clip_val: Annotated[float, Field(ge=0)] | None = 0.1
    precision: Literal["32-true", "bf16-mixed", "16-mixed"] = "32-true"
    seed: Whole = 0
    checkpoint_every: Count | Text = "60s"
    audit: bool = False

    @field_validator("max_epochs", "max_steps", mode="before")
    @classmethod
    def _minus_one_is_no_limit(cls, value: Any) -> Any:
        return None if value == -1 else value

    @field_validator("precision", mode="before")
    @classmethod
    def _lightning_aliases(cls, value: Any) -> Any:
        return {"32": "32-true", "16": "16-mixed", "bf16": "bf16-mixed"}.get(str(value), value)

    @model_validator(mode="after")
    def _fill_and_check(self) -> Self:
        if self.max_epochs is None and self.max_steps is None:
            self.max_epochs = DEFAULT_EPOCHS
        return self

    @field_validator("checkpoint_every")
    @classmethod
    def _check_duration(cls, value: int | str) -> int | str:
        if isinstance(value, str):
            parse_duration(value)
        return value

    @property
    def windows_at_once(self) -> int:
        """On all workers together."""
        return -(-self.batch_size // self.accumulate_grad_batches)


class ScaleSettings(Section):
    workers: Literal["auto"] | Count | tuple[Count, Count] = "auto"
    cpus_per_worker: Literal["auto"] | Count = "auto"
    use_gpu: Literal["auto"] | bool = "auto"
    object_store_memory: Count | Text = "auto"
    spill_directory: PathText | None = None
    max_wait: Text = "10m"

    @field_validator("workers")
    @classmethod
    def _check_range(cls, value: Any) -> Any:
        if isinstance(value, tuple) and value[0] > value[1]:
            raise ValueError(f"the minimum is above the maximum. Write [{value[1]}, {value[0]}].")
        return value

    @field_validator("object_store_memory")
    @classmethod
    def _check_size(cls, value: int | str) -> int | str:
        if value != "auto":
            parse_store_size(value)
        return value

    @field_validator("max_wait")
    @classmethod
    def _check_duration(cls, value: str) -> str:
        parse_duration(value)
        return value

    @property
    def object_store_bytes(self) -> int | None:
        return None if self.object_store_memory == "auto" else parse_store_size(self.object_store_memory)


class Job(Section):
    """What to train on which data. It takes the keys of a job file, and raises InputError if one is wrong."""

    name: Text = "run"
    storage: PathText = "runs"
    data: DataSettings
    window: WindowSettings
    validation: ValidationSettings = Field(default_factory=ValidationSettings)
    model: SerializeAsAny[ModelSettings]
    train: TrainSettings = Field(default_factory=TrainSettings)
    scale: ScaleSettings = Field(default_factory=ScaleSettings)

    def __init__(self, /, **settings: Any) -> None:
        settings = _with_defaults({key: value for key, value in settings.items() if value is not None})
        try:
            super().__init__(**settings)
        except ValidationError as error:
            raise explain(error, Job, {"model": _model_class(settings)}) from None

    @classmethod
    def load(cls, path: str | os.PathLike[str], overrides: Sequence[str] = ()) -> Self:
        """Read a job file. Each override is `key.path=value`, with the value in YAML."""
        return cls(**read_settings(path, overrides))

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str) -> str:
        if name[0] in "._" or re.search(r"[/\\\x00-\x1f]", name):
            raise ValueError(f"{name!r} cannot name a run folder. Use no slash, and no leading '.' or '_'.")
        return name

    @field_validator("model", mode="before")
    @classmethod
    def _as_its_kind(cls, model: Any) -> Any:
        return settings_class(model["kind"]).model_validate(model) if isinstance(model, dict) else model

    @model_serializer(mode="wrap")
    def _without_a_tables_window(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in dump(self).items() if (key, self.data.layout) != ("window", "table")}

    @model_validator(mode="after")
    def _check_across_sections(self) -> Self:
        layout, validation = self.data.layout, self.validation
        if layout not in self.model.layouts:
            raise ValueError(
                f"model.kind: {self.model.kind} takes data.layout: {' or '.join(self.model.layouts)}, not {layout}. "
                "Change one of them."
            )
        if layout == "table":
            self._check_table()
        else:
            self._check_series()
        if validation.length == 0 and (validation.patience or self.train.schedule == "plateau"):
            raise ValueError(
                "validation.patience and train.schedule: plateau need a validation loss. "
                "Remove them, or raise validation.length."
            )
        self.model.check(self)
        return self

    def _check_series(self) -> None:
        horizon, validation = self.window.max_prediction_length, self.validation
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
        if self.data.normalize == "window" and self.window.min_encoder_length < 2:
            raise ValueError("data.normalize: window needs a window.min_encoder_length of at least 2.")

    def _check_table(self) -> None:
        validation = self.validation
        if self.window != _A_ROW or validation.align == "series":
            raise ValueError("In a table, each row is a sample. Remove window and validation.align.")
        if self.data.time is None and (validation.length or validation.start is not None):
            raise ValueError(
                "validation.length and validation.start need data.time. Add it, or use validation.fraction."
            )
        if validation.length is None and validation.start is None:
            validation.fraction = validation.fraction or DEFAULT_TABLE_FRACTION


_A_ROW = WindowSettings(max_encoder_length=1, max_prediction_length=1)


def stored_job(settings: dict[str, Any]) -> Job:
    """The job that a run keeps. One from before there was a choice goes on reading its data as it did."""
    return Job(**settings | {"data": {"reading_version": 1} | settings["data"]})


def with_data(job: Job, **changes: Any) -> Job:
    """Checked anew, since a job's fields may also have been assigned to."""
    settings = job.model_dump(exclude={"model"})
    return Job(**settings | {"data": settings["data"] | changes}, model=job.model.as_given())


def _model_class(settings: dict[str, Any]) -> type[ModelSettings]:
    model = settings["model"]
    with suppress(ValueError):  # which validation reports
        return settings_class(model["kind"] if isinstance(model, dict) else getattr(model, "kind", ""))
    return ModelSettings


def _with_defaults(settings: dict[str, Any]) -> dict[str, Any]:
    """Those that depend on the layout or on the kind of model."""
    data, model, train = settings.get("data"), settings.get("model", {}), settings.get("train", {})
    is_table = (data.get("layout") if isinstance(data, dict) else getattr(data, "layout", None)) == "table"
    if is_table:
        settings = {"window": _A_ROW.model_copy()} | settings
    if isinstance(model, dict):
        settings = settings | {"model": {"kind": "mlp" if is_table else "tft"} | model}
    if isinstance(train, dict):
        defaults = _model_class(settings).train_defaults
        if train.get("max_epochs") is not None:
            defaults = {key: value for key, value in defaults.items() if key != "max_steps"}
        settings = settings | {"train": defaults | train}
    return settings
