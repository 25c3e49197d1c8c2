"""The `ModelKind` of `model.kind: ensemble`. It only forecasts, from the batches of `forecast/ensemble.py`."""

import numpy as np
from typing_extensions import override

from raypipe.dataset.packing import Arrays
from raypipe.models.ensemble.blend import Blend
from raypipe.models.ensemble.packing import under_prefix, unpack_members, unpack_weights
from raypipe.models.ensemble.settings import Settings
from raypipe.models.kind import ModelKind, Predictor, kind_of
from raypipe.models.output import Output
from raypipe.models.saved import SavedModel


class Kind(ModelKind[Settings]):
    """A weighted average of the forecasts of trained models."""

    settings_class = Settings

    @property
    def blend(self) -> Blend:
        """The rule by which the members' predictions are averaged."""
        return Blend([kind_of(job).output() for job in self.settings.members])

    @override
    def output(self) -> Output:
        return self.blend.output

    @override
    def require_usable(self) -> None:
        for job in self.settings.members:
            kind_of(job).require_usable()

    @override
    def predictor(self, saved: SavedModel) -> Predictor:
        """While an ensemble has no weights yet, it gives its members' predictions side by side on the last axis."""
        blend, weights = self.blend, unpack_weights(saved)
        predictors = [self._predictor_of(member) for member in unpack_members(saved)]

        def predict(batch: Arrays) -> np.ndarray:
            each = [predictor(under_prefix(number, batch)) for number, predictor in enumerate(predictors)]
            return blend.combine(each, weights) if weights else np.concatenate(each, axis=-1)

        return predict

    def _predictor_of(self, member: SavedModel) -> Predictor:
        """A member's predictions are sorted and clipped, as they are when it forecasts alone."""
        job = member.job
        if not self.job.scale.use_gpu:
            job = job.model_copy(update={"scale": job.scale.model_copy(update={"use_gpu": False})})
        kind, domain = kind_of(job), member.domain
        predict, output = kind.predictor(member), kind.output()
        return lambda batch: domain.clipped(output.uncrossed(predict(batch).astype(np.float64)))
