"""A Lightning callback or logger in a job: its class and its arguments, spelt as in Lightning's own config files."""

import inspect
import re
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, JsonValue, model_validator

from raypipe.errors import InputError, suggest
from raypipe.job import code
from raypipe.job.values import as_list
from raypipe.storage.location import without_secrets

_SECRET_NAME = re.compile(
    r"(^|[._-])((api|access|account|private)[_-]?key|token|secret|password|passwd|credentials?|auth|authorization)$",
    re.IGNORECASE,
)
_FORM = "{class_path: package.module.Class, init_args: {name: value}}"


def without_credentials(value: Any) -> Any:
    """Copy JSON content, without the credentials in URIs and without keys such as `api_key` or `password`."""
    if isinstance(value, dict):
        return {key: without_credentials(item) for key, item in value.items() if not _SECRET_NAME.search(key)}
    if isinstance(value, list):
        return [without_credentials(item) for item in value]
    if isinstance(value, str):
        return re.sub(r"\w[\w+.-]*://\S+", lambda uri: _public_uri(uri[0]), value)
    return value


def _public_uri(uri: str) -> str:
    if uri.startswith(("http://", "https://")):  # in which a user's name alone may be a token
        uri = re.sub(r"://[^/]*@", "://", uri)
    try:
        return without_secrets(uri)
    except InputError:  # it is not clear where the credentials end
        return uri.partition("://")[0] + "://***"


class Component(BaseModel):
    """Names a class and its arguments. `class_path` may also be the bare name of one of Lightning's own classes."""

    class_path: str
    init_args: dict[str, JsonValue] = {}

    @model_validator(mode="before")
    @classmethod
    def _accept_short_forms(cls, value: Any) -> Any:
        if isinstance(value, str | type):
            value = {"class_path": value}
        if not isinstance(value, dict):
            raise ValueError(
                f"got an object of type {type(value).__name__}, which a run cannot store. "
                f"Give its class and arguments, as in {_FORM}."
            )
        if "class_path" not in value or set(value) - set(cls.model_fields):
            raise ValueError(f"an entry has the keys {', '.join(map(str, value))}. Write it as {_FORM}.")
        path = value["class_path"]
        if isinstance(path, type):
            path = code.name_and_register(path)
        elif not isinstance(path, str) or not re.fullmatch(r"\w+(\.\w+)*(:[\w.<>]+)?", path):
            raise ValueError(f"{path!r} is not the name of a class, such as package.module.Class.")
        return {"class_path": path, "init_args": value.get("init_args") or {}}

    def load_class(self, setting: str, package: str, base_name: str) -> type:
        """Import the class, which must descend from one called `base_name`. A bare name is looked up in `package`."""
        name = self._qualified_name
        if name is None:
            own_classes = code.load(f"{package}:__all__", setting)
            if self.class_path not in own_classes:
                advice = suggest(self.class_path, own_classes, "classes")
                raise InputError(
                    f"{setting}: Lightning has no {self.class_path}. {advice} Name your own as package.module.Class."
                )
            name = f"{package}:{self.class_path}"
        found = code.load(name, setting)
        if not code.descends_from(found, base_name):
            raise InputError(f"{setting} names {self.class_path}, which is no Lightning {base_name}. Subclass that.")
        return found

    def require_fitting_arguments(self, found: type, setting: str, defaults: dict[str, Any] | None = None) -> None:
        """Raise InputError unless the class takes `init_args`."""
        try:
            inspect.signature(found).bind(**(defaults or {}) | self.init_args)
        except TypeError as error:
            raise InputError(f"{setting}: cannot make a {self.class_path}: {error}. Correct its init_args.") from None

    @property
    def _qualified_name(self) -> str | None:
        if ":" in self.class_path:
            return self.class_path
        module, _, name = self.class_path.rpartition(".")
        return f"{module}:{name}" if module else None

    def __repr_args__(self) -> list[tuple[str, Any]]:
        return list(without_credentials(self.model_dump()).items())

    def __getstate__(self) -> dict[Any, Any]:
        """Pickle a class from a script or notebook along with the job, since other processes cannot import it."""
        names = {"class_path": self._qualified_name} if self._qualified_name else {}
        return super().__getstate__() | {"code": code.pickle_user_code(names)}

    def __setstate__(self, state: dict[Any, Any]) -> None:
        code.receive_user_code(state["code"])
        super().__setstate__(state)


Components = Annotated[list[Component], BeforeValidator(as_list)]
