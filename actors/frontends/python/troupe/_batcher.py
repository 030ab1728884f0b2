"""Serves a model to many callers at once."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from . import _native
from ._calls import finish
from ._closing import Closing
from ._native import Call
from ._predictor import Predictor, as_dict, scope_beside
from ._runtime import Runtime

if TYPE_CHECKING:
    from ._memory import MemoryScope
    from ._predictor import Inputs, Outputs


class BatchAxes(NamedTuple):
    """The axis of each input and output along which requests are joined, or why they are not."""

    inputs: dict[str, int]
    outputs: dict[str, int]
    obstacle: str


class LatencyHistogram(NamedTuple):
    """Durations in seconds. Each bucket is an upper limit, and how many durations fell in it."""

    buckets: tuple[tuple[float, int], ...]
    samples: int
    total: float

    def quantile(self, share: float) -> float:
        """The lowest bucket limit that covers at least `share`, from 0 to 1, of the durations."""
        covered = 0
        for limit, count in self.buckets:
            covered += count
            if covered > 0 and covered >= min(share, 1) * self.samples:
                return limit
        return 0.0

    def __repr__(self) -> str:
        return f"<{self.samples} durations, {self.total:.3g} s in all>"


class BatcherStats(NamedTuple):
    """A batcher's counters. Each request is in one of those from `refused` to `cancelled`.

    `version` rises by 1 with each swap. `batches` counts runs of the model, and `batched_rows`
    their rows. `wait_time` is that of requests before their batch starts, `run_time` that of
    batches, and `latency` that of successful requests from arrival to answer.
    """

    version: int
    refused: int
    waiting: int
    running: int
    succeeded: int
    failed: int
    expired: int
    cancelled: int
    batches: int
    batched_rows: int
    wait_time: LatencyHistogram
    run_time: LatencyHistogram
    latency: LatencyHistogram


class Batcher(Closing):
    """Joins the requests of many threads or tasks into batches, with deadlines and model swaps.

    Requests are joined only along axes whose rows the model's graph is shown to keep apart. When
    nothing is running, a request starts at once.

    Args:
        max_batch: The most rows that are joined into one run.
        max_delay: The seconds that a request may wait for others, while a batch is running.
        max_in_flight: The most batches that run at once. By default, one for each thread.
        max_waiting: With this many requests waiting, one more raises `troupe.Error` with the code
            "overloaded". By default there is no limit.
        max_waiting_bytes: The same for the size of the waiting requests' inputs.
        batch_axis: Declares that the rows of this axis are independent, and skips the analysis.
        padding: The value that fills each of these inputs, so that requests of different lengths
            are joined. It declares that the fill changes nothing in the rest of an answer.
        padding_axis: The axis that is padded, at its end.
        max_padding_share: A request does not join a batch that would have more padding than this.
        name: Its name in `Runtime.snapshot()`.
        memory: The scope that can close it. By default it is the predictor's.
    """

    _native: _native.Batcher

    def __init__(
        self,
        predictor: Predictor,
        *,
        max_batch: int = 32,
        max_delay: float = 0.001,
        max_in_flight: int | None = None,
        max_waiting: int | None = None,
        max_waiting_bytes: int | None = None,
        batch_axis: int | None = None,
        padding: Mapping[str, float] | None = None,
        padding_axis: int = 1,
        max_padding_share: float = 0.5,
        name: str = "batcher",
        memory: MemoryScope | None = None,
        runtime: Runtime | None = None,
    ) -> None:
        self._scope = scope_beside(predictor, runtime, memory)
        options = {
            "max_batch": max_batch,
            "max_delay": max_delay,
            "max_in_flight": max_in_flight,
            "max_waiting": max_waiting,
            "max_waiting_bytes": max_waiting_bytes,
            "batch_axis": batch_axis,
            "padding": padding,
            "padding_axis": padding_axis,
            "max_padding_share": max_padding_share,
            "name": name,
        }
        self._native = _native.Batcher.start(
            self._scope.runtime._native, predictor._native, options
        )
        self._predictor = predictor
        self._scope._adopt(self)

    @property
    def predictor(self) -> Predictor:
        """The model that takes new requests."""
        return self._predictor

    def run(self, inputs: Inputs, *, timeout: float | None = None) -> Outputs:
        """Takes some rows for each input, and gives their outputs, as `Predictor.run` does.

        A single example may lack the batch axis, and its outputs then lack it too. After `timeout`
        seconds this raises `TimeoutError`. If the queue is too long for an answer in that time, it
        raises `troupe.Error` at once, with the code "overloaded".
        """
        return self._native.run(as_dict(inputs), {"timeout": timeout}).wait()

    async def async_run(self, inputs: Inputs, *, timeout: float | None = None) -> Outputs:
        """`run`, for asyncio. Cancelling the task cancels the request."""
        return await finish(self._native.run(as_dict(inputs), {"timeout": timeout}))

    def swap(self, predictor: Predictor, *, force: bool = False) -> None:
        """Has `predictor` serve later requests. Earlier ones finish on their own model.

        Unless it is forced, this raises and changes nothing if the new model takes other inputs,
        lacks an output, or fails a trial on a few earlier requests.
        """
        self._swap(predictor, force).wait()
        self._predictor = predictor

    async def async_swap(self, predictor: Predictor, *, force: bool = False) -> None:
        """`swap`, for asyncio. Cancelling the task cancels the trial."""
        await finish(self._swap(predictor, force))
        self._predictor = predictor

    def stop(self) -> None:
        """Refuses later requests, and returns when all earlier ones are answered."""
        self._native.stop().wait()

    async def async_stop(self) -> None:
        """`stop`, for asyncio."""
        await finish(self._native.stop())

    def copy_estimates_from(self, other: Batcher) -> None:
        """Starts from the running times that `other` has measured, to judge timeouts by."""
        self._native.copy_estimates_from(other._native)

    def batch_axes(self) -> BatchAxes:
        """How the present model's requests are joined, or why they are not."""
        return BatchAxes(*self._native.batch_axes())

    def stats(self) -> BatcherStats:
        """A consistent snapshot of the counters. It never waits."""
        *counts, wait_time, run_time, latency = self._native.stats()
        times = (LatencyHistogram(*fields) for fields in (wait_time, run_time, latency))
        return BatcherStats._make((*counts, *times))

    def _swap(self, predictor: Predictor, force: bool) -> Call[None]:
        scope_beside(predictor, self._scope.runtime, None)
        return self._native.swap(predictor._native, bool(force))
