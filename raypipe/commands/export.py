"""`export`: the model in its own library's format."""

from raypipe.errors import InputError
from raypipe.models.ensemble.settings import ENSEMBLE
from raypipe.models.kind import write_exports
from raypipe.models.saved import SavedModel
from raypipe.storage.location import Location
from raypipe.storage.run_folder import RunFolder


def export(run: RunFolder) -> Location:
    """Write the model's files for other programs, and return the main one."""
    saved = SavedModel.load(run.final_model())
    if saved.job.model.kind == ENSEMBLE:
        raise InputError("An ensemble has no export. Export its members, and take the weights from its ensemble.json.")
    files = write_exports(saved, run.root)
    if not files:
        raise InputError(
            f"A model of the kind {saved.job.model.kind} has no export. Take its state dict "
            f"from {(run.final_model() / 'weights.safetensors').shown()}."
        )
    return files[0]
