"""The dimensions of a batch, from which a network takes the sizes of its layers."""

from dataclasses import dataclass

from raypipe.dataset.encoders import Encoders
from raypipe.dataset.target.derived_inputs import model_inputs
from raypipe.job import Job


@dataclass(frozen=True)
class Sizes:
    """Tells a network how large its inputs and outputs are. Make it with `Sizes.of(job, encoders)`.

    The fields for columns have the names of the batch's keys, which `Model` lists. A list has an entry for each
    categorical column, in the batch's order. The entry is the column's number of codes, and so the number of rows
    that its embedding needs. That includes code 0, which stands for a missing or unseen label.
    """

    history: int
    """The greatest number of steps before the origin"""
    horizon: int
    """The number of steps to forecast"""
    past_real: int
    """The number of real columns that vary in time, without the target. The known ones come first"""
    future_real: int
    """The number of real columns that are known for the horizon"""
    static_real: int
    """The number of real columns that are constant within a series"""
    past_cat: list[int]
    """The numbers of codes of the categoricals that vary in time. The known ones come first"""
    future_cat: list[int]
    """The numbers of codes of the categoricals that are known for the horizon"""
    static_cat: list[int]
    """The numbers of codes of the categoricals that are constant within a series"""
    features: int
    """The number of a table's features. It is 0 for series"""
    targets: int
    """The number of targets"""

    @classmethod
    def of(cls, job: Job, encoders: Encoders) -> "Sizes":
        """Work out the sizes of this job's batches. `encoders` is the argument of `ModelKind.network`."""
        inputs = model_inputs(job, encoders.profile)
        if job.data.layout == "table":
            targets = len(job.data.targets)
            features = len(encoders.scalers) - targets  # each feature and each target has a scaler
        else:
            targets = len(job.data.target_columns)
            features = 0

        def count_codes(columns: list[str]) -> list[int]:
            return [len(encoders.vocabularies[inputs.source_of(column)]) + 1 for column in columns]

        return cls(
            history=job.window.max_encoder_length,
            horizon=job.window.max_prediction_length,
            past_real=len(inputs.varying_reals),
            future_real=len(inputs.known_reals),
            static_real=len(inputs.static_reals),
            past_cat=count_codes(inputs.varying_categoricals),
            future_cat=count_codes(inputs.known_categoricals),
            static_cat=count_codes(inputs.static_categoricals),
            features=features,
            targets=targets,
        )
