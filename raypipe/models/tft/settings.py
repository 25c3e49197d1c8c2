"""`model.kind: tft`."""

from typing import TYPE_CHECKING, Literal

from raypipe.job_data import CATEGORICAL_ROLES, DataSettings
from raypipe.job_model import DEFAULT_QUANTILES, ModelSettings, Quantiles
from raypipe.job_values import Count, Dropout

if TYPE_CHECKING:
    from raypipe.data.encoders import Encoders
    from raypipe.job import Job
    from raypipe.models.saved import SavedModel
    from raypipe.models.tensors import Model


class Settings(ModelSettings):
    quantiles: Quantiles = DEFAULT_QUANTILES
    hidden_size: Count = 16
    hidden_continuous_size: Count = 8
    attention_head_size: Count = 4
    lstm_layers: Count = 1
    dropout: Dropout = 0.1
    embedding_sizes: dict[str, Count] = {}
    share_single_variable_networks: bool = False
    causal_attention: bool = True
    add_relative_time_idx: bool = True
    add_target_scales: bool = True
    add_encoder_length: bool = True
    forward: Literal["tuned", "stock"] = "tuned"

    free_on_resume = ("forward",)

    @staticmethod
    def of(job: "Job") -> "Settings":
        assert isinstance(job.model, Settings)
        return job.model

    def check(self, job: "Job") -> None:
        if self.attention_head_size > self.hidden_size:
            raise ValueError("model.attention_head_size, the number of heads, is above model.hidden_size. Lower it.")
        categoricals = [column for role in CATEGORICAL_ROLES for column in getattr(job.data, role)]
        for column in self.embedding_sizes:
            if column not in categoricals + [job.data.our_name(name) for name in job.data.calendar]:
                raise ValueError(f"model.embedding_sizes names {column!r}, which is not a categorical input.")

    def forecast_quantiles(self) -> list[float]:
        return self.quantiles

    def working_bytes(self, job: "Job", data: DataSettings, windows: int) -> int:
        varying = len(data.inputs + data.calendar) - len(data.static_categoricals + data.static_reals)
        steps = job.window.max_encoder_length + job.window.max_prediction_length
        return 4 * job.train.windows_at_once * steps * self.hidden_size * (30 + 8 * (2 + varying))

    def network(self, job: "Job", encoders: "Encoders") -> "Model":
        from raypipe.models.tft.network import Network

        return Network(job, encoders)

    def export_names(self) -> list[str]:
        return ["model.ckpt"]

    def exports(self, saved: "SavedModel") -> list[bytes]:
        from raypipe.models.tft.export import checkpoint_bytes

        return [checkpoint_bytes(saved)]
