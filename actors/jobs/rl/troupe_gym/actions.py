"""Converts the agent's actions to an environment's, and the environment's masks to the agent's."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from functools import reduce
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from .spaces import TYPES, USABLE, bounds, describe_name, describe_type, integers, leaves, name_of

MAX_JOINT_ACTIONS = 65_536
LARGEST_INTEGER = 2.0**63 - 1024  # The largest that both f64 and i64 hold.


def assemble(space: Space[Any], parts: Iterator[Any], rows: tuple[int, ...] = ()) -> Any:
    """An action of `space`, or `rows` of them, from a copy of a value for each of its leaves."""
    if isinstance(space, spaces.Discrete) and not rows:
        return int(next(parts).item())
    if isinstance(space, spaces.Tuple):
        return tuple(assemble(part, parts, rows) for part in space.spaces)
    if isinstance(space, spaces.Dict):
        return {key: assemble(part, parts, rows) for key, part in space.spaces.items()}
    return np.array(next(parts), space.dtype).reshape(rows + (space.shape or ()))


def flat_mask(mask: Any, space: Any) -> NDArray[Any]:
    """Joins masks that are nested as the actions are. Those of continuous parts are left out."""
    if isinstance(space, spaces.Box):
        return np.zeros(0, bool)
    if isinstance(mask, Mapping) and isinstance(space, spaces.Dict):
        pieces = [flat_mask(mask[key], part) for key, part in space.items() if key in mask]
    elif isinstance(mask, (tuple, list)) and not all(map(np.isscalar, mask[:1])):
        is_nested = isinstance(space, spaces.Tuple) and len(space) == len(mask)
        pieces = [flat_mask(one, space[i] if is_nested else None) for i, one in enumerate(mask)]
    else:
        return np.asarray(mask, bool).ravel()
    return np.concatenate([np.zeros(0, bool), *pieces])


class Part:
    """One array of an action. action_parts.cpp decodes it in the same way, for export."""

    def __init__(self, name: str, space: Space[Any]) -> None:
        if not isinstance(space, USABLE):
            raise ValueError(
                f'"{name}" is a {type(space).__name__}, and such actions are not supported. Add an '
                "ActionWrapper that offers a Box, Discrete, MultiDiscrete or MultiBinary instead"
            )
        low, high = bounds(space)
        self.name, self.shape = name, low.shape
        self.is_discrete = not isinstance(space, spaces.Box)
        self.dtype = np.dtype(space.dtype)
        self.is_float = self.dtype.kind == "f"
        if self.dtype == np.uint64:
            high = np.minimum(high, np.uint64(2**63 - 1))
        wide = np.float64 if self.is_float else np.int64
        self.low: NDArray[Any] = np.array(low, wide).ravel()
        self.high: NDArray[Any] = np.array(high, wide).ravel()
        self.origin = np.zeros_like(self.low)
        self.bounds = b""
        if isinstance(space, spaces.Box):
            with np.errstate(all="ignore"):
                self.fit_to_f32(space.bounded_below.ravel(), space.bounded_above.ravel())

    def fit_to_f32(self, has_low: NDArray[Any], has_high: NDArray[Any]) -> None:
        """Sets the agent's f32 bounds.

        Where f32 is too coarse for a range, the agent counts from the bound nearest to 0.
        """
        width = self.high.astype(float) - self.low.astype(float)
        nearest = np.clip(0, self.low, self.high)
        farthest = np.minimum(np.abs(nearest.astype(float)) + width, 3e38)
        gap = np.spacing(farthest.astype(np.float32))
        if self.dtype.itemsize >= 4 and self.dtype != np.float32:
            is_coarse = gap > width / 1024 if self.is_float else (gap > 1) & (width < 2**24)
            self.origin = np.where(is_coarse, nearest, self.origin)
        # Rounded outwards, so that the agent reaches the bounds themselves.
        for exact, is_bounded, sign in (self.low, has_low, -1), (self.high, has_high, 1):
            outwards = np.float32(sign * np.inf)
            wanted = np.where(is_bounded, exact - self.origin, outwards)
            bound = wanted.astype(np.float32)
            bound = np.where(sign * bound < sign * wanted, np.nextafter(bound, outwards), bound)
            self.bounds += bound.tobytes()

    def describe(self) -> bytes:
        kinds = "f" if self.is_float else "biu"
        wider = (t for t in TYPES if np.dtype(t).kind in kinds and np.can_cast(self.dtype, t))
        dtype = next(wider, self.low.dtype.name)
        header = describe_name(self.name) + describe_type(dtype, self.shape)
        numbers = np.stack([self.low, self.high, self.origin]).tobytes()
        return header + integers(self.is_discrete) + numbers + self.bounds

    def decode(self, columns: NDArray[Any]) -> NDArray[Any]:
        """Converts the agent's numbers for a Box. Integers are rounded towards 0."""
        numbers = columns.astype(np.float64)
        if self.dtype.kind == "b":
            numbers = numbers != 0
        elif not self.is_float:
            numbers = numbers.clip(-LARGEST_INTEGER, LARGEST_INTEGER).astype(np.int64)
        return np.asarray(np.minimum(np.maximum(numbers + self.origin, self.low), self.high))


