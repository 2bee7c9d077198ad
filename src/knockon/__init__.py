"""Predict the knock-on effects of a gene knockout, and score such predictions."""

import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from knockon._version import __version__
from knockon.errors import InputError

if TYPE_CHECKING:
    from knockon import plot, simulate
    from knockon.audit import audit
    from knockon.backtest import backtest
    from knockon.benchmark import Benchmark, score
    from knockon.compare import compare
    from knockon.de import de
    from knockon.entries import check, pack
    from knockon.predict import Knockout, explain, predict
    from knockon.result import Result

__all__ = [
    "Benchmark",
    "InputError",
    "Knockout",
    "Result",
    "__version__",
    "audit",
    "backtest",
    "check",
    "compare",
    "de",
    "explain",
    "pack",
    "plot",
    "predict",
    "score",
    "simulate",
]

_HOMES = {
    "Benchmark": "benchmark",
    "Knockout": "predict",
    "Result": "result",
    "audit": "audit",
    "backtest": "backtest",
    "check": "entries",
    "compare": "compare",
    "de": "de",
    "explain": "predict",
    "pack": "entries",
    "predict": "predict",
    "score": "benchmark",
}


class _Package(ModuleType):
    """Imports each public name on first use, so that `import knockon` and `--help` answer at once."""

    def __getattr__(self, name: str) -> Any:
        if name in _HOMES:
            return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        if name in __all__:
            return import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        # Importing the module `knockon.predict` must not hide the function of the same name.
        if not (name in _HOMES and isinstance(value, ModuleType)):
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return __all__


sys.modules[__name__].__class__ = _Package
