"""What the kinds of trees on a table and on series share."""

from importlib.util import find_spec

from typing_extensions import override

from raypipe.errors import InputError
from raypipe.models.kind import KindSettings, ModelKind

BYTES_PER_ROW = 200  # as measured: labels, weights, predictions, gradients, positions in the tree and page offsets


class TreeKind(ModelKind[KindSettings]):
    """Gradient-boosted trees. They have boosters in place of a network, and a training loop of their own."""

    framework = "xgboost"

    @override
    def can_use_gpu(self) -> bool:
        import xgboost

        return bool(find_spec("cupy") and xgboost.build_info()["USE_CUDA"])


def require_xgboost() -> None:
    """Raise InputError if the extra is not installed."""
    if not find_spec("xgboost"):
        raise InputError("model.kind: xgboost needs the package xgboost. Run `pip install 'raypipe[xgboost]'`.")
