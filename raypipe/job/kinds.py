"""The registry of model kinds: from the value of `model.kind` to the class that implements it.

Kinds are plug-ins, and are loaded by name. So this package imports none of them, although it needs their settings.
"""

import pkgutil
from functools import cache
from importlib.metadata import entry_points
from importlib.resources import files
from typing import Any

from raypipe.errors import suggest
from raypipe.job.model import ModelSettings

ENTRY_POINT_GROUP = "raypipe.kinds"
_CUSTOM_KIND = "custom"  # the folder of the kind that runs a user's LightningModule


@cache
def built_in_kinds() -> list[str]:
    """List the kinds that come with raypipe. Each is a folder in `raypipe/models` whose `kind.py` defines `Kind`."""
    folders = (files("raypipe") / "models").iterdir()
    names = {folder.name for folder in folders if (folder / "kind.py").is_file()}
    return sorted(names - {_CUSTOM_KIND})


def kind_class(kind: object) -> Any:
    """Find the subclass of `ModelKind` for this value of `model.kind`. Raises ValueError if there is none."""
    if isinstance(kind, type) or (isinstance(kind, str) and ":" in kind):
        kind = _CUSTOM_KIND
    elif kind not in built_in_kinds():
        return _load_installed_kind(str(kind))
    return pkgutil.resolve_name(f"raypipe.models.{kind}.kind:Kind")


def settings_class(kind: object, layout: str = "long") -> type[ModelSettings]:
    """Find the class of the `model` section for these values of `model.kind` and `data.layout`."""
    found: type[ModelSettings] = kind_class(kind).for_layout(layout).settings_class
    return found


@cache
def _load_installed_kind(name: str) -> Any:
    """Load a kind that another package has registered as an entry point."""
    installed = entry_points(group=ENTRY_POINT_GROUP)
    targets = sorted({entry_point.value for entry_point in installed.select(name=name)})
    if not targets:
        advice = suggest(name, [*built_in_kinds(), *sorted(installed.names)], "kinds")
        raise ValueError(f"there is no kind {name!r}. {advice} Name your own as package.module:Class.")
    if len(targets) > 1:
        raise ValueError(f"both {targets[0]} and {targets[1]} are installed as the kind {name!r}. Uninstall one.")
    try:
        found = installed[name].load()
    except (ImportError, AttributeError) as error:
        raise ValueError(
            f"cannot load the kind {name!r} from {targets[0]}: {error}. Install its package again."
        ) from None
    if not isinstance(getattr(found, "settings_class", None), type):
        raise ValueError(f"the kind {name!r} is {targets[0]}, which is no ModelKind. Correct its entry point.")
    return found
