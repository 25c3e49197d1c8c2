"""Finds the earlier run that `train.init_from` names, and takes over its encoders."""

import pyarrow as pa

from raypipe.dataset.encoders import Encoders, labels_not_in
from raypipe.dataset.target.profile import TargetProfile
from raypipe.errors import InputError
from raypipe.job import Job
from raypipe.storage.location import Location
from raypipe.storage.run_folder import RunFolder, has_model


def parent_model(job: Job) -> Location | None:
    """Find the folder of the model that the job starts from, or return None if it starts from no model.

    A run that has begun uses its own copy of that model, so the earlier run may be deleted.
    """
    if job.train.init_from is None:
        return None
    own = RunFolder.of(job)
    if own.checkpoints.children() or own.model.children():
        if not has_model(own.parent_model):
            raise InputError(
                f"The run in {own.root.shown()} has begun without train.init_from. Start a new one with name=ANOTHER."
            )
        return own.parent_model
    parent = RunFolder(Location.of(job.train.init_from).with_keys_of(own.root))
    if not has_model(parent.model):
        raise InputError(
            f"train.init_from: there is no trained model in {parent.root.shown()}. Give a finished run's folder."
        )
    return parent.final_model()


def inherited_encoders(job: Job) -> Encoders | None:
    """Read the encoders of the model that the job starts from, if there is one."""
    folder = parent_model(job)
    return Encoders.from_json((folder / "encoders.json").read()) if folder else None


def extend_encoders(inherited: Encoders | None, fitted: Encoders) -> Encoders:
    """Add the labels that are new in `fitted` to the inherited encoders, where they get the next codes.

    The inherited scalers and codes stay, because the weights were trained for them.
    """
    if inherited is None:
        return fitted
    if list(inherited.scalers) != list(fitted.scalers):
        column = min(set(inherited.scalers) ^ set(fitted.scalers), default="their order")
        raise InputError(f"The run of train.init_from has other inputs or targets: see {column!r}. Use the same.")
    vocabularies = {}
    for name, labels in fitted.vocabularies.items():
        known = inherited.vocabularies[name]
        vocabularies[name] = pa.concat_arrays([known, labels_not_in(labels, known)])
    profile = inherited.profile
    if profile and fitted.profile:  # which values the target takes is for the new data to say
        pairs = zip(profile.by_target(), fitted.profile.by_target(), strict=True)
        fresh = {"lowest", "count_unit", "recurring_jump"}
        profile = TargetProfile.join([old.model_copy(update=new.model_dump(include=fresh)) for old, new in pairs])
    return Encoders(vocabularies, inherited.scalers, inherited.target_scalers, profile)
