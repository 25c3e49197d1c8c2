"""The columns of a classifier's forecasts: the likeliest class, and the probability of each."""

from typing import Any

import numpy as np
import pyarrow as pa

from raypipe.models.saved import SavedModel
from raypipe.sources.text.labels import infer_label_type


def class_columns(saved: SavedModel, probabilities: np.ndarray) -> dict[str, Any]:
    """Make the columns from `probabilities` [row, class]. The class is text, a boolean or a number, as in training."""
    target = saved.job.data.target_column
    classes = saved.encoders.vocabularies[target]
    dtype = pa.string() if target in saved.card.formats.text_labels else infer_label_type(classes, is_id=True)
    columns = {"prediction": classes.cast(dtype).take(probabilities.argmax(axis=1))}
    return columns | {f"probability_{name}": probabilities[:, code] for code, name in enumerate(classes.to_pylist())}
