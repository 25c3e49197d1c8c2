"""The interface between a kind of model and the rest of raypipe."""

import gc
from collections.abc import Callable
from typing import TYPE_CHECKING, ClassVar, Generic, Literal, TypeVar, cast

import numpy as np

from raypipe.dataset.cache import Manifest
from raypipe.dataset.encoders import Encoders, Scaler
from raypipe.dataset.packing import Arrays
from raypipe.dataset.target.profile import TargetProfile
from raypipe.job import Job
from raypipe.job.data import DataSettings
from raypipe.job.kinds import kind_class
from raypipe.job.model import ModelSettings
from raypipe.models.output import Output
from raypipe.models.saved import SavedModel
from raypipe.storage.location import Location
from raypipe.windows.cut import Cutter
from raypipe.windows.cut_series import SeriesCutter
from raypipe.windows.cut_table import RowCutter
from raypipe.windows.schedule import TASK_BYTES, StepSchedule

if TYPE_CHECKING:
    from raypipe.models.tensors import Model

KindSettings = TypeVar("KindSettings", bound=ModelSettings)
Predictor = Callable[[Arrays], np.ndarray]

FLOAT32_BYTES = 4  # for the estimates of `ModelKind.working_bytes`


class ModelKind(Generic[KindSettings]):
    """Connects a kind of model to raypipe: it builds the network of one job, and answers questions about it.

    To add a kind:

    1. Subclass `ModelSettings`, with a field for each key that the kind takes under `model`.
    2. Subclass `QuantileModel` or `Model` for the network.
    3. Subclass this class. Set `settings_class` and implement `network`. If the network forecasts quantiles,
       implement `output` too. The other methods have defaults.
    4. Register the subclass as an entry point in the group `raypipe.kinds`. Its name is the value of `model.kind`.

    For example:

        class Kind(ModelKind[Settings]):
            settings_class = Settings

            def network(self, encoders):
                return Network(self.job, self.settings.quantiles, Sizes.of(self.job, encoders))

            def output(self):
                return Output.of(self.job.data, self.settings.quantiles)

    Methods find the job in `self.job`, and its `model` section in `self.settings`. raypipe makes a new instance
    wherever it needs one, also on the workers, so keep no other state in it. Import heavy libraries inside the
    methods, so that a wrong job is refused without waiting for them to load.
    """

    settings_class: type[KindSettings]
    """The class of the job's `model` section"""
    framework: ClassVar[Literal["torch", "xgboost"]] = "torch"
    """The training loop that runs this kind. A plug-in leaves it at `torch`"""
    weights_fit_any_window: ClassVar[bool] = False
    """Whether `train.init_from` may change the lengths of history and horizon"""
    export_names: ClassVar[tuple[str, ...]] = ()
    """The names of the files that `exports` makes. They are written to the run's folder"""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.settings = cast(KindSettings, job.model)

    @classmethod
    def for_layout(cls, layout: str) -> type["ModelKind"]:
        """Return the class that implements this kind for a `data.layout`. By default one class serves all."""
        return cls

    def network(self, encoders: Encoders) -> "Model":
        """Build the untrained network. `encoders` has the vocabularies and scalers of the training data.

        `Sizes.of(self.job, encoders)` gives the dimensions of the batches. Saved weights are loaded into the result,
        so the same job and encoders must always give the same layers.
        """
        raise NotImplementedError(f"{type(self).__name__} must implement network().")

    def output(self) -> Output:
        """Describe the last axis of the network's predictions. By default it has one value for each target."""
        return Output.of(self.job.data)

    def require_usable(self) -> None:
        """Raise `raypipe.InputError` for a problem that only an import can show, such as a missing package.

        This runs before a cluster is started. Checks of the settings alone belong in `ModelSettings.check`.
        """

    def require_suitable_target(self, profile: TargetProfile) -> None:
        """Raise `raypipe.InputError` if the training targets of series do not suit the settings."""

    def can_use_gpu(self) -> bool:
        """Tell whether the installed libraries could train this kind on a GPU."""
        return True

    def working_bytes(self, data: DataSettings, windows: int) -> int:
        """Estimate the memory of training on CPUs, for all workers together, to refuse a job that cannot fit.

        `data` is the job's `data` section with all of a table's features listed by name. `windows` is the number of
        windows in an epoch, or 0 while that is not known.
        """
        return 0

    def cutter(self, table_scalers: dict[str, Scaler], profile: TargetProfile | None) -> Cutter:
        """Return the object that cuts batches from the prepared blocks. The default gives those that `Model` lists.

        Override it only if the network needs other arrays. `table_scalers` has the mean and deviation of each feature
        and target of a table, and `profile` describes the target of series.
        """
        if self.job.data.layout == "table":
            return RowCutter.of(self.job, table_scalers)
        return SeriesCutter.of(self.job, profile)

    def schedule(self, manifest: Manifest, rank: int = 0, ranks: int = 1, task_bytes: int = TASK_BYTES) -> StepSchedule:
        """Plan one rank's steps and validations on the prepared data. A kind has no need to override this."""
        if self.framework == "xgboost":  # a boosting round sees all rows
            batch_size = int(manifest.window_counts("training").sum())
        else:
            batch_size = self.job.train.batch_size
        cutter = self.cutter(manifest.table_scalers, manifest.profile)
        return StepSchedule.of(self.job, manifest, cutter, batch_size, rank, ranks, task_bytes)

    def load_network(self, saved: SavedModel) -> "Model":
        """Build the network with its trained weights, in evaluation mode."""
        import torch

        from raypipe.models.tensors import as_tensors

        with torch.random.fork_rng(devices=[]):  # or building it would change the caller's random state
            network = self.network(saved.encoders)
        network.load_state_dict(as_tensors(saved.weights))
        return network.eval()

    def predictor(self, saved: SavedModel) -> Predictor:
        """Return the function that forecasts a batch of NumPy arrays. By default it calls the network's `predict`."""
        from raypipe.models.tensors import make_predictor

        network = self.load_network(saved)
        if any(hasattr(module, "hparams") for module in network.modules()):
            # Lightning's `save_hyperparameters` leaves a cycle of frames, which would hold all that their callers have.
            gc.collect()
        return make_predictor(network, use_gpu=bool(self.job.scale.use_gpu))

    def explain(self, saved: SavedModel, batch: Arrays) -> dict[str, dict[str, float]]:
        """Tell the report what the model pays attention to. By default there is nothing to tell.

        Return weights by topic and name, summed over the batch, such as `{"encoder_variables": {"price": 12.5}}`.
        """
        return {}

    def settings_for_retraining(self, parent: SavedModel) -> KindSettings:
        """Return the settings with which the weights of `parent`, the model of `train.init_from`, fit this job.

        Override it if the size of a layer follows from the data by default, and set that size to the parent's.
        """
        return self.settings

    def parent_weights(self, parent: SavedModel) -> Arrays:
        """Return the weights of `parent`, the model of `train.init_from`, by the names that this job gives them."""
        return parent.weights

    def exports(self, saved: SavedModel) -> list[bytes]:
        """Convert the model for use without raypipe. Return the content of each file in `export_names`, in order."""
        return []


def kind_of(job: Job) -> ModelKind:
    """Make the `ModelKind` that the job's `model.kind` names."""
    kind: ModelKind = kind_class(job.model.kind).for_layout(job.data.layout)(job)
    return kind


def write_exports(saved: SavedModel, folder: Location) -> list[Location]:
    """Write the model's files for other programs into the folder, and return them. Some kinds have none."""
    kind = kind_of(saved.job)
    files = [folder / name for name in kind.export_names]
    for file, content in zip(files, kind.exports(saved), strict=True):
        file.write(content)
    return files
