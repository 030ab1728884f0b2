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
from ._gym.observations import MASK, Observations
from ._gym.spaces import USABLE, leaves
from ._gym.vector import row_of
from ._pool import Task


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
        self.first_leaf = next((p for p in leaves(self.space) if isinstance(p[1], USABLE)), None)
        self.state: NDArray[np.float32] | None = None
        self.draws = itertools.count()

    def batch_size(self, observation: Any) -> int | None:
        """None for a single observation, or for one that `layout` will refuse."""
        if self.first_leaf is None:
            return None
        keys, leaf = self.first_leaf
        try:
            for key in keys:
                observation = observation[key]
        except (LookupError, TypeError):
            return None
        shape = np.shape(observation)
        return shape[0] if shape and shape[1:] == leaf.shape else None

    def pack(self, observation: Any, mask: Any, count: int | None) -> NDArray[Any]:
        layout = self.layout
        if isinstance(self.space, spaces.Dict) and not isinstance(observation, Mapping):
            raise TypeError(f"the observation must be a dict, not a {type(observation).__name__}")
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
        if not all(np.isfinite(field).all() for field in fields if field.dtype.kind == "f"):
            raise ValueError("the observation has a number that is not finite")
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
        count = self.batch_size(observation)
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
