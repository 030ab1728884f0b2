"""Awaits the extension's calls in asyncio. A thread waits for one with `call.wait()` instead."""

from __future__ import annotations

import os
import weakref
from typing import TYPE_CHECKING, TypeVar

from . import _native

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")

# A call that is answered at once does not suspend its task. After this many in a row, the task
# gives the loop a turn, so that other tasks, timeouts and cancellation still work.
_MOST_CALLS_PER_TURN = 16


class _LoopCalls:
    """The calls of one event loop. The loop keeps this alive, as its reader, until it is closed."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        import contextvars

        self.loop = loop
        self.notifier = _native.Notifier()
        self.waiting: dict[int, asyncio.Future[None]] = {}
        self.last_key = 0
        self.calls_in_turn = 0
        # A reader would otherwise keep the context variables of the first caller.
        contextvars.Context().run(loop.add_reader, self.notifier.fileno(), self._wake)

    def _wake(self) -> None:
        if _by_loop.get(id(self.loop)) is not self:
            return  # A forked child must not take the answers that are meant for its parent.
        for key in self.notifier.take():
            future = self.waiting.get(key)
            if future is not None and not future.done():
                future.set_result(None)


_by_loop: weakref.WeakValueDictionary[int, _LoopCalls] = weakref.WeakValueDictionary()
os.register_at_fork(after_in_child=_by_loop.clear)


async def finish(call: _native.Call[T]) -> T:
    """Starts `call` and gives its result. Cancelling the task cancels the call."""
    import asyncio

    loop = asyncio.get_running_loop()
    calls = _by_loop.get(id(loop))
    if calls is None:
        calls = _by_loop[id(loop)] = _LoopCalls(loop)
    key = calls.last_key = calls.last_key + 1
    try:
        if calls.calls_in_turn >= _MOST_CALLS_PER_TURN:
            calls.calls_in_turn = 0
            await asyncio.sleep(0)
        if calls.notifier.start(call, key):
            calls.calls_in_turn += 1
        else:
            calls.waiting[key] = future = loop.create_future()
            await future
        return call.result()
    finally:
        calls.waiting.pop(key, None)
        call.close()
