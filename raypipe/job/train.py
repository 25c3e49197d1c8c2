"""The job's `train` section."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from raypipe.job.component import Components
from raypipe.job.section import Affects, Section
from raypipe.job.values import NonNegativeCount, PathText, PositiveCount, Text, parse_duration

DEFAULT_EPOCHS = 10


class TrainSettings(Section):
    """Says how the model is trained: the batch, the length of training, the optimizer and the checkpoints."""

    batch_size: PositiveCount = 128
    """The number of windows in one training step. This is the **global** batch, which the workers divide among them."""
    accumulate_grad_batches: Annotated[PositiveCount, Affects.NOTHING] = 1
    """Each worker processes its share of the batch in this many pieces, to save memory. Unlike in Lightning, a step
    still has `batch_size` windows.
    """
    max_epochs: Annotated[PositiveCount | None, Affects.NOTHING] = None
    """The number of epochs after which training ends. If neither this nor `max_steps` is given, it is 10."""
    max_steps: Annotated[NonNegativeCount | None, Affects.NOTHING] = None
    """The number of steps after which training ends. With `max_epochs` too, training ends at whichever comes first.
    With 0, a [pretrained model](pretrained.md) forecasts as it is.
    """
    max_time: Annotated[Text | None, Affects.NOTHING] = None
    """The [time after which training ends](clusters.md#a-time-limit), such as `30m` or `2h`, if the steps or epochs
    have not ended it before. It counts across resumes.
    """
    optimizer: Literal["adam", "adamw", "sgd"] = "adam"
    """The optimizer.

    - `adam`: choose it unless you have a reason for another.
    - `adamw`: choose it to apply `weight_decay` separately from the gradient.
    - `sgd`: choose it for plain gradient descent, with a momentum of 0.9.
    """
    learning_rate: Annotated[float, Field(gt=0)] = 0.003
    """The learning rate. With a warm-up or a schedule, this is its highest value."""
    weight_decay: Annotated[float, Field(ge=0)] = 0.0
    """The weight decay, as the chosen optimizer defines it."""
    schedule: Literal["constant", "cosine", "linear", "plateau"] = "constant"
    """How the learning rate changes during training.

    - `constant`: it stays the same. Start with this: on the whole it gave a lower validation error than `cosine` on the
      benchmarks' data.
    - `cosine`: it falls along a cosine curve, to 0 at the last step. Choose it if you know how long to train.
    - `linear`: it falls in a straight line, to 0 at the last step. Choose it in the same case, for an even decline.
    - `plateau`: it is halved whenever the validation loss stops improving. Choose it if you do not know how long to
      train.
    """
    warmup_steps: NonNegativeCount = 0
    """The number of steps at the start over which the learning rate rises to its full value."""
    plateau_patience: PositiveCount = 2
    """The number of validations without a new best loss after which `plateau` halves the learning rate."""
    gradient_clip_val: Annotated[float, Field(ge=0)] | None = 0.1
    """The gradient is clipped to this norm. `null` turns clipping off."""
    average_weights: Annotated[bool, Affects.NOTHING] = False
    """Whether to validate and keep a running mean of the weights, which is steadier than their last values. The mean
    starts at step 100. It is not used if `validation.keep` is `last`.
    """
    precision: Literal["32-true", "bf16-mixed", "16-mixed"] = "32-true"
    """The floating-point precision of training, with Lightning's names.

    - `32-true`: full precision. Choose it on a CPU, where the TFT's [compiled kernels](speed.md) need it.
    - `bf16-mixed`: mixed precision with bfloat16. Choose it on a GPU that supports it.
    - `16-mixed`: mixed precision with float16. Choose it on a GPU without bfloat16.
    """
    compile: Annotated[bool, Affects.NOTHING] = False
    """Whether training steps run through `torch.compile`. It is [meant for long runs on a GPU](gpus.md#compiling),
    since each start of the workers compiles first. It needs a C++ compiler, and does nothing for `xgboost`.
    """
    seed: NonNegativeCount = 0
    """The random seed for the initial weights, the order of the windows and dropout."""
    checkpoint_every: Annotated[PositiveCount | Text, Affects.NOTHING] = "60s"
    """How often to save a checkpoint: a number of steps, or a duration in `s`, `m` or `h`."""
    audit: bool = False
    """Whether to record every window that is trained on, in the run's `audit/` folder."""
    init_from: Annotated[PathText | None, Affects.NOTHING] = None
    """The folder of an earlier run, to [start from its weights](tuning.md#retraining)."""
    refit: Annotated[bool, Affects.NOTHING] = False
    """Whether the run ends by [training on the held-out period too](demand.md#refitting), which is the newest data. Its
    scores and calibration stay those from before.
    """
    callbacks: Annotated[Components, Affects.NOTHING] = []
    """The [Lightning callbacks](tracking.md#callbacks) that run on each worker. Each is the name of a class, or
    `{class_path: …, init_args: {…}}`.
    """

    @field_validator("max_epochs", "max_steps", mode="before")
    @classmethod
    def _accept_minus_one_as_no_limit(cls, value: Any) -> Any:
        return None if value == -1 else value

    @field_validator("precision", mode="before")
    @classmethod
    def _accept_lightning_aliases(cls, value: Any) -> Any:
        return {"32": "32-true", "16": "16-mixed", "bf16": "bf16-mixed"}.get(str(value), value)

    @model_validator(mode="after")
    def _fill_default_epochs(self) -> Self:
        if self.max_epochs is None and self.max_steps is None:
            self.max_epochs = DEFAULT_EPOCHS
        return self

    @field_validator("checkpoint_every", "max_time")
    @classmethod
    def _check_duration(cls, value: int | str | None) -> int | str | None:
        if isinstance(value, str):
            parse_duration(value)
        return value

    @property
    def is_limited_by_default(self) -> bool:
        """Tell whether the only limit on training is the default number of epochs."""
        return self.max_epochs == DEFAULT_EPOCHS and self.max_steps is None

    @property
    def is_zero_shot(self) -> bool:
        """Tell whether the run takes no step, and keeps the weights that it begins with."""
        return self.max_steps == 0

    @property
    def max_seconds(self) -> float:
        """Convert `max_time` to seconds. Without a limit, they are infinite."""
        return parse_duration(self.max_time) if self.max_time else math.inf

    @property
    def windows_at_once(self) -> int:
        """Count the windows that are in one forward pass, on all workers together."""
        return -(-self.batch_size // self.accumulate_grad_batches)  # rounded up
