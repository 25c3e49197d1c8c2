"""The rules that the losses of the networks and of the trees share. This module does not import torch."""

from typing import TYPE_CHECKING, TypeVar

import numpy as np

from raypipe.dataset.target.profile import TargetDomain, TargetProfile
from raypipe.errors import InputError
from raypipe.job.data import DataSettings
from raypipe.job.model import LossScale

if TYPE_CHECKING:
    from torch import Tensor

Sizes = TypeVar("Sizes", np.ndarray, "Tensor")

# A mean learns from an outcome as if it were at most this many scales away, or typical scales if those are larger.
# A larger jump counts too if it recurs in many series, as the bulk orders of lumpy demand do.
MAX_ERROR = 30.0

# With `loss_scale: balanced`, a window counts as this power of its scale, up to a limit in typical scales.
_BALANCED_POWER = 0.5
_BALANCED_LIMIT = 30.0


def weight_of_size(size: Sizes, loss_scale: LossScale) -> Sizes:
    """Weigh windows by `model.loss_scale`. `size` is the scale of each over the typical one."""
    if loss_scale == "balanced":
        return size.clip(max=_BALANCED_LIMIT) ** _BALANCED_POWER
    return size if loss_scale == "units" else size**0


def require_non_negative_targets(setting: str, data: DataSettings, profile: TargetProfile) -> None:
    """Refuse targets that may fall below 0, for a loss whose mean cannot. `setting` is its key and value."""
    for target, own in zip(data.target_columns, profile.by_target(), strict=True):
        if own.lowest < 0:
            raise InputError(
                f"{setting} needs targets of 0 or more, and {target!r} goes down to {own.lowest:g}. "
                "Choose another loss, or clip the target at 0."
            )
        if not TargetDomain.of(data.domain, own).is_non_negative:
            raise InputError(f"{setting} gives no negative forecast. Remove data.domain, or change the loss.")
