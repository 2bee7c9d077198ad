"""The one way in which kernels are compiled."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])


class _MachineCode(FunctionCache):
    """Numba's cache, which here is quick to open and never fatal.

    Before it looks in its cache Numba readies its whole compiler and imports SciPy, which takes as
    long as scoring an embryo. Finished machine code needs only the memory runtime.
    """

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        with suppress(OSError):
            return self._load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):
            super().save_overload(sig, data)


def _compile(function: Function, **options: Any) -> Function:
    options |= {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    compiled: Any = numba.njit(**options)(function)
    # With neither the package's folder nor the user's cache writable, each run compiles anew.
    with suppress(RuntimeError):
        compiled._cache = _MachineCode(function)
    return cast(Function, compiled)


def kernel(function: Function) -> Function:
    """Compile on first use, keep the machine code on disk, and release the GIL while running."""
    return _compile(function)


def vector_kernel(function: Function) -> Function:
    """A `kernel` whose floating-point sums may be reordered, so that they use vector instructions."""
    return _compile(function, fastmath={"reassoc", "contract", "nsz", "arcp"})
