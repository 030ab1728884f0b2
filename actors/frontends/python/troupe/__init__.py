"""troupe trains agents, runs ONNX models and writes TensorBoard logs, on one set of threads."""

from typing import TYPE_CHECKING

from . import _process as _process

# The library is loaded when one of its names is first used, which takes a few milliseconds.
# `troupe.rl` is loaded apart from the rest, since it imports Gymnasium.
if TYPE_CHECKING:
    from . import rl as rl
    from ._exports import *  # noqa: F403
    from ._exports import __version__ as __version__
else:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name == "rl":
            with _process.loading:
                return import_module("troupe.rl")
        if not name.startswith("_") or name in ("__all__", "__version__"):
            with _process.loading:
                exports = import_module("troupe._exports")
            names = ["__all__", "__version__", *exports.__all__]
            globals().update({each: getattr(exports, each) for each in names})
            if name in names:
                return globals()[name]
        raise AttributeError(f"module 'troupe' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*__getattr__("__all__"), "rl", *globals()})
