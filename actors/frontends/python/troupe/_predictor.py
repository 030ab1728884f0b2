"""Runs an ONNX model on arrays."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from . import _native
from ._calls import finish
from ._closing import Closing
from ._memory import MemoryScope, scope_for
from ._native import Call
from ._native import Predictor as NativePredictor
from ._runtime import Runtime

if TYPE_CHECKING:
    from typing import Protocol

    from numpy.typing import ArrayLike, NDArray

    class SupportsDLPack(Protocol):
        def __dlpack_device__(self) -> Any: ...

    Inputs = Mapping[str, ArrayLike | SupportsDLPack]
    Outputs = dict[str, NDArray[Any]]
    ModelFile = str | os.PathLike[str] | bytes | bytearray | memoryview


class Port(NamedTuple):
    """One of a model's inputs or outputs.

    `dtype` is a name such as "float32". `shape` has each axis's length or, if that is open, the
    axis's name or `None`. It is itself `None` if the model leaves the rank open.
    """

    name: str
    dtype: str
    shape: tuple[int | str | None, ...] | None


class Predictor(Closing):
    """Runs an ONNX model. Any number of threads and tasks may use it at once.

    Making one reads the model and compiles its plan, which serves inputs of every shape.

    Args:
        model: The path of an ONNX file, or the contents of one.
        device: "cpu", "cuda" or "cuda:N".
        max_in_flight: The most runs in progress at once. Further runs wait.
        max_concurrent_ops: The most ops that compute at once, over all runs.
        threads_per_op: The most threads that one op is split over.
        optimize: Folds constants, packs weights and fuses ops.
        name: Its session's name in `Runtime.snapshot()`.
        memory: The scope that counts its weights and working memory, and can close it.

    Attributes:
        inputs: The inputs that every run needs.
        optional_inputs: Those that have a default in the model, which a run may replace.
        outputs: The outputs, with the shapes that the file declares.
    """

    inputs: tuple[Port, ...]
    optional_inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    _native: _native.Predictor

    def __init__(
        self,
        model: ModelFile,
        *,
        device: str = "cpu",
        max_in_flight: int = 16,
        max_concurrent_ops: int | None = None,
        threads_per_op: int | None = None,
        optimize: bool = True,
        name: str = "session",
        memory: MemoryScope | None = None,
        runtime: Runtime | None = None,
    ) -> None:
        options = {
            "device": device,
            "max_in_flight": max_in_flight,
            "max_concurrent_ops": max_concurrent_ops,
            "threads_per_op": threads_per_op,
            "optimize": optimize,
            "name": name,
        }
        self._begin(self._load(model, scope_for(runtime, memory), options).wait())

    @classmethod
    async def async_load(
        cls,
        model: ModelFile,
        *,
        device: str = "cpu",
        max_in_flight: int = 16,
        max_concurrent_ops: int | None = None,
        threads_per_op: int | None = None,
        optimize: bool = True,
        name: str = "session",
        memory: MemoryScope | None = None,
        runtime: Runtime | None = None,
    ) -> Self:
        """`Predictor(model, ...)`, for asyncio. Cancelling the task cancels the load."""
        options = {
            "device": device,
            "max_in_flight": max_in_flight,
            "max_concurrent_ops": max_concurrent_ops,
            "threads_per_op": threads_per_op,
            "optimize": optimize,
            "name": name,
        }
        self = cls.__new__(cls)
        self._begin(await finish(self._load(model, scope_for(runtime, memory), options)))
        return self

    def run(self, inputs: Inputs) -> Outputs:
        """Takes an array for each input, and gives one for each output, in the model's order.

        The inputs are read in place, so they must not change during the call. The outputs are
        yours to change.
        """
        return self._native.run(inputs if type(inputs) is dict else as_dict(inputs)).wait()

    async def async_run(self, inputs: Inputs) -> Outputs:
        """`run`, for asyncio. Cancelling the task cancels the run."""
        return await finish(self._native.run(inputs if type(inputs) is dict else as_dict(inputs)))

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(p.name for p in side) for side in (self.inputs, self.outputs))
        return f"<troupe.Predictor: ({inputs}) -> ({outputs}){', closed' if self.closed else ''}>"

    def _load(
        self, model: ModelFile, scope: MemoryScope, options: dict[str, Any]
    ) -> Call[NativePredictor]:
        self._scope = scope
        self._path: bytes | None = None
        if isinstance(model, bytes | bytearray | memoryview):
            return NativePredictor.parse(scope.runtime._native, scope._native, model, options)
        if not isinstance(model, str | os.PathLike):
            raise TypeError(f"model must be a path or bytes, not {type(model).__name__}")
        path = os.fsencode(model)
        if b"\0" in path:
            raise ValueError("the model's path has a null character")
        self._path = path if os.path.isabs(path) else os.path.join(os.getcwdb(), path)
        return NativePredictor.load(scope.runtime._native, scope._native, path, options)

    def _begin(self, native: NativePredictor) -> None:
        self._native = native
        self.inputs, self.optional_inputs, self.outputs = (
            tuple(
                Port(name, dtype, None if shape is None else tuple(shape))
                for name, dtype, shape in ports
            )
            for ports in native.ports()
        )
        self._scope._adopt(self)


def as_dict(inputs: Inputs) -> dict[str, Any]:
    if not isinstance(inputs, Mapping):
        raise TypeError(f"inputs must be a dict from names to arrays, not {type(inputs).__name__}")
    return dict(inputs)


def scope_beside(
    predictor: Predictor, runtime: Runtime | None, memory: MemoryScope | None
) -> MemoryScope:
    """The scope of an object that uses `predictor`, which is by default the predictor's own."""
    if not isinstance(predictor, Predictor):
        raise TypeError(f"predictor must be a troupe.Predictor, not {type(predictor).__name__}")
    scope = predictor._scope if runtime is None and memory is None else scope_for(runtime, memory)
    if scope.runtime is not predictor._scope.runtime:
        raise ValueError("the predictor is of another runtime")
    return scope if memory is not None else predictor._scope
