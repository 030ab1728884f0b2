"""The runtime, and the one that objects share by default."""

from __future__ import annotations

import operator
import os
from _thread import RLock  # The module threading would add a sixth to the time of loading.
from typing import TYPE_CHECKING, Self

from ._native import ActorSnapshot, Error, GpuInfo
from ._native import Runtime as NativeRuntime

if TYPE_CHECKING:
    from ._memory import Members, MemoryScope


class Runtime:
    """The threads on which troupe works, and the root of its tree of actors.

    Objects that are given no runtime share `default_runtime()`. An object keeps its runtime alive,
    and a runtime stops by itself when nothing refers to it, or when Python exits. It may be used
    from any thread, but not from a forked child.

    Args:
        threads: How many threads compute. By default, `TROUPE_THREADS` or else as many as the
            process was granted CPUs, by its affinity, its cgroup or a batch system.
        allow_tf32: Lets GPUs round the operands of float32 products to 11 significant bits.
    """

    def __init__(self, threads: int | None = None, *, allow_tf32: bool = False) -> None:
        if threads is not None and not 1 <= operator.index(threads) < 2**31:
            raise ValueError(f"a runtime cannot have {threads} threads")
        native = NativeRuntime.start(threads or 0, bool(allow_tf32))
        self._open: NativeRuntime | None = native
        self._budget = (native.threads, native.threads_source)
        self._isa = native.isa
        self._members: Members = {}

    @property
    def _native(self) -> NativeRuntime:
        native = self._open
        if native is None:
            error = Error("the runtime is closed")
            error.code = "closed"
            raise error
        return native

    @property
    def threads(self) -> int:
        """How many threads run actors and kernels."""
        return self._budget[0]

    @property
    def threads_source(self) -> str:
        """What decided `threads`: "option", "affinity", "cgroup v2" or a variable's name, say."""
        return self._budget[1]

    @property
    def isa(self) -> str:
        """The kernels in use: "avx512", "avx2" or "baseline"."""
        return self._isa

    @property
    def closed(self) -> bool:
        """Whether `close` has been called."""
        return self._open is None

    def gpus(self) -> list[GpuInfo]:
        """The GPUs that troupe can use. This starts NVIDIA's driver, if there is one."""
        return self._native.gpus()

    def snapshot(self) -> ActorSnapshot:
        """The live tree of actors, which prints as text. It works even if every thread is busy."""
        return self._native.snapshot()

    def memory(self, device: str = "cpu") -> MemoryScope:
        """The scope of all that this runtime has allocated on "cpu", "cuda" or "cuda:N"."""
        from ._memory import MemoryScope

        return MemoryScope._root(self, device)

    def close(self) -> None:
        """Cancels all work, finishes writing the logs, and ends the threads.

        The runtime's objects then raise `troupe.Error`. It is safe to repeat.
        """
        native = self._open
        if native is None:
            return
        try:
            native.stop().wait()
        except Error as error:
            if error.code != "unavailable":  # In a forked child, there is nothing to stop.
                raise
        self._open = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = "closed" if self.closed else f"{self.threads} threads ({self.threads_source})"
        return f"<troupe.Runtime: {state}>"


_default: Runtime | None = None
_default_lock = RLock()


def default_runtime() -> Runtime:
    """The runtime of all objects that are given none.

    It starts on the first call. A forked child gets a new one, and so does a caller that has
    closed it.
    """
    global _default
    with _default_lock:
        if _default is None or _default.closed:
            _default = Runtime()
        return _default


def or_default(runtime: Runtime | None) -> Runtime:
    """The runtime that an object uses when it is given `runtime`."""
    if runtime is None:
        return default_runtime()
    if not isinstance(runtime, Runtime):
        raise TypeError(f"runtime must be a troupe.Runtime, not {type(runtime).__name__}")
    return runtime


def _forget_default() -> None:
    global _default, _default_lock
    _default_lock = RLock()
    _default = None


os.register_at_fork(after_in_child=_forget_default)
