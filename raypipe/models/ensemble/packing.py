"""Packs the members' models into one `SavedModel`, which is stored, copied and loaded like any other.

The names of all that belongs to a member begin with its number, as in `0/card`. That holds for the arrays of the
weights, which also have its card and its encoders as bytes, for the columns of the table of series, and for a batch.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import TypeVar, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raypipe.dataset.encoders import Encoders, Scaler
from raypipe.job import Job
from raypipe.job.stored import stored_settings
from raypipe.models.ensemble.blend import Weights
from raypipe.models.saved import ModelCard, SavedModel
from raypipe.storage.documents import NewerFormatError

FORMAT_VERSION = 1
_SCALE_COLUMNS = ("center", "scale")

Value = TypeVar("Value")


def with_prefix(prefix: object, values: Mapping[str, Value]) -> dict[str, Value]:
    """Begin each name with the prefix and a slash."""
    return {f"{prefix}/{name}": value for name, value in values.items()}


def under_prefix(prefix: object, values: Mapping[str, Value]) -> dict[str, Value]:
    """Pick what `with_prefix` has named with this prefix, by the names that it had before."""
    start = f"{prefix}/"
    return {name.removeprefix(start): value for name, value in values.items() if name.startswith(start)}


def pack(job: Job, members: Sequence[SavedModel], weights: Weights) -> SavedModel:
    """Build the model of an ensemble. The members must have the same grid, and the same series in the same order."""
    arrays = {"format_version": np.array([FORMAT_VERSION])} | {f"blend/{part}": weights[part] for part in weights}
    for number, member in enumerate(members):
        texts = {"card": member.card.to_json(), "encoders": member.encoders.to_json()}
        arrays |= with_prefix(number, {name: np.frombuffer(text, np.uint8) for name, text in texts.items()})
        arrays |= with_prefix(f"{number}/weights", member.weights)
    return SavedModel(_shared_card(job, members), _shared_encoders(members), _shared_series(members), arrays)


def _shared_card(job: Job, members: Sequence[SavedModel]) -> ModelCard:
    card = max(members, key=lambda member: len(member.job.data.join)).card  # it has the formats of all joined tables
    text_labels = dict.fromkeys(name for member in members for name in member.card.formats.text_labels)
    formats = card.formats.model_copy(update={"text_labels": list(text_labels)})
    return card.model_copy(update={"job": stored_settings(job), "formats": formats, "weights_step": 0})


def _shared_encoders(members: Sequence[SavedModel]) -> Encoders:
    """These feed no member. They tell the domain, and which labels training has seen."""
    vocabularies: dict[str, pa.Array] = {}
    scalers: dict[str, Scaler] = {}
    for member in reversed(members):
        vocabularies |= member.encoders.vocabularies
        scalers |= member.encoders.scalers
    return replace(members[0].encoders, vocabularies=vocabularies, scalers=scalers)


def _shared_series(members: Sequence[SavedModel]) -> pa.Table:
    """A series has a scale if all members have one for it, and is trained as far as any of them is.

    The members' own columns have NaN for null, since a row with any null counts as a series without a scale.
    """
    tables = [member.series for member in members]
    columns = {name: tables[0][name] for name in tables[0].column_names}
    has_scale = reduce(pc.and_, (table["scale"].is_valid() for table in tables))
    columns |= {name: pc.if_else(has_scale, columns[name], None) for name in _SCALE_COLUMNS}
    columns["last_trained"] = pc.max_element_wise(*(table["last_trained"] for table in tables))
    for number, table in enumerate(tables):
        scales = {name: table[name].fill_null(np.nan) for name in _SCALE_COLUMNS}
        columns |= with_prefix(number, scales | {"last_trained": table["last_trained"]})
    return pa.table(columns)


def unpack_members(saved: SavedModel) -> list[SavedModel]:
    """Restore the members of an ensemble, each with those of its series that `saved` has."""
    version = int(saved.weights["format_version"][0])
    if version > FORMAT_VERSION:
        raise NewerFormatError("The ensemble", version, FORMAT_VERSION)
    count = len(saved.card.job["model"]["members"])
    return [_unpack_member(saved, number, count) for number in range(count)]


def _unpack_member(saved: SavedModel, number: int, count: int) -> SavedModel:
    arrays = under_prefix(number, saved.weights)
    columns = {name: saved.series[name] for name in saved.series.column_names}
    own = under_prefix(number, columns)
    own |= {name: pc.if_else(pc.is_nan(own[name]), None, own[name]) for name in _SCALE_COLUMNS}
    prefixes = tuple(f"{each}/" for each in range(count))
    shared = {name: column for name, column in columns.items() if not name.startswith(prefixes)}
    return SavedModel(
        ModelCard.from_json(arrays["card"].tobytes(), "A member of the ensemble"),
        Encoders.from_json(arrays["encoders"].tobytes()),
        pa.table(shared | own),
        under_prefix("weights", arrays),
    )


def unpack_weights(saved: SavedModel) -> Weights:
    """Read the weights with which an ensemble averages its members."""
    return cast(Weights, under_prefix("blend", saved.weights))
