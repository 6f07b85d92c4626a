"""Data-parallel training of PyTorch modules on MPI.

result = lockstep.fit(model, train_set, val_data=val_set, epochs=5, out="runs/a")
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lockstep._commands import FitResult, Stopped, evaluate, fit, predict
    from lockstep._job import rank, size
    from lockstep._native import Error, InputError

__all__ = [
    "Error",
    "FitResult",
    "InputError",
    "Stopped",
    "evaluate",
    "fit",
    "predict",
    "rank",
    "size",
]

_HOMES = {"Error": "_native", "InputError": "_native", "rank": "_job", "size": "_job"}


# Every import of PyTorch imports this package, so nothing is loaded before it is used.
def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("lockstep._native").version()
    if name not in __all__:
        raise AttributeError(f"module 'lockstep' has no attribute {name!r}")
    return getattr(importlib.import_module(f"lockstep.{_HOMES.get(name, '_commands')}"), name)


def __dir__() -> list[str]:
    return __all__
