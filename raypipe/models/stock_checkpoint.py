"""A model of pytorch-forecasting as the checkpoint that Lightning would save."""

import io
from typing import Any

import lightning
import torch

from raypipe.models.saved import SavedModel


def checkpoint_bytes(model: Any, saved: SavedModel) -> bytes:
    """Make the content of `model.ckpt`, which `load_from_checkpoint` of the model's class reads."""
    checkpoint = {
        "state_dict": model.state_dict(),
        model.CHECKPOINT_HYPER_PARAMS_KEY: dict(model.hparams),
        "pytorch-lightning_version": lightning.__version__,
        "epoch": 0,
        "global_step": saved.card.weights_step,
    }
    model.on_save_checkpoint(checkpoint)
    content = io.BytesIO()
    torch.save(checkpoint, content)
    return content.getvalue()
