"""The settings of `model.kind: patch`."""

from typing import Any, ClassVar, Literal

from typing_extensions import override

from raypipe.job.data import DataSettings
from raypipe.job.model import LossScale, MeanAndQuantileSettings
from raypipe.job.train import TrainSettings
from raypipe.job.values import Dropout, PositiveCount
from raypipe.job.window import WindowSettings

_MAX_DEFAULT_PATCH_LENGTH = 32


class Settings(MeanAndQuantileSettings):
    """Sets the patches and the size of the patch transformer."""

    patch_length: PositiveCount | None = None
    """The number of time steps in a patch. By default it is the largest number up to 32 that divides
    `window.max_encoder_length`.
    """
    statistics: Literal["past", "window"] = "past"
    """Which points give the mean and the deviation that
    [normalise a patch and its target](wide-files.md#the-patch-model).

    - `past`: the window's points up to the end of the patch. Choose it so that nothing leaks from the future.
    - `window`: all the window's points, the future included. Choose it only if you accept that training sees something
      of its targets.
    """
    hidden_size: PositiveCount = 96
    """The width of the transformer."""
    layers: PositiveCount = 3
    """The number of transformer layers."""
    heads: PositiveCount = 4
    """The number of attention heads. It must divide `hidden_size`."""
    dropout: Dropout = 0.0
    """The dropout rate within the layers."""

    takes_inputs: ClassVar[bool] = False
    default_loss_scale: ClassVar[LossScale] = "free"
    train_defaults: ClassVar[dict[str, Any]] = {"learning_rate": 0.001, "gradient_clip_val": 1.0}

    def patch_length_in(self, window: WindowSettings) -> int:
        """Return the patch length that was given, or else the default for this window's history."""
        if self.patch_length:
            return self.patch_length
        lengths = range(1, _MAX_DEFAULT_PATCH_LENGTH + 1)
        return max(length for length in lengths if window.max_encoder_length % length == 0)

    @override
    def check(self, data: DataSettings, window: WindowSettings, train: TrainSettings) -> None:
        self.patch_length = self.patch_length_in(window)
        history = window.max_encoder_length
        if history % self.patch_length:
            next_multiple = (history // self.patch_length + 1) * self.patch_length
            raise ValueError(
                f"window.max_encoder_length ({history}) is no multiple of model.patch_length ({self.patch_length}). "
                f"Make it {next_multiple}, or change the patch length."
            )
        if window.min_encoder_length < 2:
            raise ValueError("model.kind: patch scales by the history. Raise window.min_encoder_length to 2 or more.")
        if self.hidden_size % self.heads:
            raise ValueError(f"model.hidden_size is no multiple of model.heads ({self.heads}). Change one.")
        unused = [name for name in data.inputs + data.calendar_features if name != data.target]
        if unused:
            raise ValueError(f"model.kind: patch sees only the target. Remove the input {unused[0]!r}, or use tft.")
        if data.lags or isinstance(data.season, int):
            raise ValueError("model.kind: patch sees only its window. Remove data.lags and data.season, or use tft.")
