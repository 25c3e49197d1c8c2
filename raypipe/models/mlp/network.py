"""From standardised features to standardised targets. It has no batch norm, which would tie it to the worker count."""

from torch import Tensor, nn

from raypipe.models.mlp.settings import Settings
from raypipe.models.tensors import Batch, Model, in_users_units, weighted_totals

_LOSSES = {"mse": nn.MSELoss, "mae": nn.L1Loss, "huber": nn.HuberLoss}


class Network(Model):
    def __init__(self, settings: Settings, features: int, targets: int) -> None:
        super().__init__()
        self.layers, self.loss = nn.Sequential(), _LOSSES[settings.loss](reduction="none")
        for inputs in [features] + [settings.hidden_size] * (settings.layers - 1):
            self.layers.extend([nn.Linear(inputs, settings.hidden_size), nn.SiLU(), nn.Dropout(settings.dropout)])
        self.layers.append(nn.Linear(settings.hidden_size, targets))

    def predict(self, batch: Batch) -> Tensor:
        return in_users_units(self.layers(batch["features"]), batch)

    def totals(self, batch: Batch) -> Tensor:
        losses = self.loss(self.layers(batch["features"]).float(), batch["scaled_target"])
        return weighted_totals(losses, batch["weight"])
