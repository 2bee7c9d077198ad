"""The one way in which kernels are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def _compile(function: Function, **options: Any) -> Function:
    return cast(Function, numba.njit(nogil=True, cache=True, error_model="numpy", **options)(function))


def kernel(function: Function) -> Function:
    """Compile on first use, keep the machine code on disk, and release the GIL while running."""
    return _compile(function)


def vector_kernel(function: Function) -> Function:
    """A `kernel` whose floating-point sums may be reordered, so that they use vector instructions."""
    return _compile(function, fastmath={"reassoc", "contract", "nsz", "arcp"})
