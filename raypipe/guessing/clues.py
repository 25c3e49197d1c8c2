"""Reads clues about a column's role from its name and its values."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from raypipe.sources.text.dates import looks_like_dates
from raypipe.sources.text.packed import find_packing
from raypipe.sources.times.fiscal_labels import are_named_as_fiscal, last_periods

# Words that suggest a role when a column's name has them. In each list, the likeliest word comes first.
DATE_WORDS = ("date", "datetime", "timestamp", "ds", "time")
TIME_WORDS = (*DATE_WORDS, "datum", "fecha", "day", "week", "month", "period", "hour", "step", "year", "t")
TARGET_WORDS = (
    *("target", "y", "label", "responder", "sales", "demand", "volume", "quantity", "qty", "units"),
    *("load", "consumption", "value", "count"),
)
ID_WORDS = (
    *("id", "key", "code", "no", "nr", "nbr", "store", "shop", "item", "product", "sku", "brand"),
    *("series", "symbol", "customer", "site", "dept"),
)

_MAX_FISCAL_LABELS = 5000
_FEATURE_NAME = re.compile(r"(f|x|feat|feature)_?\d+", re.IGNORECASE)


def split_words(name: str) -> list[str]:
    """Split a column name such as storeId or store_id_2 into words in lower case. Digits are dropped."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall(r"[^\W\d_]+", spaced.lower())


def has_any_word(name: str, words: Collection[str]) -> bool:
    """Tell whether a column name has one of these words as a whole word."""
    return any(word in words for word in split_words(name))


def find_likeliest_name(names: Collection[str], words: Sequence[str]) -> str | None:
    """Choose the name that best matches a list of words, or None if no name has any of them.

    A name that is one of the words wins over a name that only contains one. Then the earlier word wins, and then the
    earlier name.
    """

    def rank(name: str) -> tuple[bool, int]:
        name_words = split_words(name)
        return len(name_words) > 1, min(words.index(word) for word in name_words if word in words)

    return min((name for name in names if has_any_word(name, words)), key=rank, default=None)


def strip_number(name: str) -> str:
    """Remove the digits at the end of a name, so that d_1 and d_2 both give their prefix d_."""
    return name.rstrip("0123456789")


def is_feature_name(name: str) -> bool:
    """Tell whether a name is that of a numbered feature, such as x1 or feature_07."""
    return _FEATURE_NAME.fullmatch(name) is not None


def has_only_integers(column: pd.Series) -> bool:
    """Tell whether a column is numeric and has no fractions. Missing values are ignored."""
    return pd.api.types.is_numeric_dtype(column) and bool((column.dropna() % 1 == 0).all())


def has_dates(column: pd.Series) -> bool:
    """Tell whether a column holds dates: as timestamps, as text, or as integers such as 20240131."""
    if pd.api.types.is_numeric_dtype(column):
        if not has_only_integers(column) or column.nunique() <= 2:
            return False
        return find_packing(column.dropna().to_numpy(np.int64)) is not None
    if pd.api.types.is_datetime64_any_dtype(column):
        return True
    return looks_like_dates(pa.array(column.dropna().astype(str), pa.string()))


def has_fiscal_labels(column: pd.Series) -> bool:
    """Tell whether a column holds years with the numbers of their periods, such as FY24-P03 or 2024-53."""
    is_quantity = pd.api.types.is_numeric_dtype(column) and not has_any_word(str(column.name), (*TIME_WORDS, "quarter"))
    if is_quantity or column.nunique() > _MAX_FISCAL_LABELS:
        return False
    texts = list(map(str, column.dropna().unique()))
    return are_named_as_fiscal(texts) or bool(last_periods(texts))
