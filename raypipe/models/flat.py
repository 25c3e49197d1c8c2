"""A module's parameters as one, so that clipping, the optimizer and the all-reduce each make a single call."""

import numpy as np
import torch
from torch import Tensor, nn

Views = dict[int, np.ndarray]  # by the id of the parameter
OptimizerState = dict[int, dict[str, Tensor]]  # by the number of the parameter


class FlatParameters:
    """The module's own become views of `whole`, which alone gets a gradient. Its state dict stays as it was."""

    def __init__(self, module: nn.Module) -> None:
        self.parts = list(module.parameters())
        self.whole = nn.Parameter(nn.utils.parameters_to_vector(self.parts).detach())
        for part, view in zip(self.parts, self.split(self.whole), strict=True):
            part.requires_grad_(False).data = view

    def split(self, flat: Tensor) -> list[Tensor]:
        pieces = flat.detach().split([part.numel() for part in self.parts])
        return [piece.view(part.shape) for part, piece in zip(self.parts, pieces, strict=True)]

    def views(self, flat: Tensor) -> Views:
        return {id(part): view.numpy() for part, view in zip(self.parts, self.split(flat), strict=True)}

    def state_by_part(self, state: OptimizerState) -> OptimizerState:
        """As an optimizer of the parts would have it. Checkpoints hold that, so that either can resume them."""
        by_part: OptimizerState = {}
        for name, value in state.get(0, {}).items():
            for number, piece in enumerate(self.split(value) if value.ndim else [value] * len(self.parts)):
                by_part.setdefault(number, {})[name] = piece
        return by_part

    def state_of_whole(self, by_part: OptimizerState) -> OptimizerState:
        """A part that no loss depends on has no state, and gets zeros."""
        state: dict[str, Tensor] = {}
        for name, example in next(iter(by_part.values()), {}).items():
            pieces = [by_part[n][name] if n in by_part else torch.zeros_like(part) for n, part in enumerate(self.parts)]
            state[name] = nn.utils.parameters_to_vector(pieces) if example.ndim else example
        return {0: state} if state else {}
