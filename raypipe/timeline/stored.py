"""The type under which a document stores any kind of time grid."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, SerializeAsAny, TypeAdapter

from raypipe.timeline.fiscal import FiscalLabelGrid, FiscalPeriodGrid
from raypipe.timeline.grid import TimeGrid
from raypipe.timeline.observed import ObservedGrid
from raypipe.timeline.offsets import OffsetGrid, OpeningGrid
from raypipe.timeline.regular import RegularGrid

_AnyGrid = RegularGrid | OffsetGrid | OpeningGrid | FiscalPeriodGrid | FiscalLabelGrid | ObservedGrid
_BY_UNIT: TypeAdapter[Any] = TypeAdapter(Annotated[_AnyGrid, Field(discriminator="unit")])

StoredGrid = Annotated[SerializeAsAny[TimeGrid], BeforeValidator(lambda stored: _BY_UNIT.validate_python(stored))]
