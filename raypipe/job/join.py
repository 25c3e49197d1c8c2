"""One entry of `data.join`: a table of inputs that lies apart from the data."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator, model_validator

from raypipe.job.reading import DecimalMark, Delimiter, check_encoding, check_time_format
from raypipe.job.section import Section
from raypipe.job.values import NonNegativeCount, PathText, Text, as_list

READING_KEYS = ("time_format", "decimal", "encoding", "delimiter", "header_line", "sheet")


class JoinSettings(Section):
    """Says where a table is, and which of its rows belongs to each series and time step."""

    path: PathText
    """Where the table is: a file, a folder, a glob or a URI."""
    on: dict[Text, Text | Annotated[list[Text], Field(min_length=2)]] = {}
    """The group ids and the time to join on. Give a list, or for each its name in the table, as in
    `{store: shop, date: day}`. By default it is all of them that the table has.
    """
    match: Literal["exact", "as_of"] = "exact"
    """Which row belongs to a time step.

    - `exact`: the one at that time, or on that day if the table has dates. Choose it for events and promotions.
    - `as_of`: the last one up to that time. Choose it for a table of changes, such as a price list.
    """
    fill_value: float | None = None
    """The value of the table's numeric inputs where it has no row, such as 0 for a discount."""
    time_format: Text | None = None
    """As `data.time_format`, for this table."""
    decimal: DecimalMark | None = None
    """As `data.decimal`, for this table."""
    encoding: Text | None = None
    """As `data.encoding`, for this table."""
    delimiter: Delimiter | None = None
    """As `data.delimiter`, for this table."""
    header_line: NonNegativeCount | None = None
    """As `data.header_line`, for this table."""
    sheet: Text | None = None
    """As `data.sheet`, for this table."""

    _check_encoding = field_validator("encoding")(check_encoding)
    _check_time_format = field_validator("time_format")(check_time_format)

    @model_validator(mode="before")
    @classmethod
    def _accept_short_forms(cls, entry: Any) -> Any:
        if isinstance(entry, cls):
            return entry
        if not isinstance(entry, dict):
            return {"path": entry}
        return {"on" if key is True else key: value for key, value in entry.items()}  # YAML reads the key on as true

    @field_validator("on", mode="before")
    @classmethod
    def _accept_list_of_keys(cls, keys: Any) -> Any:
        return keys if isinstance(keys, dict) else {str(key): str(key) for key in as_list(keys)}
