"""How predictors, batchers and generators end."""

from __future__ import annotations

from typing import Self

from . import _native
from ._calls import finish
from ._native import Call, Error


class Closing:
    """An actor that `close`, a `with` block or an `async with` block ends. So does dropping it."""

    _native: _native.Predictor | _native.Batcher | _native.Generator

    @property
    def closed(self) -> bool:
        """Whether it has been closed."""
        return not self._native.is_open

    def close(self) -> None:
        """Cancels the calls in flight, and frees the memory. It is safe to repeat.

        Those calls and all later ones raise `troupe.Error`.
        """
        try:
            if (cancelling := self._cancel()) is not None:
                cancelling.wait()
        finally:
            self._release()

    async def async_close(self) -> None:
        """`close`, for asyncio."""
        try:
            if (cancelling := self._cancel()) is not None:
                await finish(cancelling)
        finally:
            self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.async_close()

    def _cancel(self) -> Call[None] | None:
        try:
            return self._native.cancel()
        except Error as error:
            if error.code not in ("closed", "unavailable"):  # The second is a forked child's.
                raise
            return None

    def _release(self) -> None:
        self._native.release()
