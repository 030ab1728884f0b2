"""Chooses actions for observations in the environment's own form."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from .. import _native
from .._runtime import Runtime
from ._gym.actions import Actions, assemble
from ._gym.observations import MASK, Observations, long_axes
from ._gym.spaces import USABLE, bounds, leaves, name_of
from ._gym.vector import row_of
from ._pool import Task


def require_fit(name: str, space: Any, value: Any, is_batch: bool) -> None:
    """Refuses what converting to the space's type and shape would turn into something else."""
    numbers = np.asarray(value)
    shape = numbers.shape[1:] if is_batch else numbers.shape
    if numbers.dtype.kind not in "biuf":
        raise TypeError(f"{name} must be numbers, and not {numbers.dtype}")
    if long_axes(shape) != long_axes(space.shape):
        raise ValueError(f"{name} has the shape {numbers.shape}, not {space.shape}")
    if numbers.dtype.kind == "f" and not np.isfinite(numbers).all():
        raise ValueError(f"{name} has a number that is not finite")
    is_box = isinstance(space, spaces.Box)
    if is_box and (space.dtype != np.uint8 or numbers.dtype == np.uint8):
        return
    low, high = (0, 255) if is_box else bounds(space)
    rows = numbers.reshape(-1, *space.shape)
    if (rows % 1).any() or (rows < low).any() or (rows > high).any():
        raise ValueError(f"{name} has a number that {space} does not hold")


def part_of(observation: Any, keys: tuple[Any, ...]) -> Any:
    for key in keys:
        if isinstance(key, str) and not isinstance(observation, Mapping):
            raise TypeError(f"the observation must be a dict, not a {type(observation).__name__}")
        try:
            observation = observation[key]
        except LookupError:
            raise ValueError(f"the observation lacks the key {key!r}") from None
    if isinstance(observation, tuple) and observation and isinstance(observation[-1], Mapping):
        raise TypeError("predict takes the observation alone, without the info beside it")
    return observation


class Actor:
    def __init__(
        self, runtime: Runtime, settings: _native.Settings, kind: _native.Environment, task: Task
    ) -> None:
        self.policy = _native.Policy(runtime._native, settings, kind)
        self.space = task.observation_space
        self.actions = Actions(task.action_space, settings.joint_actions)
        info = {MASK: None} if task.mask_source == "info" else {}
        flattens, has_method = settings.flatten_observations, task.mask_source == "method"
        self.layout = Observations(self.space, self.actions, flattens, info, has_method)
        self.leaves = [pair for pair in leaves(self.space) if isinstance(pair[1], USABLE)]
        self.state: NDArray[np.float32] | None = None
        self.draws = itertools.count()

    def checked_rows(self, observation: Any) -> int | None:
        """The size of a batch, or None for a single observation."""
        count = None
        for position, (keys, leaf) in enumerate(self.leaves):
            value = part_of(observation, keys)
            shape = np.shape(value)
            if position == 0 and shape and shape[1:] == leaf.shape:
                count = shape[0]
            name = f'the observation "{name_of(keys)}"' if keys else "the observation"
            if count is not None and shape[:1] != (count,):
                raise ValueError(f"{name} has the shape {shape}, in a batch of {count}")
            require_fit(name, leaf, value, count is not None)
        return count

    def pack(self, observation: Any, mask: Any, count: int | None) -> NDArray[Any]:
        layout = self.layout
        if (mask is not None) != (layout.mask_source in ("info", "method")):
            raise ValueError(
                "the environment masks its actions, so predict needs action_mask"
                if mask is None
                else "the environment gives no action mask apart from its observations"
            )
        rows = np.empty(1 if count is None else count, layout.dtype)
        fields = [rows[name] for name in layout.dtype.names or ()]
        if layout.box_shape is not None and count is not None:
            fields[0][:] = observation
        else:
            for row in range(len(rows)):
                one = observation if count is None else row_of(observation, row)
                allowed = mask if count is None or mask is None else row_of(mask, row)
                info = {} if mask is None else {MASK: allowed}
                layout.write(fields, row, one, info, lambda: allowed)
        return fields[0] if layout.is_plain else rows.view(np.uint8).reshape(len(rows), -1)

    def state_for(self, rows: int, episode_start: Any) -> NDArray[np.float32] | None:
        if not (size := self.policy.state_size):
            return None
        if episode_start is None:
            raise ValueError(
                "a recurrent policy needs episode_start: True for an episode's first observation, "
                "and False for the others"
            )
        if np.shape(episode_start) not in ((), (rows,)):
            raise ValueError(
                f"episode_start has the shape {np.shape(episode_start)}, not ({rows},)"
            )
        if np.all(episode_start):
            return np.zeros((rows, size), np.float32)
        if self.state is None or len(self.state) != rows:
            raise ValueError("episode_start is False, but predict has not seen that episode start")
        return np.where(np.reshape(episode_start, (-1, 1)), np.float32(0), self.state)

    def act(self, observation: Any, deterministic: bool, mask: Any, episode_start: Any) -> Any:
        if hasattr(observation, "detach"):  # PyTorch converts no tensor that requires a gradient.
            observation = observation.detach().numpy()
        count = self.checked_rows(observation)
        if count == 0:
            raise ValueError("the batch has no observations")
        rows = self.pack(observation, mask, count)
        draw = None if deterministic else next(self.draws)
        chosen, self.state = self.policy.act(rows, self.state_for(len(rows), episode_start), draw)
        chosen = chosen.reshape(len(rows), -1)
        if self.actions.is_index:
            return chosen.item() if count is None else chosen.ravel()
        parts = self.actions.decode(chosen)
        return assemble(self.actions.space, iter(parts), () if count is None else (count,))
