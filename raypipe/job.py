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
from raypipe.job_tune import TuneSettings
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
_STEPS_FOR_A_SCALE = 12


class WindowSettings(Section):
    max_encoder_length: Count
    """The most history"""
    min_encoder_length: Count = 0  # filled in below
    """The least history; by default the most"""
    max_prediction_length: Count
    """The horizon"""
    stride: Count = 1
    """Steps between origins, counted back from the last one, in training and in validation"""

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
    """Hold out this many steps, ending at the last observed target; by default the horizon, and 0 for none"""
    start: Time | None = None
    """Instead, hold out everything from this time on"""
    align: Literal["calendar", "series"] = "calendar"
    """One cutoff for all series, or each one's own tail, which is the default without a time column"""
    every: Count | None = None
    """Also validate every this many steps. Validation always follows each epoch and the last step"""
    patience: Count | None = None
    """Stop after this many validations without a new best loss"""
    keep: Literal["best", "last"] = "best"
    """Which weights the model has"""
    fraction: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Instead of a length, hold out this share of a [table](tables.md); there 0.1 by default"""

    @model_validator(mode="after")
    def _check_start(self) -> Self:
        if len(given := [key for key in ("length", "start", "fraction") if getattr(self, key) is not None]) > 1:
            raise ValueError(f"{given[0]} and {given[1]} both say what to hold out. Remove one, or set it to null.")
        if self.start is not None and self.align == "series":
            raise ValueError("start is one cutoff for all series. Use length with align: series.")
        return self


class TrainSettings(Section):
    batch_size: Count = 128
    """The **global** batch, whatever the number of workers"""
    accumulate_grad_batches: Count = 1
    """Each worker takes its share in this many pieces. Unlike in Lightning, the batch stays `batch_size`"""
    max_epochs: Count | None = None
    """Training ends at the first limit that it reaches; 10 epochs if neither is given"""
    max_steps: Count | None = None
    """The other limit"""
    optimizer: Literal["adam", "adamw", "sgd"] = "adam"
    """`sgd` has a momentum of 0.9"""
    learning_rate: Annotated[float, Field(gt=0)] = 0.003
    """Its highest value"""
    weight_decay: Annotated[float, Field(ge=0)] = 0.0
    """As the optimizer defines it"""
    schedule: Literal["constant", "cosine", "linear", "plateau"] = "constant"
    """`cosine` and `linear` fall to 0 at the last step; `plateau` halves the rate"""
    warmup_steps: Whole = 0
    """Steps over which the rate first rises"""
    plateau_patience: Count = 2
    """Validations without a new best loss before `plateau` halves the rate"""
    gradient_clip_val: Annotated[float, Field(ge=0)] | None = 0.1
    """The greatest norm of the gradient; `null` for no limit"""
    average_weights: bool = False
    """Validate and keep a running mean of the weights, from step 100 on, unless `validation.keep` is `last`"""
    precision: Literal["32-true", "bf16-mixed", "16-mixed"] = "32-true"
    """As in Lightning"""
    seed: Whole = 0
    """For the first weights, the order of windows and dropout"""
    checkpoint_every: Count | Text = "60s"
    """A number of steps, or a duration in `s`, `m` or `h`"""
    audit: bool = False
    """Record each window that is trained on"""
    init_from: PathText | None = None
    """A run whose weights to [start from](tuning.md#retraining)"""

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

    @property
    def is_limited_by_default(self) -> bool:
        return (self.max_epochs, self.max_steps) == (DEFAULT_EPOCHS, None)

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
    """A number, or `[min, max]`. `auto` is one for every 32 windows of the batch, as cores and memory allow"""
    cpus_per_worker: Literal["auto"] | Count = "auto"
    """A worker's CPUs and threads. `auto` shares out the cores, up to 4 each, and gives a GPU worker 1"""
    use_gpu: Literal["auto"] | bool = "auto"
    """`auto` uses GPUs if there are any when the job starts"""
    object_store_memory: Count | Text = "auto"
    """The object store of a private cluster, such as `500MB`. `auto` is Ray's 30% of the free memory"""
    spill_directory: PathText | None = None
    """Where a private cluster spills; by default the temporary folder"""
    max_wait: Text = "10m"
    """How long a running job waits on a cluster that has become too small and does not autoscale"""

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
    """The run lives in `<storage>/<name>`. A job file's name takes the default's place"""
    storage: PathText = "runs"
    """A folder or URI for runs and the cache"""
    data: DataSettings
    window: WindowSettings
    validation: ValidationSettings = Field(default_factory=ValidationSettings)
    model: SerializeAsAny[ModelSettings]
    train: TrainSettings = Field(default_factory=TrainSettings)
    scale: ScaleSettings = Field(default_factory=ScaleSettings)
    tune: TuneSettings = Field(default_factory=TuneSettings)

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
        if "normalize" not in self.data.model_fields_set and self.model.kind == "tft":
            self.data.normalize = "window" if self.window.min_encoder_length >= _STEPS_FOR_A_SCALE else "series"
            self.data.model_fields_set.discard("normalize")  # a run that began with another default keeps that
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
