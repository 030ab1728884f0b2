"""Writes an environment's observations and action masks in the form that the agent reads."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from .actions import Actions
from .spaces import USABLE, bounds, describe_name, describe_type, integers, leaves, name_of

MASK = "action_mask"
FLATTEN = "flatten_observations (--flatten-observations yes)"


def can_flatten(space: Space[Any]) -> bool:
    try:
        spaces.flatdim(space)
    except (ValueError, NotImplementedError):
        return False
    return True


def long_axes(shape: tuple[int, ...]) -> list[int]:
    return [length for length in shape if length != 1]


def require_usable(space: Space[Any], flattens: bool) -> None:
    found = leaves(space)
    refused = [
        p for p in found if not (can_flatten(p[1]) if flattens else isinstance(p[1], USABLE))
    ]
    if not refused:
        return
    keys, leaf = refused[0]
    way_out = "Add an ObservationWrapper that turns it into a Box"
    if keys:
        others = {path[0] for path, _ in refused}
        kept = list(dict.fromkeys(path[0] for path, _ in leaves(space) if path[0] not in others))
        way_out = f'The wrapper "FilterObservation({kept})" leaves it out' if kept else way_out
    if can_flatten(space):
        way_out += f", and {FLATTEN} reads it as numbers"
    subject = f'the observation "{name_of(keys)}"' if keys else "the observation"
    raise ValueError(f"{subject} is a {type(leaf).__name__}, which is not supported. {way_out}")


class Part:
    """One tensor of an observation. If it `flattens`, any space but a Box becomes a vector."""

    def __init__(self, name: str, keys: tuple[Any, ...], space: Space[Any], flattens: bool) -> None:
        self.name, self.keys, self.space = name, keys, space
        self.flattens = flattens and not isinstance(space, spaces.Box)
        self.shape = (spaces.flatdim(space),) if self.flattens else space.shape or ()
        self.dtype = "float32"
        if isinstance(space, spaces.Box):
            self.dtype = "uint8" if space.dtype == np.uint8 else "float32"
        elif not self.flattens:
            self.dtype = "bool" if isinstance(space, spaces.MultiBinary) else "int64"

    def describe(self) -> bytes:
        header = describe_name(self.name) + describe_type(self.dtype, self.shape)
        if self.dtype != "int64":
            return header + integers(False)
        low, high = (bound.astype(np.int64).ravel() for bound in bounds(self.space))
        return header + integers(True) + np.stack([high - low + 1, low], axis=1).tobytes()

    def find(self, observation: Any) -> NDArray[Any]:
        for key in self.keys:
            observation = observation[key]
        if self.flattens:
            # `flatten` would count a value that is too low from the end.
            if isinstance(self.space, spaces.Discrete) and observation < self.space.start:
                raise ValueError(f"{observation} is below {self.space.start}")
            observation = spaces.flatten(self.space, observation)
        numbers = np.asarray(observation)
        if self.dtype == "int64" and numbers.dtype.kind == "f" and np.any(numbers % 1):
            raise ValueError(f"{observation} is not whole")
        if numbers.shape == self.shape:
            return numbers
        # Only to or from a vector is it certain that no axes have changed places.
        given, wanted = long_axes(numbers.shape), long_axes(self.shape)
        is_alike = given == wanted or len(given) < 2 or len(wanted) < 2
        if numbers.size != math.prod(self.shape) or not is_alike:
            raise ValueError(f"it has the shape {numbers.shape}, not {self.shape}")
        return numbers.reshape(self.shape)


class Observations:
    """The layout of an observation, which is one plain tensor, or named parts side by side.

    `info` is that of a reset, and `has_method` says whether there is an `action_masks()`.
    """

    def __init__(
        self, space: Space[Any], actions: Actions, flattens: bool, info: Any, has_method: bool
    ) -> None:
        self.actions = actions
        self.seeks_mask = not flattens and actions.choices > 0
        self.mask_source = None
        if not flattens and isinstance(space, spaces.Dict) and MASK in space.spaces:
            self.mask_source = "observation"
            space = spaces.Dict([pair for pair in space.items() if pair[0] != MASK])
            if not self.seeks_mask:
                raise ValueError(
                    f'the observation "{MASK}" needs discrete actions. Rename it, or set {FLATTEN}'
                )
        elif self.seeks_mask and isinstance(info, Mapping) and MASK in info:
            self.mask_source = "info"
        elif self.seeks_mask and has_method:
            self.mask_source = "method"
        require_usable(space, flattens)

        self.is_plain = flattens or (isinstance(space, USABLE) and not self.mask_source)
        parts: dict[str, Part] = {}
        for keys, leaf in [((), space)] if self.is_plain else leaves(space):
            name = name_of(keys or ("observations",), {MASK, *parts})
            if spaces.flatdim(leaf) > 0:
                parts[name] = Part(name, keys, leaf, self.is_plain)
        if not parts:
            raise ValueError("its observations are empty")
        self.parts = list(parts.values())
        fields = [(part.name, part.dtype, part.shape) for part in self.parts]
        if self.mask_source:
            fields.append((MASK, "bool", (actions.mask_size,)))
        self.dtype = np.dtype(fields)
        # An array of this shape can be copied as it is.
        self.box_shape = space.shape if self.is_plain and isinstance(space, spaces.Box) else None

    def describe(self) -> bytes:
        if self.is_plain:
            return integers(0) + describe_type(self.parts[0].dtype, self.parts[0].shape)
        parts = self.parts.copy()
        if self.mask_source:
            parts.append(Part(MASK, (), spaces.MultiBinary(self.actions.mask_size), False))
        return integers(len(parts)) + b"".join(part.describe() for part in parts)

    def write(
        self,
        fields: Sequence[NDArray[Any]],
        row: int,
        observation: Any,
        info: Any,
        method: Callable[[], Any] | None,
        is_final: bool = False,
    ) -> None:
        """Fills `row` of each field. A final observation may lack its mask, and then allows all."""
        mask = method() if method and self.mask_source == "method" else None
        if isinstance(info, Mapping) and MASK in info and self.seeks_mask:
            if not self.mask_source:
                raise ValueError(
                    f'a later info has an "{MASK}", but the first reset\'s has none. '
                    f"Give it there too, or set {FLATTEN}"
                )
            mask = info[MASK] if self.mask_source == "info" else mask
        name = MASK
        try:
            for part, field in zip(self.parts, fields):
                name = part.name
                field[row] = part.find(observation)
            if self.mask_source:
                name = MASK
                mask = observation[MASK] if self.mask_source == "observation" else mask
                if mask is None and not is_final:
                    raise ValueError(f"the {self.mask_source} does not give it")
                fields[-1][row] = True if mask is None else self.actions.mask(mask)
        except (LookupError, TypeError, ValueError, OverflowError) as error:
            subject = "the observation" if self.is_plain else f'the observation "{name}"'
            cause = f"it lacks the key {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"{subject} does not fit its space: {cause}") from None
