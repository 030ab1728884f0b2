"""Lists, limits and frees the memory of a runtime, or of some of its models."""

from __future__ import annotations

import operator
import weakref
from typing import TYPE_CHECKING, Self

from . import _native
from ._native import LiveTensor
from ._runtime import Runtime, or_default

if TYPE_CHECKING:
    from typing import Protocol

    class Closable(Protocol):
        def close(self) -> object: ...

    # A scope's place: its device's name, and then a unique object for each level of nesting.
    Lineage = tuple[object, ...]
    # A runtime's objects by their ids, each with the lineage of its scope.
    Members = dict[int, tuple[weakref.ref[Closable], Lineage]]


class MemoryScope:
    """Lists, limits and frees the memory of the objects that are made with `memory=scope`.

    That is their weights, caches and working memory, and the arrays that they have returned.
    Whatever a scope counts or frees includes the scopes nested in it, and `Runtime.memory()` is
    the outermost. Leaving a `with` block calls `release_all`. It may be used from any thread.

    Args:
        name: The last part of `path`.
        max_bytes: An allocation that would take `live_bytes` past this raises `OutOfMemoryError`.
    """

    _runtime: Runtime
    _native: _native.MemoryScope
    _lineage: Lineage

    def __init__(
        self, name: str = "scope", max_bytes: int | None = None, *, runtime: Runtime | None = None
    ) -> None:
        self._nest_in(or_default(runtime).memory(), name, max_bytes)

    def nest(self, name: str = "scope", max_bytes: int | None = None) -> MemoryScope:
        """Makes a scope inside this one."""
        inner = object.__new__(MemoryScope)
        inner._nest_in(self, name, max_bytes)
        return inner

    @property
    def runtime(self) -> Runtime:
        """The runtime whose memory this counts."""
        return self._runtime

    @property
    def path(self) -> str:
        """The name of the device and of each scope down to this one, joined by slashes."""
        return self._native.path

    @property
    def live_bytes(self) -> int:
        """The total size of what `tensors` lists."""
        return self._native.live_bytes

    @property
    def peak_bytes(self) -> int:
        """The highest value that `live_bytes` has had."""
        return self._native.peak_bytes

    def tensors(self) -> list[LiveTensor]:
        """Every allocation that is in use, the largest first."""
        return sorted(self._native.tensors(), key=lambda tensor: -tensor.bytes)

    def trim(self) -> None:
        """Frees the working memory that is kept for later runs. Every object stays usable."""
        self._native.trim()

    def release_all(self) -> None:
        """Closes the scope's objects, whoever else refers to them, and frees their memory.

        Their calls in flight are cancelled. An array that one has returned stays valid, and is
        counted until you drop it. The scope can be used again.
        """
        import contextlib

        with contextlib.ExitStack() as stack:  # The newest first, and all even if one raises.
            stack.callback(self.trim)
            for reference, lineage in self._runtime._members.copy().values():
                member = reference()
                if member is not None and lineage[: len(self._lineage)] == self._lineage:
                    stack.callback(member.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release_all()

    def __repr__(self) -> str:
        return f"<troupe.MemoryScope {self.path!r}>"

    @staticmethod
    def _root(runtime: Runtime, device: str) -> MemoryScope:
        if not isinstance(device, str):
            raise TypeError(f"device must be a str, not {type(device).__name__}")
        root = object.__new__(MemoryScope)
        root._runtime = runtime
        root._native = runtime._native.memory(device)
        root._lineage = (root.path,)
        return root

    def _nest_in(self, outer: MemoryScope, name: str, max_bytes: int | None) -> None:
        if not isinstance(name, str):
            raise TypeError(f"a scope's name must be a str, not {type(name).__name__}")
        if max_bytes is not None and not 0 <= operator.index(max_bytes) < 2**63:
            raise ValueError(f"max_bytes cannot be {max_bytes}")
        self._runtime = outer._runtime
        self._native = outer._native.nest(name, max_bytes)
        self._lineage = (*outer._lineage, object())

    def _adopt(self, member: Closable) -> None:
        """Makes `release_all` close `member`. It does not keep `member` alive."""
        members, key = self._runtime._members, id(member)
        members[key] = (weakref.ref(member, lambda _: members.pop(key, None)), self._lineage)


def scope_for(runtime: Runtime | None, memory: MemoryScope | None) -> MemoryScope:
    """The scope of an object that is given these two arguments. It names the runtime too."""
    if memory is None:
        return or_default(runtime).memory()
    if not isinstance(memory, MemoryScope):
        raise TypeError(f"memory must be a troupe.MemoryScope, not {type(memory).__name__}")
    if runtime is not None and or_default(runtime) is not memory.runtime:
        raise ValueError(f"the memory scope {memory.path!r} is of another runtime")
    return memory
