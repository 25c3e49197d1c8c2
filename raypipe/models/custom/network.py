"""The user's LightningModule as a `Model`.

raypipe's own LightningModule calls the user's, so that the loss is exact on any cluster.
"""

import dis
import inspect
from collections.abc import Callable, Mapping
from typing import Any, Self

import torch
from torch import Tensor
from typing_extensions import override

from raypipe.dataset.encoders import Encoders
from raypipe.errors import InputError
from raypipe.job import Job, code
from raypipe.models.custom.settings import Settings
from raypipe.models.output import MEDIAN
from raypipe.models.sizes import Sizes
from raypipe.models.tensors import Batch, Model, in_users_units, weighted_totals

_LIBRARIES = ("lightning", "pytorch_lightning", "torch", "pytorch_forecasting")
_MAX_SHOWN_CHARACTERS = 60


def is_stock_class(settings: Settings) -> bool:
    """Tell whether `model.kind` names a model of pytorch-forecasting, which wants that library's batches.

    One with a `training_step` of its own is a LightningModule like any other.
    """
    module_class = code.load(settings.kind, "model.kind")
    bases = [(base.__module__.partition(".")[0], base.__name__) for base in getattr(module_class, "__mro__", ())]
    is_base_model = ("pytorch_forecasting", "BaseModel") in bases and hasattr(module_class, "from_dataset")
    return is_base_model and not user_defines(module_class, "training_step")


def load_module_class(settings: Settings) -> type:
    """Load the class that `model.kind` names. Raises InputError unless raypipe can build and train it."""
    name = settings.kind
    module_class = code.load(name, "model.kind")
    if not code.descends_from(module_class, "LightningModule"):
        raise InputError(f"model.kind names {name}, which is no LightningModule. Give a subclass of that.")
    can_train = user_defines(module_class, "training_step")
    can_predict = user_defines(module_class, "forward") or user_defines(module_class, "predict_step")
    if not (can_train and can_predict):
        raise InputError(f"{name} needs a training_step, and a forward or predict_step. Add what it lacks.")
    try:
        inspect.signature(module_class).bind(**_constructor_arguments(module_class, settings, None))
    except TypeError as error:
        raise InputError(f"Cannot make a {name}: {error}. The keys under `model` are its arguments.") from None
    return module_class


class Network(Model):
    """Adapts the user's LightningModule to `Model`, and checks the shapes of what it returns."""

    def __init__(self, job: Job, settings: Settings, encoders: Encoders) -> None:
        super().__init__()
        module_class = load_module_class(settings)
        sizes = Sizes.of(job, encoders)
        self.name = settings.kind
        self.transformation = job.data.transformation

        self._forecast_shape: tuple[int, ...]  # without the first axis
        if job.data.layout == "table":
            self._forecast_shape = (sizes.targets,)
            self._forecast_axes = "row, target"
            self.id_key = "row"
        else:
            self._forecast_shape = (sizes.horizon, len(settings.quantiles or [MEDIAN]))
            self._forecast_axes = "window, horizon, quantile"
            self.id_key = "series"

        self.module = module_class(**_constructor_arguments(module_class, settings, sizes))
        self.batch_index = 0  # training sets it, if the module reads it: torch.compile makes new code for each value
        self.reads_batch_index = any(
            user_defines(module_class, name) and _reads_second_argument(getattr(self.module, name))
            for name in ("training_step", "validation_step")
        )
        self._log_prefix = ""
        for module in self._lightning_modules():
            module.log = module.log_dict = _do_nothing  # a forecast records nothing
        if not self.module.automatic_optimization:
            raise InputError(f"{self.name} optimizes by hand. Return the loss from training_step instead.")

    def attach(self, trainer: Any, record: Callable[..., None]) -> None:
        """Give the user's module its `self.trainer`, and send its calls of `self.log` to `record`."""

        @torch.compiler.disable
        def log(name: str, value: Any, *_: Any, **options: Any) -> None:
            record(f"{self._log_prefix}{name}", value, **options)

        @torch.compiler.disable
        def log_dict(dictionary: Mapping[str, Any], *_: Any, **options: Any) -> None:
            for name, value in dictionary.items():
                log(name, value, **options)

        for module in self._lightning_modules():
            module.trainer, module.log, module.log_dict = trainer, log, log_dict

    @override
    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Keep `self.device` true. Each of Lightning's two packages does so only for modules of its own."""
        device = fn(torch.empty(0, device=self.module.device)).device
        for module in self._lightning_modules():
            module._device = device
        return super()._apply(fn, recurse)

    def _lightning_modules(self) -> list[Any]:
        return [module for module in self.module.modules() if code.descends_from(type(module), "LightningModule")]

    @override
    def own_optimizer(self) -> torch.optim.Optimizer | None:
        return optimizer_of(self.module, self.name)

    @override
    def totals(self, batch: Batch) -> Tensor:
        loss = self._compute_loss(batch)
        weight = batch["weight"]  # [window, horizon] or [row, target]
        if isinstance(loss, Tensor):
            if loss.shape == weight.shape:  # a loss for each point
                return weighted_totals(loss, weight)
            if loss.shape == weight.shape[:1]:  # a loss for each window
                return weighted_totals(loss[:, None], weight)
            if loss.shape == ():
                return self._totals_of_mean(loss, batch)
        raise InputError(
            f"The loss of {self.name} has {_describe(loss)}. Return one for each point, in the shape of "
            f"batch['weight'], {tuple(weight.shape)}; or one for each window; or their mean."
        )

    @override
    def predict(self, batch: Batch) -> Tensor:
        method_name = "predict_step" if user_defines(type(self.module), "predict_step") else "forward"
        forecast = self._call_module(method_name, batch)
        shape = (len(batch["weight"]), *self._forecast_shape)
        short_shape = shape[:-1] if shape[-1] == 1 else shape  # a last axis of length 1 may be left out
        if not isinstance(forecast, Tensor) or forecast.shape not in (shape, short_shape):
            raise InputError(
                f"The forecast of {self.name} has {_describe(forecast)}. Return [{self._forecast_axes}], here {shape}."
            )
        return in_users_units(forecast.reshape(shape), batch, self.transformation)

    def _call_module(self, method_name: str, batch: Batch) -> Any:
        """Call a method of the user's module on a copy of the batch, which itself lies in read-only shared memory."""
        method = getattr(self.module, method_name)
        batch_copy = {key: values.clone() for key, values in batch.items()}
        takes_batch_index = method_name != "forward" and len(inspect.signature(method).parameters) > 1
        return method(batch_copy, self.batch_index) if takes_batch_index else method(batch_copy)

    def _compute_loss(self, batch: Batch) -> Any:
        """Get the loss from `training_step`, or in validation from `validation_step` if that returns one."""
        result = None
        if not self.training and user_defines(type(self.module), "validation_step"):
            result = self._call_module("validation_step", batch)
        if result is None:
            self._log_prefix = "" if self.training else "val_"
            result = self._call_module("training_step", batch)
            self._log_prefix = ""
        return result.get("loss") if isinstance(result, dict) else result

    def _totals_of_mean(self, loss: Tensor, batch: Batch) -> Tensor:
        """Weight a batch's mean loss by its number of windows. A worker with none has a stand-in, whose id is -1."""
        is_real = batch[self.id_key] >= 0  # [window]
        if len(is_real) == 1 and not is_real.any():  # a stand-in comes alone, and asking a GPU would stall it
            # A weighted mean over a stand-in is 0 / 0, and that NaN would spread to every gradient.
            # Replace it with a zero that depends on the parameters, so that a backward pass can run.
            sums = [parameter.sum() for parameter in self.parameters() if parameter.requires_grad]
            loss = torch.stack(sums).sum() * 0
        return weighted_totals(loss, is_real)


