"""The arrays that troupe and the adapter share. gymnasium.cpp has the same layout."""

from __future__ import annotations

import math
import mmap
import os
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .actions import Actions
from .observations import Observations

ALIGNMENT = 64


class Exchange:
    """Each array has a row for each environment. Only the side whose turn it is touches them.

    `observations` and `finals` are lists, with a view of each part. Rows of `finals` are written
    only where an episode has ended, and `returns` and `lengths` only if any has.
    """

    def __init__(self, file: int, count: int, actions: Actions, layout: Observations) -> None:
        rows = (count,)
        types: list[tuple[Any, tuple[int, ...]]] = [(actions.dtype, (count, actions.width))]
        types += [(t, rows) for t in (np.float32, bool, bool, np.float64, np.int64)]
        types += [(layout.dtype, rows)] * 2
        sizes = (np.dtype(dtype).itemsize * math.prod(shape) for dtype, shape in types)
        starts = [0, *accumulate(size + -size % ALIGNMENT for size in sizes)]
        os.ftruncate(file, starts[-1])
        memory = mmap.mmap(file, starts[-1])
        arrays: list[NDArray[Any]] = [
            np.ndarray(shape, dtype, memory, start) for (dtype, shape), start in zip(types, starts)
        ]
        self.actions, self.rewards, self.terminated, self.truncated = arrays[:4]
        self.returns, self.lengths = arrays[4:6]
        # A memoryview takes one number faster than an array does.
        self.outcomes: list[Any] = [array.data for array in arrays[1:4]]
        names = layout.dtype.names or ()
        self.observations, self.finals = ([array[name] for name in names] for array in arrays[6:])


# Takes the info of a reset, which shows whether there is an action mask, and lays the arrays out.
Prepare = Callable[[Any], tuple[Exchange, Observations]]
