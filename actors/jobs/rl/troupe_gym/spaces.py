"""What the descriptions of observations and of actions share."""

from __future__ import annotations

import struct
from collections.abc import Container, Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

TYPES = ("bool", "uint8", "int32", "int64", "float32", "float64")
USABLE = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def integers(*numbers: int) -> bytes:
    return struct.pack(f"={len(numbers)}q", *numbers)


def describe_name(name: str) -> bytes:
    text = name.encode(errors="replace")
    return integers(len(text)) + text


def describe_type(dtype: str, shape: tuple[int, ...]) -> bytes:
    return integers(TYPES.index(dtype), len(shape), *shape)


def leaves(space: Space[Any], *keys: Any) -> Iterator[tuple[tuple[Any, ...], Space[Any]]]:
    """Each space inside Tuples and Dicts, with the keys that lead to it, in `flatten`'s order."""
    if isinstance(space, (spaces.Tuple, spaces.Dict)):
        inner = space.spaces
        for key, part in inner.items() if isinstance(inner, Mapping) else enumerate(inner):
            yield from leaves(part, *keys, key)
    else:
        yield keys, space


def name_of(keys: tuple[Any, ...], taken: Container[str] = ()) -> str:
    name = ".".join(map(str, keys))
    while not name or name in taken:
        name += "_"
    return name


def bounds(space: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    """The least and the greatest value of each element of a USABLE space."""
    if isinstance(space, spaces.Box):
        return space.low, space.high
    if isinstance(space, spaces.Discrete):
        return np.array(space.start), np.array(int(space.start) + int(space.n) - 1)
    if isinstance(space, spaces.MultiDiscrete):
        return space.start, space.start + (space.nvec - 1)
    return np.zeros(space.shape, int), np.ones(space.shape, int)
