"""A trained TFT's layers, rebuilt from the names of its weights, for the tuned forward pass to run.

Importing pytorch-forecasting and Lightning takes longer than all the rest of a small forecast. The tuned pass needs
only the stock model's structure, and the state dict's names spell that out.
"""

from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from raypipe.errors import InputError
from raypipe.models.mean.base_kind import count_outputs
from raypipe.models.saved import SavedModel
from raypipe.models.tft.settings import Settings
from raypipe.models.tft.variables import Variables


class SavedLayer:
    """Stands for one module of the stock model. Its weights and submodules are attributes, and also items."""

    dropout = nn.Dropout(0)  # a forecast has none
    bias = None  # unless the layer has one

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    def __contains__(self, name: str) -> bool:
        return name in vars(self)

    def _add(self, path: list[str], member: Any) -> None:
        layer = self
        for name in path[:-1]:
            layer = vars(layer).setdefault(name, SavedLayer())
        vars(layer)[path[-1]] = member


class SavedTFT(SavedLayer):
    """The whole model, with those of the stock model's attributes that `tuned/forward.py` reads."""

    training = False

    def __init__(self, saved: SavedModel) -> None:
        settings, variables = Settings.of(saved.job), Variables.of(saved.job, saved.encoders)
        self._weights = []
        for name, values in saved.weights.items():
            self._weights.append(nn.Parameter(torch.tensor(values)))
            self._add(name.split(".")[1:], self._weights[-1])  # each name begins with "tft."
        self.hparams = SimpleNamespace(
            hidden_size=settings.hidden_size,
            lstm_layers=settings.lstm_layers,
            causal_attention=settings.causal_attention,
            output_size=len(variables.targets) * count_outputs(saved.job),
            x_categoricals=variables.stock_names_of(variables.inputs.categoricals),
            x_reals=variables.static_reals + variables.known_reals + variables.unknown_reals,
        )
        for role, names in variables.by_selection().items():
            self._describe_selection(f"{role}_variable_selection", names)
        for lstm in (self.lstm_encoder, self.lstm_decoder):
            parts = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
            lstm.all_weights = [[lstm[f"{part}_l{layer}"] for part in parts] for layer in range(settings.lstm_layers)]
        # A saved file has its names in no useful order, and the order of the heads decides the rounding.
        attention, heads = self.multihead_attn, [str(head) for head in range(settings.attention_head_size)]
        attention.q_layers = [attention["q_layers"][head] for head in heads]
        attention.k_layers = [attention["k_layers"][head] for head in heads]

    def parameters(self) -> list[nn.Parameter]:
        """All weights, as `nn.Module.parameters` gives them."""
        return self._weights

    def _describe_selection(self, layer_name: str, variables: list[str]) -> None:
        selection = vars(self).setdefault(layer_name, SavedLayer())  # one without variables has no weights
        trained = vars(getattr(selection, "single_variable_grns", SavedLayer()))
        if set(trained) != set(variables):  # the kernels check no shape
            raise InputError(
                f"The model's weights are for the variables {sorted(trained)}, and its settings have "
                f"{sorted(variables)}. Undo any edit of its model.json, or run `raypipe train` again."
            )
        selection.input_sizes = variables
        vars(selection).setdefault("prescalers", SavedLayer())
