"""The job's columns as the variables of a stock TFT, named and ordered as TimeSeriesDataSet would."""

from dataclasses import dataclass

from torch import nn

from raypipe.dataset.encoders import Encoders
from raypipe.dataset.target.derived_inputs import model_inputs
from raypipe.job import Job
from raypipe.job.data import lag_name
from raypipe.job.inputs import Inputs, Lag
from raypipe.models.tft.settings import Settings


@dataclass(frozen=True)
class Variables:
    """The names by which the stock model knows the job's columns, and the variables that it adds to them."""

    inputs: Inputs  # has the user's names
    stock_names: dict[str, str]  # the stock model's name for each of the user's columns
    targets: list[str]
    time_idx: str
    # These three are the added variables. Each list is empty when its setting is switched off.
    encoder_length: list[str]
    target_scales: list[str]  # each target's centre and scale in turn
    relative_time: list[str]

    @classmethod
    def of(cls, job: Job, encoders: Encoders) -> "Variables":
        """Name the variables of this job's model."""
        data = job.data
        settings = Settings.of(job)
        inputs = model_inputs(job, encoders.profile)
        weight = [data.weight] if data.weight else []
        columns = [*data.target_columns, *data.group_ids, *inputs.categoricals, *inputs.reals, *weight]
        stock_names = _choose_stock_names(list(dict.fromkeys(columns)), data.target_columns, inputs.lags)
        targets = [stock_names[column] for column in data.target_columns]
        time_idx = "time_idx"
        while time_idx in stock_names.values():
            time_idx = f"raypipe_{time_idx}"
        history_varies = job.window.min_encoder_length < job.window.max_encoder_length
        has_scales = settings.add_target_scales and data.normalize != "none"
        return cls(
            inputs,
            stock_names,
            targets,
            time_idx,
            encoder_length=["encoder_length"] if settings.add_encoder_length and history_varies else [],
            target_scales=[name for target in targets for name in _scale_names(target)] if has_scales else [],
            relative_time=["relative_time_idx"] if settings.add_relative_time_idx else [],
        )

    def by_selection(self) -> dict[str, list[str]]:
        """The variables that each of the three selection networks chooses among, in its order."""
        return {
            "static": self.stock_names_of(self.inputs.static_categoricals) + self.static_reals,
            "encoder": self.stock_names_of(self.inputs.varying_categoricals) + self.known_reals + self.unknown_reals,
            "decoder": self.stock_names_of(self.inputs.known_categoricals) + self.known_reals,
        }

    def stock_names_of(self, columns: list[str]) -> list[str]:
        """Translate the user's names of columns to the stock model's."""
        return [self.stock_names[column] for column in columns]

    @property
    def target(self) -> str:
        """The target of a model that has only one."""
        (only,) = self.targets
        return only

    @property
    def static_reals(self) -> list[str]:
        """The real variables that are constant within a window, with the added ones last."""
        return self.stock_names_of(self.inputs.static_reals) + self.encoder_length + self.target_scales

    @property
    def known_reals(self) -> list[str]:
        """The real variables that both the encoder and the decoder see, with the relative time last."""
        return self.stock_names_of(self.inputs.known_reals) + self.relative_time

    @property
    def unknown_reals(self) -> list[str]:
        """The real variables that only the encoder sees, with the targets first."""
        return [*self.targets, *self.stock_names_of(self.inputs.unknown_reals)]


def _scale_names(target: str) -> list[str]:
    return [f"{target}_center", f"{target}_scale"]


def _choose_stock_names(columns: list[str], targets: list[str], lags: dict[str, Lag]) -> dict[str, str]:
    """Give each column a name that the stock model accepts, which is its own where possible.

    Variables become attributes of torch modules, so `type` or `a.b` cannot name one.
    """
    taken = {"relative_time_idx", "encoder_length", *dir(nn.ModuleDict())}
    stock_names = {}
    for column in (column for column in columns if column not in lags):
        name = column.replace(".", "_")
        while (
            name in taken
            or (name != column and name in columns)
            or (column in targets and taken & {*_scale_names(name)})
        ):
            name += "_"
        stock_names[column] = name
        taken.add(name)
        own_lags = {lagged: lag_name(name, lag.steps) for lagged, lag in lags.items() if lag.column == column}
        stock_names |= own_lags
        taken.update(own_lags.values())
        if column in targets:
            taken.update(_scale_names(name))
    return stock_names
