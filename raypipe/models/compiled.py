"""Compiling with numba, which needs no compiler on the machine."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function, *signature: Any, **options: Any) -> Function:
    """Or loaded from what an earlier process compiled."""
    try:
        return cast(Function, numba.njit(*signature, cache=True, **options)(function))
    except (RuntimeError, OSError):  # there is no folder to keep it in
        return cast(Function, numba.njit(*signature, **options)(function))