class Actions:
    """A row of the agent's actions has its choices, and then the numbers of all the boxes.

    If it `is_joint`, it makes one choice, among all the combinations.
    """

    def __init__(self, space: Space[Any], is_joint: bool) -> None:
        self.space, self.is_joint = space, is_joint
        named: dict[str, Part] = {}
        for keys, leaf in leaves(space, "action"):
            name = name_of(keys, named)
            named[name] = Part(name, leaf)
        self.parts = list(named.values())
        discrete = [part for part in self.parts if part.is_discrete]
        self.counts = [int(n) + 1 for part in discrete for n in part.high - part.low]
        self.choices, self.mask_size = len(self.counts), sum(self.counts)
        self.strides: NDArray[Any] | None = None
        if is_joint and self.choices > 1:
            self.choices, self.mask_size = 1, math.prod(self.counts)
            if self.mask_size > MAX_JOINT_ACTIONS:
                raise ValueError(f"its actions have over {MAX_JOINT_ACTIONS} combinations")
            self.strides = self.mask_size // np.cumprod(self.counts)

        self.columns: list[slice] = []
        next_choice, self.width = 0, self.choices
        for part in self.parts:
            if part.is_discrete:
                self.columns.append(slice(next_choice, next_choice := next_choice + part.low.size))
            else:
                self.columns.append(slice(self.width, self.width + part.low.size))
                self.width += part.low.size
        if self.width == 0:
            raise ValueError("its actions are empty")
        self.dtype = np.int64 if self.width == self.choices else np.float32
        # The usual spaces need no decoding. troupe has clipped a Box of f32 to its exact bounds.
        self.is_f32 = isinstance(space, spaces.Box) and space.dtype == np.float32
        self.is_f32_vector = self.is_f32 and space.shape == (self.width,)
        self.is_index = isinstance(space, spaces.Discrete) and bool(space.start == 0)

    def describe(self) -> bytes:
        return integers(self.is_joint) + b"".join(part.describe() for part in self.parts)

    def decode(self, rows: NDArray[Any]) -> list[NDArray[Any]]:
        """For each part, its elements in each row."""
        digits = rows[:, : self.choices].astype(np.int64)
        if self.strides is not None:
            digits = digits // self.strides % self.counts
        return [
            digits[:, at] + part.low if part.is_discrete else part.decode(rows[:, at])
            for part, at in zip(self.parts, self.columns)
        ]

    def each(self, rows: NDArray[Any]) -> Any:
        """A sequence with a new action for each row."""
        if self.is_f32_vector:
            return rows.copy()
        if self.is_index:
            return rows.ravel().tolist()
        return [assemble(self.space, iter(row)) for row in zip(*self.decode(rows))]

    def batch(self, rows: NDArray[Any]) -> Any:
        """The rows as the one action of a vector environment."""
        parts = [rows] if self.is_f32 or self.is_index else self.decode(rows)
        return assemble(self.space, iter(parts), (len(rows),))

    def mask(self, given: Any) -> NDArray[Any]:
        """A boolean for each value of each of the agent's choices."""
        mask = flat_mask(given, self.space)
        if self.strides is not None and mask.size == sum(self.counts):
            factors = np.split(mask, np.cumsum(self.counts)[:-1])
            # A choice that allows nothing does not matter now, and must not forbid the others.
            factors = [factor | ~factor.any() for factor in factors]
            return reduce(np.logical_and.outer, factors).ravel()
        if mask.size != self.mask_size:
            raise ValueError(
                f"it has {mask.size} values, not {sum(self.counts)}: one for each value of each "
                "discrete choice, and so two for each element of a MultiBinary"
            )
        return mask
