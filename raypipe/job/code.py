"""Finding the user's classes and functions by names such as `package.module:Class`.

A job holds only the names. Code from a script or a notebook cannot be imported by its name, so this module keeps it
in a registry, and pickles it for other processes.
"""

import pickle
import re
import sys
from functools import reduce
from importlib import import_module
from pathlib import Path
from typing import Any

import cloudpickle

from raypipe.errors import InputError

# What the user gave as objects, by name. An entry from another process stays pickled, as bytes, until it is used.
_registry: dict[str, Any] = {}


def name_and_register(value: Any) -> Any:
    """Turn a setting's value into a name. A class or function is registered under its name, and text is checked."""
    if callable(value) and hasattr(value, "__qualname__"):
        name = f"{value.__module__}:{value.__qualname__}"
        _registry[name] = value
        return name
    if not isinstance(value, str) or not re.fullmatch(r"\w[\w.]*:[\w.<>]+", value):
        raise ValueError(f"{value!r} is not a name such as package.module:Name.")
    return value


def registered_object(name: str | None) -> Any:
    """Return the object that is registered under this name, or None if there is none or it is still pickled."""
    value = _registry.get(str(name))
    return None if isinstance(value, bytes) else value


def load(name: str, setting: str) -> Any:
    """Return the class or function of this name, from the registry or by import. `setting` is named in errors."""
    if isinstance(_registry.get(name), bytes):
        _registry[name] = pickle.loads(_registry[name])
    if name in _registry:
        return _registry[name]
    module, _, attributes = name.partition(":")
    if str(Path.cwd()) not in sys.path:  # as `python -m` does, and Ray for its workers
        sys.path.append(str(Path.cwd()))
    try:
        return reduce(getattr, attributes.split("."), import_module(module))
    except (ImportError, AttributeError, SyntaxError) as error:
        raise InputError(
            f"Cannot load {name}, which {setting} names: {error}. Put it in a module that is installed or lies in the "
            "working directory. On a cluster, bring that along with `ray job submit --working-dir .`."
        ) from None


def descends_from(value: Any, base_name: str) -> bool:
    """Check for a base class by its name, since `lightning` and `pytorch_lightning` each have their own."""
    return isinstance(value, type) and any(base.__name__ == base_name for base in value.__mro__)


def pickle_user_code(names: dict[str, str]) -> dict[str, bytes]:
    """Pickle the code that another process could not import. `names` has a name for each setting."""
    # Ray has a copy of cloudpickle, with which the user may have registered modules to send by value.
    dumps = sys.modules.get("ray.cloudpickle", cloudpickle).dumps
    pickled = {}
    for setting, name in names.items():
        if name in _registry or name.startswith("__main__:"):
            value = _registry.get(name) or load(name, setting)
            pickled[name] = value if isinstance(value, bytes) else dumps(value)
    return pickled


def receive_user_code(code: dict[str, bytes]) -> None:
    """Register what `pickle_user_code` made. It stays pickled until it is used, since loading it loads torch."""
    _registry.update(code)
