"""A job's inputs in pytorch-forecasting's terms: the arguments of a model, and those of its data set.

These terms are the same for all of that library's models. So they are taken from the TFT's code, by way of a TFT job
that has the same inputs.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import pyarrow as pa
from pytorch_forecasting.data import EncoderNormalizer, GroupNormalizer

from raypipe.dataset.encoders import Encoders
from raypipe.job import Job
from raypipe.models.tft.settings import Settings as TftSettings
from raypipe.models.tft.stock import embedding_sizes
from raypipe.models.tft.stock_encoders import dataset_parameters
from raypipe.models.tft.variables import Variables


class _TftWithoutMissingFlag(TftSettings):
    takes_derived_inputs: ClassVar[bool] = False


@dataclass(frozen=True)
class Description:
    """Says which inputs a stock model has, and in which form it wants them."""

    job: Job
    encoders: Encoders
    embedding_widths: dict[str, int] = field(default_factory=dict)
    add_target_scales: bool = False
    add_relative_time_idx: bool = False
    add_encoder_length: bool = False
    has_fixed_history: bool = False  # if so, a short history is padded at its start
    takes_missing_flag: bool = True  # the flag is an unknown input, which some models cannot have
    is_centered: bool = True  # if not, the target is only divided by its scale

    @cached_property
    def tft_job(self) -> Job:
        """The job of a TFT that has the same inputs."""
        return self._tft_job(may_have_flag=self.takes_missing_flag and self.job.model.takes_derived_inputs)

    def _tft_job(self, may_have_flag: bool) -> Job:
        settings = (TftSettings if may_have_flag else _TftWithoutMissingFlag)(
            kind="tft",
            embedding_sizes=self.embedding_widths,
            add_target_scales=self.add_target_scales,
            add_relative_time_idx=self.add_relative_time_idx,
            add_encoder_length=self.add_encoder_length,
        )
        return self.job.model_copy(update={"model": settings})

    @cached_property
    def variables(self) -> Variables:
        """The names and the order of the model's variables."""
        return Variables.of(self.tft_job, self.encoders)

    @property
    def has_missing_flag(self) -> bool:
        """Whether the last real input is the flag for missing targets."""
        return self.variables.inputs != Variables.of(self._tft_job(may_have_flag=False), self.encoders).inputs

    def widths_by_column(self) -> dict[str, int]:
        """Return the width of each categorical's embedding, by the user's name for it."""
        sizes = embedding_sizes(self.tft_job, self.encoders, self.variables)
        return {column: sizes[self.variables.stock_names[column]][1] for column in self.variables.inputs.categoricals}

    def model_arguments(self) -> dict[str, Any]:
        """Collect the arguments that `from_dataset` gives to a model with covariates."""
        variables = self.variables
        inputs, names_of = variables.inputs, variables.stock_names_of
        return {
            "x_categoricals": names_of(inputs.categoricals),
            "static_categoricals": names_of(inputs.static_categoricals),
            "time_varying_categoricals_encoder": names_of(inputs.varying_categoricals),
            "time_varying_categoricals_decoder": names_of(inputs.known_categoricals),
            "x_reals": variables.static_reals + variables.known_reals + variables.unknown_reals,
            "static_reals": variables.static_reals,
            "time_varying_reals_encoder": variables.known_reals + variables.unknown_reals,
            "time_varying_reals_decoder": variables.known_reals,
            "embedding_sizes": embedding_sizes(self.tft_job, self.encoders, variables),
            "embedding_paddings": names_of(inputs.categoricals),  # an unseen label is a zero vector, not noise
        }

    def dataset_parameters(self, series: pa.Table | None = None) -> dict[str, Any]:
        """Collect the arguments of a TimeSeriesDataSet that encodes data as raypipe does.

        `series` has the keys, the centre and the scale of each series. Only an export needs the real ones.
        """
        series = self._made_up_series() if series is None else series
        parameters = dataset_parameters(self.tft_job, self.encoders, series)
        normalizer = parameters["target_normalizer"]
        if self.has_fixed_history:
            parameters["min_encoder_length"] = parameters["max_encoder_length"]
        elif isinstance(normalizer, EncoderNormalizer):
            parameters["min_encoder_length"] = max(parameters["min_encoder_length"], normalizer.min_length)
        if self.job.data.transformation == "log1p":  # a distribution is mapped back through this entry
            normalizer.transformation["inverse_torch"] = normalizer.get_transform("log1p")["inverse_torch"]
        if not self.is_centered:
            normalizer.center = False
            if isinstance(normalizer, GroupNormalizer):
                normalizer.norm_["center"] = normalizer.missing_["center"] = 0.0
        return parameters

    def _made_up_series(self) -> pa.Table:
        vocabularies = self.encoders.vocabularies
        labels = {
            f"label:{column}": vocabularies[column][:1] if column in vocabularies else ["series"]
            for column in self.job.data.group_ids
        }
        return pa.table(labels | {"center": [0.0], "scale": [1.0]})
