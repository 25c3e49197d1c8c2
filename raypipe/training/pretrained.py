"""The start of a run from published weights. They become its checkpoint of step 0, from which the workers resume."""

from raypipe.console import Console
from raypipe.dataset.inheritance import parent_model
from raypipe.dataset.packing import Arrays
from raypipe.errors import InputError
from raypipe.job import Job
from raypipe.models.kind import kind_of
from raypipe.models.pretrained import PretrainedKind
from raypipe.models.saved import SavedModel
from raypipe.storage.run_folder import RunFolder
from raypipe.training.checkpoints import Checkpoint


def require_steps_or_weights(job: Job) -> None:
    """Refuse `train.max_steps: 0` for a kind that would then forecast with random weights."""
    if job.train.is_zero_shot and not isinstance(kind_of(job), PretrainedKind):
        raise InputError(
            f"train.max_steps: 0 is for a pretrained model, and model.kind: {job.model.kind} must be trained. "
            "Raise it, or use model.kind: chronos."
        )


def find_first_weights(job: Job, checkpoint: Checkpoint | None, steps_done: int, console: Console) -> Arrays:
    """Get the weights that a new run of a pretrained kind begins with. For any other run the result is empty.

    `checkpoint` is the run's newest, and `steps_done` is from its summary, for a run whose checkpoints were deleted.
    Raises InputError if the job does not suit the model, also when it resumes.
    """
    kind = kind_of(job)
    if not isinstance(kind, PretrainedKind):
        return {}
    if job.train.is_zero_shot and (checkpoint.state.progress.step if checkpoint else steps_done):
        raise InputError(
            f"The run in {RunFolder.of(job).root.shown()} is fine-tuned, and train.max_steps is 0. Raise that to "
            "resume it, or start a new run with name=ANOTHER."
        )
    if checkpoint:
        kind.require_suitable_weights(checkpoint.weights)
        return {}
    parent = parent_model(job)
    weights = SavedModel.load(parent, hashes=(0, 0)).weights if parent else kind.fetch_weights()
    kind.require_suitable_weights(weights)
    unused = ", ".join(map(repr, kind.unused_columns()))
    if unused:
        console.warn(f"model.kind: {job.model.kind} cannot use these inputs, and forecasts without them: {unused}.")
    return weights
