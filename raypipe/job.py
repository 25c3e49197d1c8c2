"""The job: every setting, its default and the checks that need no data."""

import os
import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from raypipe.errors import scrubbed
from raypipe.job_file import explain, read_settings
from raypipe.job_values import (
    Columns,
    Count,
    FilterValue,
    PathText,
    Text,
    Time,
    Whole,
    distinct,
    listed,
    parse_duration,
    parse_store_size,
)

DEFAULT_EPOCHS = 10

CalendarFeature = Literal[
    "quarter", "month", "week_of_year", "day_of_year", "day_of_month", "day_of_week", "hour", "minute"
]
Normalization = Literal["series", "window", "none"]
Transformation = Literal["softplus", "log1p", "none"]

CATEGORICAL_ROLES = ("static_categoricals", "time_varying_known_categoricals", "time_varying_unknown_categoricals")
REAL_ROLES = ("static_reals", "time_varying_known_reals", "time_varying_unknown_reals")


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    def __repr__(self) -> str:
        return scrubbed(super().__repr__())

    __str__ = __repr__


class ValueRange(Section):
    min: FilterValue | None = None
    max: FilterValue | None = None


class DataSettings(Section):
    path: PathText | Annotated[list[PathText], Field(min_length=1)]
    layout: Literal["long"] = "long"
    time: Text
    frequency: Count | Text | None = None
    target: Text
    weight: Text | None = None
    group_ids: Columns = []
    static_categoricals: Columns = []
    static_reals: Columns = []
    time_varying_known_categoricals: Columns = []
    time_varying_known_reals: Columns = []
    time_varying_unknown_categoricals: Columns = []
    time_varying_unknown_reals: Columns = []
    calendar: Annotated[list[CalendarFeature], BeforeValidator(listed), AfterValidator(distinct)] = []
    normalize: Normalization = "series"
    transformation: Transformation = "none"
    gaps: Literal["mask", "zero", "split", "error"] = "mask"
    duplicates: Literal["error", "sum", "mean"] = "error"
    start: Time | None = None
    end: Time | None = None
    filters: dict[Text, ValueRange | list[FilterValue | None]] = {}

    @field_validator("filters", mode="before")
    @classmethod
    def _lists_or_ranges(cls, filters: Any) -> Any:
        if not isinstance(filters, dict):
            return filters or {}
        for column, wanted in filters.items():
            ends = {end for end, value in wanted.items() if value is not None} if isinstance(wanted, dict) else None
            if wanted in (None, []) or ends not in (None, {"min"}, {"max"}, {"min", "max"}):
                raise ValueError(f"give {column!r} a value, a list of values, or a range such as {{min: 0, max: 9}}.")
        return {column: each if isinstance(each, dict) else listed(each) for column, each in filters.items()}

    @field_validator("normalize", "transformation", mode="before")
    @classmethod
    def _null_is_none(cls, value: Any) -> Any:
        return "none" if value is None else value

    @model_validator(mode="after")
    def _check_roles(self) -> Self:
        role_of: dict[str, str] = {}
        for role in CATEGORICAL_ROLES + REAL_ROLES:
            for column in getattr(self, role):
                if column in role_of:
                    raise ValueError(f"{column!r} is in both {role_of[column]} and {role}. Keep one.")
                role_of[column] = role
        if role_of.get(self.target, "time_varying_unknown_reals") != "time_varying_unknown_reals":
            raise ValueError(
                f"the target {self.target!r} is in {role_of[self.target]}, which would show the model "
                "what it has to forecast. Move it to time_varying_unknown_reals."
            )
        if self.time == self.target or {self.time, self.target} & set(self.group_ids):
            raise ValueError("time, target and group_ids must name different columns.")
        for column in self.group_ids:
            if role_of.get(column, "static_categoricals") != "static_categoricals":
                raise ValueError(f"the group id {column!r} is in {role_of[column]}. Move it to static_categoricals.")
        return self

    @property
    def paths(self) -> list[str]:
        return [self.path] if isinstance(self.path, str) else self.path

    @property
    def known_columns(self) -> list[str]:
        """The columns that a forecast needs for its horizon. The time itself follows from the grid."""
        known = self.time_varying_known_categoricals + self.time_varying_known_reals
        return [column for column in known if column != self.time]

    def our_name(self, name: str) -> str:
        """The name for a column that raypipe adds: the user's column keeps a contested one."""
        taken = {self.time, self.target, self.weight, *self.group_ids}
        taken.update(column for role in CATEGORICAL_ROLES + REAL_ROLES for column in getattr(self, role))
        return unclaimed(name, taken)


def unclaimed(name: str, taken: Sequence[str] | set[str | None]) -> str:
    while name in taken:
        name = f"raypipe_{name}"
    return name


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

    @model_validator(mode="after")
    def _check_start(self) -> Self:
        if self.start is not None and self.length is not None:
            raise ValueError("length and start both say what to hold out. Remove one, or set it to null.")
        if self.start is not None and self.align == "series":
            raise ValueError("start is one cutoff for all series. Use length with align: series.")
        return self


class ModelSettings(Section):
    kind: Literal["tft"] = "tft"
    quantiles: Annotated[list[Annotated[float, Field(gt=0, lt=1)]], AfterValidator(distinct)] = [
        0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98
    ]  # fmt: skip
    hidden_size: Count = 16
    hidden_continuous_size: Count = 8
    attention_head_size: Count = 4
    lstm_layers: Count = 1
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.1
    embedding_sizes: dict[str, Count] = {}
    share_single_variable_networks: bool = False
    causal_attention: bool = True
    add_relative_time_idx: bool = True
    add_target_scales: bool = True
    add_encoder_length: bool = True

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.quantiles = sorted(self.quantiles)
        if 0.5 not in self.quantiles:
            raise ValueError("quantiles lacks the median, which is the point forecast. Add 0.5.")
        if self.attention_head_size > self.hidden_size:
            raise ValueError("attention_head_size, the number of heads, is above hidden_size. Lower it.")
        return self


class TrainSettings(Section):
    batch_size: Count = 128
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
    model: ModelSettings = Field(default_factory=ModelSettings)
    train: TrainSettings = Field(default_factory=TrainSettings)
    scale: ScaleSettings = Field(default_factory=ScaleSettings)

    def __init__(self, /, **settings: Any) -> None:
        try:
            super().__init__(**{key: value for key, value in settings.items() if value is not None})
        except ValidationError as error:
            raise explain(error, Job) from None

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

    @model_validator(mode="after")
    def _check_across_sections(self) -> Self:
        horizon, validation = self.window.max_prediction_length, self.validation
        if validation.length is None and validation.start is None:
            validation.length = horizon
        if validation.length and validation.length < horizon:
            raise ValueError(
                f"validation.length ({validation.length}) is shorter than the horizon, so no window fits "
                f"in it. Use at least {horizon}, or 0 for no validation."
            )
        if validation.length == 0 and (validation.patience or self.train.schedule == "plateau"):
            raise ValueError(
                "validation.patience and train.schedule: plateau need a validation loss. "
                "Remove them, or raise validation.length."
            )
        if self.data.normalize == "window" and self.window.min_encoder_length < 2:
            raise ValueError("data.normalize: window needs a window.min_encoder_length of at least 2.")
        categoricals = [column for role in CATEGORICAL_ROLES for column in getattr(self.data, role)]
        for column in self.model.embedding_sizes:
            if column not in categoricals + [self.data.our_name(name) for name in self.data.calendar]:
                raise ValueError(f"model.embedding_sizes names {column!r}, which is not a categorical input.")
        return self
