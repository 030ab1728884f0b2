"""Sums the numbers in the environments' infos."""

from __future__ import annotations

import math
import struct
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .spaces import describe_name

MAX_KEYS = 100
MAX_DEPTH = 4
REPORT_EVERY = 256  # Steps, over all the environments.
NUMBERS = (float, int, np.floating, np.integer, np.bool_)
# Episodes are reported apart. The rest is a vector environment's own bookkeeping.
IGNORED = {"episode", "env_id", "players.env_id", "final_obs", "final_info"}


class Infos:
    """A step only appends each number to a list. They are checked and summed now and then."""

    def __init__(self) -> None:
        self.values: dict[str, list[Any]] = {}
        self.steps = 0

    def keep(self, name: str, numbers: list[Any]) -> None:
        if name in self.values or len(self.values) < MAX_KEYS:
            self.values.setdefault(name, []).extend(numbers)

    def add(self, info: Any, prefix: str = "", depth: int = 1) -> None:
        if type(info) is not dict and not isinstance(info, Mapping):
            return
        for key, value in info.items():
            if isinstance(value, NUMBERS) and not prefix and key in self.values:
                self.values[key].append(value)
            elif (name := f"{prefix}{key}") in IGNORED:
                continue
            elif isinstance(value, NUMBERS):
                self.keep(name, [value])
            elif isinstance(value, np.ndarray):
                if value.ndim == 0 and value.dtype.kind in "biuf":
                    self.keep(name, [value.item()])
            elif depth < MAX_DEPTH:
                self.add(value, f"{name}.", depth + 1)

    def add_rows(self, info: Any, rows: NDArray[Any], prefix: str = "", depth: int = 1) -> None:
        """Adds some rows of a vector environment's info, where "_KEY" says which have KEY."""
        for key, value in info.items() if isinstance(info, Mapping) else ():
            name = f"{prefix}{key}"
            if name in IGNORED or (str(key).startswith("_") and key[1:] in info):
                continue
            if not isinstance(value, np.ndarray):
                if depth < MAX_DEPTH:
                    self.add_rows(value, rows, f"{name}.", depth + 1)
            elif value.shape == rows.shape and value.dtype.kind in "biuf":
                self.keep(name, value[rows & info.get(f"_{key}", True)].tolist())

    def report(self, steps: int) -> bytes:
        """Counts `steps`. If a report is due, gives the totals since the last one."""
        self.steps += steps
        if self.steps < REPORT_EVERY:
            return b""
        self.steps, totals = 0, b""
        for name, values in self.values.items():
            with suppress(OverflowError):
                if finite := list(filter(math.isfinite, values)):
                    totals += describe_name(name) + struct.pack(
                        "=dq", math.fsum(finite), len(finite)
                    )
            values.clear()
        return totals
