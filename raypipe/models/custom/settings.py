"""The settings of `model.kind: package.module:Class`, which trains the user's own LightningModule."""

from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, ConfigDict, JsonValue
from typing_extensions import override

from raypipe.job import code
from raypipe.job.data import DataSettings, Layout
from raypipe.job.model import ModelSettings, Quantiles
from raypipe.job.train import TrainSettings
from raypipe.job.window import WindowSettings

Name = Annotated[str, BeforeValidator(code.name_and_register)]


class Settings(ModelSettings):
    """Names the user's class and transform. Keys that raypipe does not know are the arguments of the class."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, JsonValue]

    kind: Name
    transform: Name | None = None
    quantiles: Quantiles | None = None

    layouts: ClassVar[tuple[Layout, ...]] = ("long", "wide", "rows", "table")

    # The class and the function, by name, if they were given as objects. Each job keeps its own, since another job may
    # give another object the same name.
    _objects: dict[str | None, Any] = {}

    @override
    def model_post_init(self, _: Any) -> None:
        self._objects = {name: code.registered_object(name) for name in (self.kind, self.transform)}

    @override
    def as_given(self) -> dict[str, Any]:
        settings = self.model_dump(exclude={"kind", "transform"})
        settings["kind"] = self._objects.get(self.kind) or self.kind
        settings["transform"] = self._objects.get(self.transform) or self.transform
        return settings

    def __getstate__(self) -> dict[Any, Any]:
        """Pickle code from a script or notebook along with the job, since other processes cannot import it."""
        names = {"model.kind": self.kind}
        if self.transform:
            names["model.transform"] = self.transform
        return super().__getstate__() | {"code": code.pickle_user_code(names), "__pydantic_private__": {"_objects": {}}}

    def __setstate__(self, state: dict[Any, Any]) -> None:
        code.receive_user_code(state["code"])
        super().__setstate__(state)

    @override
    def check(self, data: DataSettings, window: WindowSettings, train: TrainSettings) -> None:
        if self.quantiles and data.layout == "table":
            raise ValueError("A table gets one prediction for each target. Remove model.quantiles.")
