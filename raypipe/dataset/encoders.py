"""Fits and applies vocabularies and scalers. Each bucket's training rows are summarised, and the summaries merged."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raypipe import limits
from raypipe.dataset.gather import MAX_BUCKETS
from raypipe.dataset.moments import Moments
from raypipe.dataset.panel import Panel
from raypipe.dataset.series import Labels
from raypipe.dataset.target.profile import TargetProfile
from raypipe.hashing import hash_range
from raypipe.job.inputs import Inputs
from raypipe.sources.findings import Findings

Scaler = tuple[float, float]  # mean, deviation


@dataclass(frozen=True)
class Encoders:
    """Turns a model's inputs into numbers: labels into codes, and reals into standardised values."""

    vocabularies: dict[str, pa.Array]  # a label's code is its position + 1, and any other label has the code 0
    scalers: dict[str, Scaler]
    target_scalers: tuple[Scaler, Scaler]  # for the target's centre and scale, when those are used as inputs
    profile: TargetProfile | None = None

    @property
    def typical_scale(self) -> float:
        """The scale of a typical series' target, in the user's units, or 1 for data without a profile."""
        return self.profile.typical_target[1] if self.profile else 1.0

    def codes(self, name: str, labels: Labels) -> np.ndarray:
        """Encode the labels of the column `name`. A missing or unknown label gets the code 0."""
        positions = pc.index_in(labels.values, self.vocabularies[name]).fill_null(-1).to_numpy()
        code_of_value = np.append(positions + 1, 0).astype(np.int32)  # a missing label, -1, takes the last entry
        return code_of_value[labels.codes]

    def scaled(self, name: str, values: np.ndarray) -> np.ndarray:
        """Standardise the values of the column `name`. A missing value becomes 0, which stands for the mean."""
        mean, deviation = self.scalers[name]
        standardised = np.nan_to_num((values - mean) / deviation, nan=0.0)
        return standardised.clip(-limits.MAX_STANDARDISED_VALUE, limits.MAX_STANDARDISED_VALUE).astype(np.float32)

    def with_profile(self, profile: TargetProfile) -> "Encoders":
        """Add the profile, and measure the target's centre and scale against its typical ones."""
        center, scale = profile.typical_level
        return replace(self, target_scalers=((center, scale), (0.0, scale)), profile=profile)

    def by_target(self) -> list["Encoders"]:
        """Return the encoders for each target of series, with its own profile and `target_scalers`."""
        if self.profile is None or not self.profile.others:
            return [self]
        return [self.with_profile(profile) for profile in self.profile.by_target()]

    def to_json(self) -> bytes:
        """Serialise the encoders, to store them with a cache or a model."""
        vocabularies = {name: labels.to_pylist() for name, labels in self.vocabularies.items()}
        content = {"vocabularies": vocabularies, "scalers": self.scalers, "target_scalers": self.target_scalers}
        profile = {"profile": self.profile.model_dump()} if self.profile else {}
        return json.dumps(content | profile).encode()

    @classmethod
    def from_json(cls, text: bytes) -> "Encoders":
        """Restore the encoders that `to_json` serialised."""
        content = json.loads(text)
        center, scale = content["target_scalers"]
        return cls(
            {name: pa.array(labels, pa.large_string()) for name, labels in content["vocabularies"].items()},
            {name: tuple(scaler) for name, scaler in content["scalers"].items()},
            (tuple(center), tuple(scale)),
            TargetProfile(**content["profile"]) if "profile" in content else None,
        )


@dataclass(frozen=True)
class EncoderSummary:
    """Holds what `fit_encoders` needs to know of one part of the data."""

    labels: dict[str, pa.Array]
    reals: dict[str, Moments]
    target_scales: tuple[Moments, Moments]  # of the series' centres, and of their scales
    untrained_labels: dict[str, pa.Array]  # those that this part has only outside its training rows


def labels_not_in(labels: pa.Array, others: pa.Array) -> pa.Array:
    """Return the labels that `others` does not have, in their order."""
    return labels.filter(pc.invert(pc.is_in(labels, others)))


def report_unseen_labels(found: Iterable[dict[str, pa.Array]], encoders: Encoders) -> Findings:
    """Report the labels that are in no vocabulary. `found` has the labels of each part of the data, by column."""
    parts_by_column = defaultdict(list)
    for labels_by_column in found:
        for name, labels in labels_by_column.items():
            parts_by_column[name].append(labels)
    findings = Findings()
    for name, parts in parts_by_column.items():
        unseen = labels_not_in(pc.unique(pa.concat_arrays(parts)), encoders.vocabularies[name])
        findings.note("unseen_label", len(unseen), name, f"such as {pc.min(unseen).as_py()!r:.60}")
    return findings


def summarize_panel(panel: Panel, inputs: Inputs, is_training: np.ndarray, scales: np.ndarray) -> EncoderSummary:
    """Summarise the panel's training rows, which the mask `is_training` marks, for `fit_encoders`.

    `scales` is [series, (centre, scale)], and NaN for a series that has no scale of its own. Only
    `data.target_version: 1` keeps their summary, so that of several targets is left empty.
    """
    if scales.ndim > 2:
        scales = np.full(scales.shape[:2], np.nan)
    positions = np.flatnonzero(is_training)
    series_of_row = panel.layout.series[positions]
    # Moments are kept by slots, which are fixed hash ranges, so that rounding does not depend on the bucket count.
    slots, slot_of_series = np.unique(hash_range(panel.keys["hash"].to_numpy(), MAX_BUCKETS), return_inverse=True)
    slot_of_row = slot_of_series[series_of_row]
    rows_per_series = np.bincount(series_of_row, minlength=len(scales))

    def moments_by_slot(values: np.ndarray) -> Moments:
        return Moments.by_group(values, slot_of_row, len(slots))

    def training_indices(name: str) -> np.ndarray:
        if name in inputs.static_categoricals:
            return np.flatnonzero(rows_per_series)
        if name in inputs.static_reals:
            return series_of_row  # the value of a series counts once for each of its training rows
        return positions

    labels = {name: panel.labels[name][training_indices(name)].distinct() for name in inputs.categoricals}
    return EncoderSummary(
        labels=labels,
        untrained_labels={name: labels_not_in(panel.labels[name].values, seen) for name, seen in labels.items()},
        reals={name: moments_by_slot(panel.reals[name][training_indices(name)]) for name in inputs.reals},
        target_scales=(moments_by_slot(scales[series_of_row, 0]), moments_by_slot(scales[series_of_row, 1])),
    )


def fit_encoders(summaries: Iterable[EncoderSummary]) -> Encoders:
    """Fit the encoders to all the data by merging the summaries of all buckets, which must come in order."""
    vocabularies: dict[str, pa.Array] = {}
    reals: dict[str, list[Moments]] = {}
    centers, scales = [], []
    for summary in summaries:
        for name, labels in summary.labels.items():
            known = vocabularies.get(name, labels[:0])
            vocabularies[name] = pc.unique(pa.concat_arrays([known, labels]))
        for name, moments in summary.reals.items():
            reals.setdefault(name, []).append(moments)
        centers.append(summary.target_scales[0])
        scales.append(summary.target_scales[1])
    return Encoders(
        {name: labels.sort() for name, labels in vocabularies.items()},
        {name: Moments.concatenate(parts).overall_scaler() for name, parts in reals.items()},
        (Moments.concatenate(centers).overall_scaler(), Moments.concatenate(scales).overall_scaler()),
    )
