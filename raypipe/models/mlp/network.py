"""The network of `model.kind: mlp`."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from typing_extensions import override

from raypipe.models.mlp.settings import Settings
from raypipe.models.tensors import Batch, Model, in_users_units, weighted_totals

_LOSSES = {"mse": nn.MSELoss, "mae": nn.L1Loss, "huber": nn.HuberLoss, "cross_entropy": nn.CrossEntropyLoss}
# Embeddings start near 0, so that a rare label, which training hardly moves, is treated much like an unseen one.
_FIRST_EMBEDDING_DEVIATION = 0.1


class Network(Model):
    """Maps standardised features and embedded labels to standardised targets, or to the logits of classes.

    It has no batch norm, since that would make the result depend on the number of workers.
    """

    def __init__(self, settings: Settings, features: int, outputs: int, label_counts: Sequence[int] = ()) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        self.loss = _LOSSES[settings.loss](reduction="none")
        self.has_classes = settings.asks_for_classes
        self.embeddings = nn.ModuleList(_embedding(count, settings.embedding_size) for count in label_counts)
        inputs = features + len(label_counts) * settings.embedding_size
        for input_size in [inputs] + [settings.hidden_size] * (settings.layers - 1):
            self.layers.extend([nn.Linear(input_size, settings.hidden_size), nn.SiLU(), nn.Dropout(settings.dropout)])
        self.layers.append(nn.Linear(settings.hidden_size, outputs))

    @override
    def forward(self, batch: Batch) -> Tensor:
        """Return [row, target], or for a classifier [row, class]."""
        embedded = [embedding(batch["codes"][:, number]) for number, embedding in enumerate(self.embeddings)]
        outputs: Tensor = self.layers(torch.cat([batch["features"], *embedded], 1) if embedded else batch["features"])
        return outputs

    @override
    def predict(self, batch: Batch) -> Tensor:
        outputs = self.forward(batch)
        return outputs.double().softmax(dim=1) if self.has_classes else in_users_units(outputs, batch)

    @override
    def totals(self, batch: Batch) -> Tensor:
        outputs = self.forward(batch).float()
        if self.has_classes:
            losses = self.loss(outputs, batch["target"][:, 0].long())[:, None]
        else:
            losses = self.loss(outputs, batch["scaled_target"])
        return weighted_totals(losses, batch["weight"])  # both are [row, target]


def _embedding(labels: int, size: int) -> nn.Embedding:
    """The code 0, of a missing or unseen label, has a vector of zeros that is not trained."""
    embedding = nn.Embedding(labels + 1, size, padding_idx=0)
    with torch.no_grad():
        embedding.weight *= _FIRST_EMBEDDING_DEVIATION
    return embedding
