"""The runtime, and the one that objects share by default."""

from __future__ import annotations

import threading

from . import _native


class Runtime:
    """The threads on which troupe works."""

    def __init__(self, threads: int | None = None) -> None:
        self._native = _native.Runtime(threads or 0)

    @property
    def threads(self) -> int:
        """How many threads run actors and kernels."""
        return self._native.threads


_default: Runtime | None = None
_default_lock = threading.Lock()


def default_runtime() -> Runtime:
    """The runtime of all objects that are given none. It starts on the first call."""
    global _default
    with _default_lock:
        if _default is None:
            _default = Runtime()
        return _default
