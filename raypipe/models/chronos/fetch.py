"""Reads the files of `model.pretrained`, from a folder or from the Hugging Face Hub."""

from pathlib import Path

from raypipe.errors import InputError
from raypipe.models.chronos.config import CONFIG_FILE, WEIGHTS_FILE
from raypipe.models.chronos.settings import is_hub_name
from raypipe.storage.location import Location


def read_model_file(pretrained: str, name: str) -> bytes:
    """Read one of the model's files. Raises InputError if it cannot be had."""
    return _download(pretrained, name) if is_hub_name(pretrained) else _read_from_folder(Location.of(pretrained), name)


def _read_from_folder(folder: Location, name: str) -> bytes:
    try:
        (folder / name).require_answer()
        return (folder / name).read()
    except OSError:
        raise InputError(
            f"model.pretrained: cannot read {(folder / name).shown()}. Give a folder with {CONFIG_FILE} and "
            f"{WEIGHTS_FILE}, or a name on the Hugging Face Hub, such as amazon/chronos-2."
        ) from None


def _download(repository: str, name: str) -> bytes:
    """The Hub's client keeps the file in its cache on this machine, and takes it from there when it is offline."""
    from huggingface_hub import hf_hub_download

    if (Path(repository) / CONFIG_FILE).is_file():
        raise InputError(
            f"model.pretrained: {repository} is a folder here, but has the form of a name on the Hugging Face Hub. "
            f"Write ./{repository} for the folder."
        )
    try:
        return Path(hf_hub_download(repository, name)).read_bytes()
    except Exception as error:  # the client's own errors and those of its HTTP library have no other base in common
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(
            f"model.pretrained: cannot get {name} of {repository} from the Hugging Face Hub ({cause}). "
            "Check the name and the connection, or give a folder that has the model, such as ./my/model."
        ) from None