def optimizer_of(module: Any, name: str) -> torch.optim.Optimizer | None:
    """Return the optimizer of the user's own `configure_optimizers`, if the module has one."""
    if not user_defines(type(module), "configure_optimizers"):
        return None
    match module.configure_optimizers():
        case (torch.optim.Optimizer() as optimizer) | [torch.optim.Optimizer() as optimizer]:
            return optimizer
        case {"optimizer": optimizer, **others} if not others:
            return optimizer
    raise InputError(f"configure_optimizers of {name} must return one optimizer. Use train.schedule.")


def user_defines(module_class: type, method_name: str) -> bool:
    """Tell whether the method is the user's own, and not one that the class inherits from a library."""
    owner = next(base for base in module_class.__mro__ if method_name in vars(base))
    package = owner.__module__.partition(".")[0]
    return package not in _LIBRARIES


def _reads_second_argument(method: Any) -> bool:
    """Tell whether the method may use its second argument. One that is wrapped, or no plain function, may."""
    function = getattr(method, "__func__", None)
    if not inspect.isfunction(function) or hasattr(function, "__wrapped__"):
        return True
    compiled = function.__code__
    if compiled.co_argcount < 3:  # with `self`
        return bool(compiled.co_flags & inspect.CO_VARARGS)
    name = compiled.co_varnames[2]
    operands = [instruction.argval for instruction in dis.get_instructions(compiled)]
    return any(each == name or (isinstance(each, tuple) and name in each) for each in operands)


def _constructor_arguments(module_class: type, settings: Settings, sizes: Sizes | None) -> dict[str, Any]:
    """Collect the user's own keys under `model`, and add `sizes` and `quantiles` if the class takes them."""
    parameters = inspect.signature(module_class).parameters
    arguments: dict[str, Any] = dict(settings.model_extra or {})
    if "sizes" in parameters:
        arguments["sizes"] = sizes
    if "quantiles" in parameters and settings.quantiles:
        arguments["quantiles"] = settings.quantiles
    return arguments


def _describe(returned: Any) -> str:
    """Describe what the user's method returned, for an error message."""
    if isinstance(returned, Tensor):
        return f"the shape {tuple(returned.shape)}"
    return repr(returned)[:_MAX_SHOWN_CHARACTERS]


def _do_nothing(*_: Any, **__: Any) -> None:
    pass
