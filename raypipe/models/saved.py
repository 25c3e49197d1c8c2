"""The `model/` folder: all that a forecast needs, as JSON, parquet and safetensors. Nothing is pickled."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import safetensors.numpy
from pydantic import ConfigDict, Field

from raypipe.dataset.encoders import Encoders
from raypipe.dataset.packing import Arrays
from raypipe.dataset.series import BEFORE_ALL
from raypipe.dataset.target.profile import TargetDomain
from raypipe.errors import InputError
from raypipe.job import Job
from raypipe.job.stored import job_from_stored
from raypipe.sources.format_reconciliation import LearnedFormats
from raypipe.storage.documents import Document
from raypipe.storage.location import Location
from raypipe.storage.parquet import read_parquet, write_parquet
from raypipe.storage.run_folder import has_model
from raypipe.timeline.stored import StoredGrid

_IDENTITY_LENGTH = 20


class ModelCard(Document):
    """The content of `model.json`, which records the job and the data that a model was trained on."""

    model_config = ConfigDict(populate_by_name=True)

    format_version: int = 1
    job: dict[str, Any]
    grid: StoredGrid  # for a table, it only tells the type of its times
    data_fingerprint: str
    data_description: str
    weights_step: int
    formats: LearnedFormats = Field(default=LearnedFormats(), alias="habits")  # its key in model.json
    last_observed_step: int | None = None  # of the model's data, with the validation period
    is_trial: bool = False  # whether a search chose its settings by the validation period


@dataclass(frozen=True)
class SavedModel:
    """A trained model with all that is needed to forecast with it. It is the content of a `model/` folder."""

    card: ModelCard
    encoders: Encoders
    series: pa.Table  # as in the cache, but sorted by hash once it has been saved
    weights: Arrays

    @cached_property
    def job(self) -> Job:
        """The job that trained the model."""
        return job_from_stored(self.card.job)

    @cached_property
    def identity(self) -> str:
        """A hash of the weights, which tells whether a stored evaluation or calibration belongs to this model."""
        content = b"".join(self.weights[name].tobytes() for name in sorted(self.weights))
        return hashlib.sha256(content).hexdigest()[:_IDENTITY_LENGTH]

    @property
    def domain(self) -> TargetDomain:
        """The values that a forecast may take."""
        return TargetDomain.of(self.job.data.domain, self.encoders.profile)

    @property
    def features(self) -> list[str]:
        """The names of a table's features, in the order of the model's inputs."""
        return list(self.encoders.scalers)[: -len(self.job.data.targets)]

    def ends_of(self, keys: pa.Table) -> np.ndarray:
        """Look up the last step that each series had in training or validation. An unseen one gets BEFORE_ALL."""
        if "last_observed" in self.series.column_names:
            ends = self.series["last_observed"]
        else:  # Older caches and models lack the column. This estimate is too early after a gap at the cutoff.
            ends = pc.add(self.series["last_trained"], self.job.validation.length or 0)
        positions = pc.index_in(keys["hash"], self.series["hash"])
        return np.asarray(ends.take(positions).fill_null(BEFORE_ALL).to_numpy())

    def for_series(self, hashes: np.ndarray) -> "SavedModel":
        """Copy a model that was loaded, with only those of its series that have these hashes."""
        known = self.series["hash"].to_numpy()  # in order
        positions = np.searchsorted(known, np.unique(hashes)).clip(max=len(known) - 1)
        narrowed = replace(self, series=self.series.take(np.unique(positions)))
        narrowed.__dict__["job"] = self.job  # so that it is not parsed again
        return narrowed

    def save(self, folder: Location) -> None:
        """Write the model's files. The card comes last, so a folder that has one is complete."""
        (folder / "encoders.json").write(self.encoders.to_json(), durable=True)
        write_parquet(self.series.sort_by("hash"), folder / "series.parquet", durable=True)
        (folder / "weights.safetensors").write(safetensors.numpy.save(self.weights), durable=True)
        self.card.write(folder / "model.json", durable=True)

    @classmethod
    def load(cls, folder: Location, hashes: tuple[int, int] | None = None) -> "SavedModel":
        """Read a model from its folder. Raises InputError if there is none, or if it is damaged.

        To read only a part of the series table, give the lowest and the highest hash of the series that are needed.
        """
        card = read_card(folder)
        try:
            return cls(
                card,
                Encoders.from_json((folder / "encoders.json").read()),
                _read_series(folder / "series.parquet", hashes),
                safetensors.numpy.load((folder / "weights.safetensors").read()),
            )
        except (OSError, ValueError, KeyError, safetensors.SafetensorError) as error:
            raise _damaged_model_error(folder, error) from None


def _read_series(file: Location, hashes: tuple[int, int] | None) -> pa.Table:
    if hashes is None:
        return read_parquet(file)
    lowest, highest = hashes
    with file.open() as opened:
        parquet = pq.ParquetFile(opened)
        needed = []
        for group in range(parquet.num_row_groups):
            hash_statistics = parquet.metadata.row_group(group).column(0).statistics
            if hash_statistics.min <= highest and hash_statistics.max >= lowest:
                needed.append(group)
        return parquet.read_row_groups(needed).combine_chunks()


def read_card(folder: Location) -> ModelCard:
    """Read only a model's card, without its weights. Raises InputError if there is none, or if it is damaged."""
    if not has_model(folder):
        raise InputError(
            f"There is no trained model in {folder.parent.shown()}. Finish the run with `raypipe train` first."
        )
    try:
        return ModelCard.from_json((folder / "model.json").read(), f"The model in {folder.shown()}")
    except ValueError as error:
        raise _damaged_model_error(folder, error) from None


def _damaged_model_error(folder: Location, error: Exception) -> InputError:
    return InputError(
        f"The model in {folder.shown()} is damaged: {error}. Delete that folder and run `raypipe train` "
        "again, which writes it anew from the last checkpoint."
    )
