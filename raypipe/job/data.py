"""The job's `data` section: the files, their layout and the role of each column."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, StrictInt, field_validator, model_validator

from raypipe import limits
from raypipe.errors import InputError
from raypipe.job.join import JoinSettings
from raypipe.job.reading import (
    DecimalMark,
    Delimiter,
    check_closed_on,
    check_encoding,
    check_filters,
    check_opening_times,
    check_time_format,
    check_time_zone,
)
from raypipe.job.section import Affects, Section, Tag
from raypipe.job.values import (
    Columns,
    FilterValue,
    NonNegativeCount,
    PathText,
    PositiveCount,
    Text,
    Time,
    as_list,
    require_distinct,
)

Layout = Literal["long", "wide", "rows", "table"]
CalendarFeature = Literal[
    "quarter", "month", "week_of_year", "day_of_year", "day_of_month", "day_of_week", "hour", "minute", "fiscal_period"
]
Normalization = Literal["series", "window", "none"]
Transformation = Literal["softplus", "log1p", "none"]
Domain = Literal["auto", "real", "non_negative", "counts"]
Lags = Annotated[list[PositiveCount], BeforeValidator(as_list), AfterValidator(require_distinct)]

InputColumns = Annotated[Columns, Tag.SERIES_ONLY, Tag.NETWORK_INPUT]

CATEGORICAL_ROLES = ("static_categoricals", "time_varying_known_categoricals", "time_varying_unknown_categoricals")
REAL_ROLES = ("static_reals", "time_varying_known_reals", "time_varying_unknown_reals")
SERIES_ID = "series"  # the group id in the wide layout, whose values are the names of the columns
HOLIDAY = "holiday"  # the calendar feature that `holidays` adds
READING_VERSION = 3
TARGET_VERSION = 2
_REQUIRED_KEYS = {"long": ("time", "target"), "wide": (), "rows": ("group_ids",), "table": ("target",)}  # by layout
_KEYS_THAT_NEED_TIME = (
    "start",
    "end",
    "frequency",
    "opening_times",
    "closed_on",
    "fiscal_year",
    "calendar",
    "holidays",
)


class ValueRange(Section):
    """A filter that keeps the values from `min` to `max`, both included. One of the two may be left out."""

    min: FilterValue | None = None
    max: FilterValue | None = None


class DataSettings(Section):
    """Says where the data is, how to read it, and what each column is for."""

    path: Annotated[PathText | Annotated[list[PathText], Field(min_length=1)] | None, Affects.NOTHING] = None
    """Where the data is: a file, a folder, a glob, a URI or [a Delta or Iceberg table](lakehouse.md), or a list of
    them. It is required, unless you pass [a data frame](frames.md).
    """
    version: Annotated[StrictInt | Text | None, Affects.READING] = None
    """Which [version of a table](lakehouse.md#versions) to read: Delta's version number, or Iceberg's snapshot id. By
    default a new run takes the latest and keeps to it, and `predict` and `evaluate` take the latest.
    """
    layout: Layout = "long"
    """How the rows and columns of the files are arranged.

    - `long`: there is one row for each series and time.
    - `wide`: each series has its own column. See [wide files](wide-files.md).
    - `rows`: each series has its own row. See [a row for each series](your-data.md#a-row-for-each-series).
    - `table`: each row is an independent sample, and there are no series. See [tables](tables.md).
    """
    time: Text | Annotated[list[Text], Field(min_length=2), AfterValidator(require_distinct)] | None = None
    """The time column, which the `long` layout requires. It may hold dates, timestamps, periods or integers,
    [also as text](time.md#forms-of-time). A list names [its parts](time.md#a-time-in-several-columns), such as
    `[year, month, day]` or `[date, hour]`.
    """
    frequency: PositiveCount | Text | None = None
    """The [calendar](time.md#calendars) of the time steps. By default it is inferred from the data. For integer times,
    give a number. Otherwise give `15min`, `h`, `D`, `B` (business days), `W`, `M`, `Q`, `Y` or a multiple of one,
    another of pandas' aliases, a fiscal calendar such as `4-4-5`, or `observed` for the times that the data has.
    """
    opening_times: Annotated[list[Text], BeforeValidator(as_list), AfterValidator(check_opening_times)] = []
    """The [days and hours that have time steps](time.md#opening-times), such as `Mon-Sat` or
    `[Mon-Fri 09:00-18:00, Sat 09:00-13:00]`.
    """
    closed_on: Annotated[list[Text], BeforeValidator(check_closed_on)] = []
    """The days that have no time steps: dates, or codes such as `US` or `DE-BY` for all public holidays there."""
    fiscal_year: Text | None = None
    """Which [fiscal years](time.md#fiscal-calendars) have 53 weeks, by pandas' name for the year, such as
    `RE-N-JAN-SAT`. By default it is inferred from the data.
    """
    calendar_path: Annotated[PathText | None, Affects.READING, Tag.SERIES_ONLY] = None
    """A file that lists the future times of [`frequency: observed`](time.md#the-observed-calendar)."""
    target: Text | Annotated[list[Text], Field(min_length=1), AfterValidator(require_distinct)] | None = None
    """The column to forecast. Its history is always an input. In the `long` layout, a list names
    [several targets](your-data.md#several-targets). The other layouts take a list too.
    """
    target_weights: Annotated[dict[Text, Annotated[float, Field(gt=0)]], Affects.TRAINING, Tag.SERIES_ONLY] = {}
    """How much each of [several targets](your-data.md#several-targets) counts in the loss, such as `{revenue: 0.5}`.
    A target that is not named has the weight 1.
    """
    weight: Text | None = None
    """A column that gives each point's weight in the loss. Weights must be 0 or more."""
    group_ids: Columns = []
    """The columns that identify a series. The model sees them only if they are also in `static_categoricals`."""
    static_categoricals: InputColumns = []
    """Categorical inputs that are constant within a series, such as a store's region."""
    static_reals: InputColumns = []
    """Numeric inputs that are constant within a series, such as a store's floor area."""
    time_varying_known_categoricals: InputColumns = []
    """Categorical inputs that are known in advance for the horizon, such as holidays."""
    time_varying_known_reals: InputColumns = []
    """Numeric inputs that are known in advance for the horizon, such as a planned price."""
    time_varying_unknown_categoricals: InputColumns = []
    """Categorical inputs that are known only for the past, such as the weather."""
    time_varying_unknown_reals: InputColumns = []
    """Numeric inputs that are known only for the past, such as the number of visitors."""
    calendar: Annotated[
        list[CalendarFeature],
        BeforeValidator(as_list),
        AfterValidator(require_distinct),
        Tag.SERIES_ONLY,
        Tag.NETWORK_INPUT,
    ] = []
    """Calendar features to compute from the local time. They become known categorical inputs. Monday is day 0 of the
    week.
    """
    holidays: Annotated[Text | None, Tag.SERIES_ONLY, Tag.NETWORK_INPUT] = None
    """Whose [public holidays](time.md#holidays) are a known input: a code such as `US` or `DE-BY`, or an id or a
    static categorical that holds such codes.
    """
    lags: Annotated[dict[Text, Lags], Tag.SERIES_ONLY, Tag.NETWORK_INPUT] = {}
    """[Earlier values](demand.md#lags-and-seasons) of the target or of a time-varying input, as further inputs, such as
    `{sales: [364]}`. A lag of at least the horizon is a known input.
    """
    season: Annotated[Literal["auto"] | Annotated[int, Field(ge=2)] | None, Tag.SERIES_ONLY, Tag.NETWORK_INPUT] = "auto"
    """The number of time steps in a [season](demand.md#lags-and-seasons). The target's values at the same point of
    earlier seasons become known inputs. `auto` gives a TFT or trees the frequency's usual season if the series repeat
    with it, and `null` turns that off.
    """
    domain: Annotated[Domain, Affects.TRAINING, Tag.SERIES_ONLY] = "auto"
    """Which [values a forecast may take](demand.md#zeros-and-counts).

    - `auto`: it follows from the training targets.
    - `real`: any value. Choose it if the target can become negative, though it never was.
    - `non_negative`: 0 or more. Choose it to keep the quantiles of counts from being rounded.
    - `counts`: 0 or more, and the quantiles are whole numbers. Choose it for units sold, also with a few returns.
    """
    normalize: Annotated[Normalization, Tag.NETWORK_INPUT] = "series"
    """How the target is standardised for the model. The TFT has [its own default](job-file.md#the-tft).

    - `series`: by the training rows of its series. Choose it if the level is stable and the history is short.
    - `window`: by the history of each window. Choose it if the level drifts.
    - `none`: the target is not standardised. Choose it if you have scaled the target yourself.
    """
    transformation: Annotated[Transformation, Tag.SERIES_ONLY, Tag.NETWORK_INPUT] = "none"
    """A transformation of the target, which is applied before `normalize`.

    - `none`: the target stays as it is.
    - `softplus`: choose it to match a pytorch-forecasting model that has it. The targets must be 0 or more.
    - `log1p`: the model sees log(1 + target). Choose it for skewed targets, which must be above -1.
    """
    gaps: Annotated[Literal["mask", "zero", "split", "error"], Tag.SERIES_ONLY] = "mask"
    """What to do at a gap, which is a time step inside a series that has no target.

    - `mask`: leave the step out of the loss and the scale. Choose it if the value is unknown, as in a
      [stock-out](demand.md#stock-outs).
    - `zero`: take the target to be 0. Choose it if a missing row means that nothing happened, such as a day without
      sales. A series that stops [goes on with zeros](demand.md#series-that-stop).
    - `split`: let no window cross the gap. Choose it if the model must never see a filled-in step.
    - `error`: refuse the data. Choose it if there should be no gaps.
    """
    duplicates: Annotated[Literal["error", "sum", "mean"], Tag.SERIES_ONLY] = "error"
    """What to do if a series has several rows for one time. When rows are merged, numeric inputs and weights are
    averaged, and the label that sorts last is kept.

    - `error`: refuse the data. Choose it if there should be no duplicates.
    - `sum`: add up the targets. Choose it for amounts, such as one row for each sale.
    - `mean`: average the targets. Choose it for repeated measurements.
    """
    start: Time | None = None
    """The first time to read. Earlier rows are ignored."""
    end: Time | None = None
    """The last time to train on. `predict` and `evaluate` also read later rows."""
    filters: dict[Text, ValueRange | list[FilterValue | None]] = {}
    """Which rows to use. For each column, give [a value, a list or a range](large-data.md#partitions-and-filters)."""
    features: Annotated[Columns, Tag.TABLE_ONLY] = []
    """The input columns of a [table](tables.md)."""
    categoricals: Annotated[Columns, Tag.TABLE_ONLY, Tag.NETWORK_INPUT] = []
    """The input columns of a table that hold [labels](tables.md#labels), such as a country or a product code.
    List the target too if it holds classes.
    """
    fill_value: Annotated[float | None, Tag.TABLE_ONLY] = None
    """The number that replaces a missing feature in a table."""
    max_gap: Annotated[NonNegativeCount | None, Tag.SERIES_ONLY] = None
    """The longest gap, in time steps, that a window may cross with `gaps: mask`. A longer gap splits the series. By
    default it is `window.max_encoder_length`.
    """
    null_ids: Annotated[Literal["error", "drop"], Affects.READING, Tag.SERIES_ONLY] = "error"
    """What to do with a row whose group id or time is empty.

    - `error`: refuse the data, unless the row has another of its ids. Choose it if all rows matter.
    - `drop`: leave the row out, also if only one of its ids is empty. Choose it if such rows do not matter.
    """
    trim_ids: Annotated[bool, Affects.READING, Tag.SERIES_ONLY] = False
    """Whether to remove the white space around [ids](your-data.md#ids), and to make any inside them one plain space."""
    snap_times: Annotated[Literal["none", "down", "nearest"], Affects.READING, Tag.SERIES_ONLY] = "none"
    """Whether to [move irregular times onto the steps](time.md#irregular-times) of `frequency`.

    - `none`: leave the times as they are. Choose it if they are regular.
    - `down`: move each time to the step at or before it. Choose it for a time that stands for its period, such as the
      last business day of a month.
    - `nearest`: move each time to the nearest step. Choose it for readings that come a little early or late.
    """
    static_path: Annotated[list[PathText], BeforeValidator(as_list), Affects.READING, Tag.SERIES_ONLY] = []
    """The path of a [side table](side-tables.md#static-inputs), which holds static inputs, or a list of such paths."""
    static_keys: Annotated[dict[Text, Text], Affects.READING, Tag.SERIES_ONLY] = {}
    """For each group id that has another name in the side tables, that name."""
    join: Annotated[list[JoinSettings], BeforeValidator(as_list), Affects.READING, Tag.SERIES_ONLY] = []
    """[Tables of inputs that vary in time](side-tables.md#inputs-that-vary-in-time), such as prices and events. Each
    entry is a path, or has the keys [below](#joined-tables).
    """
    time_format: Annotated[Text | None, Affects.READING] = None
    """[The format of the times](time.md#forms-of-time). Set it if raypipe cannot tell it from the values."""
    time_zone: Annotated[Text | None, Affects.READING] = None
    """The [time zone](time.md#time-zones) of the data, such as `Europe/Berlin`."""
    missing_values: Annotated[list[Text], BeforeValidator(as_list), Affects.READING] = []
    """Further values that mean a missing value, such as -999."""
    decimal: Annotated[DecimalMark | None, Affects.READING] = None
    """The decimal mark of [CSV files](formats.md#csv), if raypipe cannot detect it."""
    encoding: Annotated[Text | None, Affects.READING] = None
    """The text encoding of CSV files, if raypipe cannot detect it."""
    delimiter: Annotated[Delimiter | None, Affects.READING] = None
    """The character between the cells of CSV files, if raypipe cannot detect it."""
    header_line: Annotated[NonNegativeCount | None, Affects.READING] = None
    """The line of CSV files, or the row of a sheet, that has the column names, if raypipe cannot detect it. The first
    is 1, and 0 means that there is no header.
    """
    sheet: Annotated[Text | None, Affects.READING] = None
    """The name of the sheet to read, if an [Excel workbook](formats.md#excel) has several with data."""
    reading_version: Annotated[PositiveCount, Field(le=READING_VERSION)] = READING_VERSION
    """The version of the rules for reading data. Only
    [older runs](your-data.md#older-runs-and-datareading_version) need an earlier one.
    """
    target_version: Annotated[PositiveCount, Field(le=TARGET_VERSION), Tag.NETWORK_INPUT] = TARGET_VERSION
    """The version of the rules for scaling, filling and scoring the target of series. Version 1 is for
    [older runs](demand.md#runs-from-before-datatarget_version), and for comparing with pytorch-forecasting.
    """

    _affects: ClassVar[Affects] = Affects.CACHE

    _check_encoding = field_validator("encoding")(check_encoding)
    _check_time_format = field_validator("time_format")(check_time_format)
    _check_time_zone = field_validator("time_zone")(check_time_zone)
    _check_filters = field_validator("filters", mode="before")(check_filters)

    @field_validator("time", mode="before")
    @classmethod
    def _accept_list_of_one(cls, time: Any) -> Any:
        return time[0] if isinstance(time, list | tuple) and len(time) == 1 else time

    @field_validator("version")
    @classmethod
    def _accept_quoted_number(cls, version: int | str | None) -> int | str | None:
        return int(version) if isinstance(version, str) and version.isdecimal() else version

    @field_validator("holidays", mode="before")
    @classmethod
    def _refuse_boolean_as_country(cls, place: Any) -> Any:
        if isinstance(place, bool):
            raise ValueError("it needs a country's code. YAML reads NO as false: for Norway write 'NO', for none null.")
        return place

    @field_validator("normalize", "transformation", mode="before")
    @classmethod
    def _accept_null_as_none(cls, value: Any) -> Any:
        return "none" if value is None else value

    @model_validator(mode="after")
    def _check_keys_suit_layout(self) -> Self:
        other_layouts_only = Tag.SERIES_ONLY if self.layout == "table" else Tag.TABLE_ONLY
        for key in self.keys_marked(other_layouts_only):
            if getattr(self, key) != DataSettings.model_fields[key].default:
                raise ValueError(f"{key} does not apply to layout: {self.layout}. Remove it, or change the layout.")
        for key in _REQUIRED_KEYS[self.layout]:
            if not getattr(self, key):
                raise ValueError(f"layout: {self.layout} needs data.{key}. Add it.")
        if self.time is None:
            for key in _KEYS_THAT_NEED_TIME:
                if getattr(self, key) not in (None, []):
                    raise ValueError(f"{key} needs a time column. Add data.time, or remove it.")
        return self

    @model_validator(mode="after")
    def _apply_layout_rules(self) -> Self:
        if self.layout == "long" and len(self.targets) == 1:
            self.target = self.targets[0]
        if self.layout == "table" and self.normalize == "window":
            raise ValueError("a table has no windows to normalize by. Remove normalize.")
        if self.layout == "wide":
            if self.group_ids not in ([], [SERIES_ID]):
                raise ValueError("in layout: wide each column is a series. Remove group_ids.")
            self.group_ids = [SERIES_ID]
        varying = set(self.inputs) - {*self.static_categoricals, *self.static_reals, self.time_name}
        if self.layout == "rows" and varying and not self.join:
            raise ValueError(f"in layout: rows, {min(varying)!r} has one value a series. List it as static.")
        if self.layout == "rows" and self.time_parts:
            raise ValueError("in layout: rows, time is a name for the times in the header. Give one name.")
        return self

    @model_validator(mode="after")
    def _check_dependent_keys(self) -> Self:
        if self.max_gap is not None and self.gaps != "mask":
            raise ValueError(f"max_gap is for gaps: mask, not {self.gaps}. Remove one.")
        if self.snap_times != "none" and self.frequency is None:
            raise ValueError("snap_times needs the step to move them onto. Add data.frequency.")
        if self.frequency == "observed" and (self.snap_times != "none" or self.opening_times or self.closed_on):
            raise ValueError(
                "frequency: observed takes the times as they are. Remove snap_times, opening_times and closed_on."
            )
        if self.calendar_path and self.frequency != "observed":
            raise ValueError("calendar_path is for frequency: observed. Set that, or give the file in data.join.")
        for table in self.join:
            for key in set(table.on) - {*self.group_ids, self.time_column, *self.time_parts}:
                raise ValueError(f"join is on {key!r}, which is neither the time nor a group id. Correct it.")
        if self.time_format == "utc" and not self.time_zone:
            raise ValueError("time_format: utc needs the zone to take the times to. Add data.time_zone.")
        if self.static_path and not self.group_ids:
            raise ValueError("static_path needs a key to join by. Add data.group_ids.")
        unknown_ids = set(self.static_keys) - set(self.group_ids)
        if unknown_ids:
            raise ValueError(f"static_keys has {min(unknown_ids)!r}. Write {{group id: its name in the side table}}.")
        if len(self.inputs) > limits.SERIES_INPUTS:
            raise ValueError(f"{len(self.inputs):,} inputs are over the limit of {limits.SERIES_INPUTS:,}. Use fewer.")
        return self

    @model_validator(mode="after")
    def _check_roles(self) -> Self:
        role_of: dict[str, str] = {}
        for role in CATEGORICAL_ROLES + REAL_ROLES:
            for column in getattr(self, role):
                if column in role_of:
                    raise ValueError(f"{column!r} is in both {role_of[column]} and {role}. Keep one.")
                role_of[column] = role
        for target in self.targets:
            if role_of.get(target, "time_varying_unknown_reals") != "time_varying_unknown_reals":
                raise ValueError(
                    f"the target {target!r} is in {role_of[target]}, which would show the model "
                    "what it has to forecast. Move it to time_varying_unknown_reals."
                )
            if target in self.features:
                raise ValueError(f"the target {target!r} is in features, which would give it away. Remove it there.")
        times = set(as_list(self.time))
        if times & set(self.targets) or {*times, *self.targets} & set(self.group_ids):
            raise ValueError("time, target and group_ids must name different columns.")
        for column in self.group_ids:
            if role_of.get(column, "static_categoricals") != "static_categoricals":
                raise ValueError(f"the group id {column!r} is in {role_of[column]}. Move it to static_categoricals.")
        return self

    @model_validator(mode="after")
    def _check_several_targets(self) -> Self:
        if self.target_weights and not self.has_several_targets:
            raise ValueError("target_weights is for several targets in layout: long. Remove it.")
        for name in self.target_weights:
            if name not in self.targets:
                raise ValueError(f"target_weights names {name!r}, which is not in target. Correct it.")
        if self.has_several_targets and self.gaps == "split":
            raise ValueError("gaps: split is for one target, not several. Use gaps: mask.")
        if self.has_several_targets and self.target_version == 1:
            raise ValueError("several targets need target_version: 2, which older runs lack. Start a new run with it.")
        return self

    @model_validator(mode="after")
    def _check_lags(self) -> Self:
        statics = self.static_categoricals + self.static_reals
        for column, lags in self.lags.items():
            if column not in self.target_columns and (column not in self.inputs or column in statics):
                raise ValueError(
                    f"lags names {column!r}, which is neither the target {self.shown_target} nor a time-varying "
                    "input. Correct it, or give the column such a role."
                )
            for name in {lag_name(column, lag) for lag in lags}.intersection(self.inputs):
                raise ValueError(f"lags would make {name!r}, which is an input already. Remove one of the two.")
        return self

    @property
    def paths(self) -> list[str]:
        """Return `path` as a list, whether one path was given or several."""
        return list(as_list(self.path))

    @property
    def targets(self) -> list[str]:
        """List the target columns, by their names in the files.

        In the wide and rows layouts, an empty list stands for all columns that have no other role.
        """
        return list(as_list(self.target))

    @property
    def is_melted(self) -> bool:
        """Tell whether the target is spread over many columns, which are melted into one as they are read."""
        return self.layout in ("wide", "rows")

    @property
    def inputs(self) -> list[str]:
        """List all the columns that the job names as categorical or real inputs."""
        return [column for role in CATEGORICAL_ROLES + REAL_ROLES for column in getattr(self, role)]

    @property
    def calendar_features(self) -> list[str]:
        """List the inputs that are computed from the local time: those of `calendar`, and the holiday."""
        return [*self.calendar, HOLIDAY] if self.holidays else list(self.calendar)

    @property
    def holidays_column(self) -> str | None:
        """Name the column that gives each series' country, if `holidays` is one."""
        return self.holidays if self.holidays in self.group_ids + self.static_categoricals else None

    @property
    def target_columns(self) -> list[str]:
        """Name the columns that hold the targets, once the rows of series are in the long layout."""
        return [self.our_name("value")] if self.is_melted else self.targets

    @property
    def has_several_targets(self) -> bool:
        """Tell whether each series has more than one target. A table has no series, so for it this is false."""
        return self.layout == "long" and len(self.targets) > 1

    @property
    def target_column(self) -> str:
        """Name the one target of series. Several are refused, so that no caller can take the first for all."""
        self.require_one_target("This command")
        return self.target_columns[0]

    @property
    def shown_target(self) -> str:
        """Name the target of series for a message, such as `'units'` or `'units' or 'revenue'`."""
        return " or ".join(map(repr, self.target_columns))

    def require_one_target(self, what: str) -> None:
        """Refuse series with several targets. `what` names the feature that cannot take them."""
        if self.has_several_targets:
            raise InputError(
                f"{what} does not support several targets, and data.target has {', '.join(self.targets)}. "
                "Train a run for each target to use it."
            )

    @property
    def time_column(self) -> str:
        """Name the column that holds the time. If the files have none, each value's position takes its place."""
        return self.time_name or self.our_name("position")

    @property
    def time_name(self) -> str | None:
        """Name the time column, which raypipe makes if the files have it in parts. It is None if they have no time."""
        return self.our_name("time") if isinstance(self.time, list) else self.time

    @property
    def time_parts(self) -> list[str]:
        """List the columns that make up the time, if it is in several."""
        return self.time if isinstance(self.time, list) else []

    @property
    def continues_with_zeros(self) -> bool:
        """Tell whether a series that stops before the others goes on with zeros."""
        return self.gaps == "zero" and self.time is not None and self.reading_version > 2

    @property
    def side_paths(self) -> list[str]:
        """List the paths of all tables other than the data itself."""
        return [*self.static_path, *(table.path for table in self.join), *as_list(self.calendar_path)]

    def converted_paths(self, convert: Callable[[str], str]) -> dict[str, Any]:
        """Return the settings that hold paths, with `convert` applied to each path."""
        return {
            "path": convert(self.path) if isinstance(self.path, str) else list(map(convert, self.paths)) or None,
            "static_path": list(map(convert, self.static_path)),
            "join": [table.model_dump() | {"path": convert(table.path)} for table in self.join],
            "calendar_path": self.calendar_path and convert(self.calendar_path),
        }

    @property
    def known_columns(self) -> list[str]:
        """List the columns that a forecast needs for its horizon. The time is not one, since the grid gives it."""
        known = self.time_varying_known_categoricals + self.time_varying_known_reals
        return [column for column in known if column != self.time_name]

    def our_name(self, name: str) -> str:
        """Choose the name for a column that raypipe adds, so that it does not clash with a column of the job."""
        others = self.filters if self.is_melted else self.targets
        return unclaimed_name(name, {*as_list(self.time), self.weight, *self.group_ids, *self.inputs, *others})


def unclaimed_name(name: str, taken: Sequence[str] | set[str | None]) -> str:
    """Make a column name unique, by adding the prefix `raypipe_` for as long as the name is taken."""
    while name in taken:
        name = f"raypipe_{name}"
    return name


def lag_name(column: str, steps: int) -> str:
    """Name the input that holds a column's value from this many steps before, as pytorch-forecasting does."""
    return f"{column}_lagged_by_{steps}"
