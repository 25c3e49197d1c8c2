"""The base class of the kinds whose training begins from published weights."""

from typing import TYPE_CHECKING

from typing_extensions import override

from raypipe.dataset.encoders import Encoders
from raypipe.dataset.packing import Arrays
from raypipe.models.kind import KindSettings, ModelKind
from raypipe.models.saved import SavedModel

if TYPE_CHECKING:
    from raypipe.models.tensors import Model


class PretrainedKind(ModelKind[KindSettings]):
    """A kind that can forecast without any training, with `train.max_steps: 0`.

    The driver fetches the weights once, and stores them as the checkpoint of step 0. They include all that is needed
    to build the network, so the workers, a resumed run and a forecast need nothing but the run's folder.
    """

    def fetch_weights(self) -> Arrays:
        """Get the published weights, as the network's state dict. Raises InputError if they cannot be had."""
        raise NotImplementedError

    def require_suitable_weights(self, weights: Arrays) -> None:
        """Raise InputError if the job asks for something that the model with these weights cannot do."""
        raise NotImplementedError

    def unused_columns(self) -> list[str]:
        """List the job's inputs that the model does not see, for a warning."""
        return []

    def network_with(self, weights: Arrays, encoders: Encoders) -> "Model":
        """Build the network that has these weights."""
        raise NotImplementedError

    @override
    def network(self, encoders: Encoders) -> "Model":
        return self.network_with(self.fetch_weights(), encoders)

    @override
    def load_network(self, saved: SavedModel) -> "Model":
        return self.network_with(saved.weights, saved.encoders).eval()
