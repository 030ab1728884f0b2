"""Steps Gymnasium's vector environments, whichever way they reset.

troupe needs an episode's last observation and the next one's first in the same step. "SameStep"
environments give both. The others are reset here, with the option "reset_mask". That also keeps a
"NextStep" environment from spending its next step on the reset, which would be no transition.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .actions import Actions
from .exchange import Exchange, Prepare
from .infos import Infos
from .observations import MASK, Observations

MAX_SEED = 2**31 - 2**20  # ALE and EnvPool take an i32, and add each environment's index to it.

# Makes an environment, of the given size if it is a vector, and has the stack close it.
Open = Callable[[int, ExitStack], Any]


def row_of(batch: Any, row: int) -> Any:
    if isinstance(batch, Mapping):
        return {key: row_of(part, row) for key, part in batch.items()}
    return tuple(row_of(part, row) for part in batch) if isinstance(batch, tuple) else batch[row]


def arrays_in(batch: Any) -> list[NDArray[Any]]:
    if not isinstance(batch, (Mapping, tuple)):
        return [np.asarray(batch)]
    parts = batch.values() if isinstance(batch, Mapping) else batch
    return [array for part in parts for array in arrays_in(part)]


def info_of(info: Mapping[str, Any], key: str, row: int) -> Any:
    """One environment's value in a vector environment's info, or None."""
    has_it = key in info and (f"_{key}" not in info or info[f"_{key}"][row])
    return row_of(info[key], row) if has_it else None


def mask_info(info: Mapping[str, Any], row: int) -> dict[str, Any]:
    mask = info_of(info, MASK, row)
    return {} if mask is None else {MASK: mask}


class ResetOptions(dict[str, Any]):
    """SyncVectorEnv pops "reset_mask". The wrappers around it would then reset every row."""

    def pop(self, key: str, default: Any = None) -> Any:
        return self.get(key, default)

    def __reduce__(self) -> Any:
        return dict, (dict(self),)


class Group:
    """One vector environment, whose rows start at `offset` among the worker's."""

    def __init__(self, environment: Any, offset: int) -> None:
        self.environment, self.offset, self.count = environment, offset, environment.num_envs
        self.rows = slice(offset, offset + self.count)
        self.all = np.ones(self.count, bool)
        mode = environment.metadata.get("autoreset_mode", "NextStep")
        self.mode = getattr(mode, "value", mode)
        self.totals, self.lengths = np.zeros(self.count), np.zeros(self.count, int)
        self.has_reported = False
        base = environment.unwrapped
        self.action_masks = getattr(base, "action_masks", None)
        if hasattr(base, "env_fns") and all(base.call("has_wrapper_attr", "action_masks")):
            self.action_masks = lambda: list(base.call("action_masks"))

    def reset_rows(self, ended: NDArray[Any], last: Any) -> tuple[Any, Any]:
        """Resets those rows alone. `last` is the observations of the step before."""
        if ended.all():
            return self.environment.reset()  # type: ignore[no-any-return]
        before = [array[~ended] for array in arrays_in(last)]
        observations, info = self.environment.reset(options=ResetOptions(reset_mask=ended.copy()))
        for old, new in zip(before, arrays_in(observations)):
            if len(new) == self.count and not np.array_equal(old, new[~ended]):
                raise ValueError('its reset changed environments that "reset_mask" left out')
        return observations, info

    def can_reset_rows(self) -> bool:
        """Tries it, since an environment may ignore "reset_mask", as Gymnasium's CartPole does."""
        try:
            self.environment.reset(seed=0)
            self.environment.action_space.seed(0)
            last = self.environment.step(self.environment.action_space.sample())[0]
            self.reset_rows(np.arange(self.count) == 0, deepcopy(last))
        except Exception:
            return False
        return True

    def write(
        self,
        layout: Observations,
        fields: list[NDArray[Any]],
        chosen: NDArray[Any],
        observations: Any,
        info: Mapping[str, Any],
        is_final: bool = False,
    ) -> None:
        """Writes the `chosen` rows. `observations` has all the rows, or only those (EnvPool)."""
        is_whole = len(arrays_in(observations)[0]) == self.count
        is_box = layout.box_shape is not None and MASK not in info
        if is_box and chosen.all() and np.shape(observations) == fields[0][self.rows].shape:
            fields[0][self.rows] = observations
            return
        masks = None
        # After a "SameStep" environment has reset itself, the method gives the new episode's mask.
        if layout.mask_source == "method" and not (is_final and self.mode == "SameStep"):
            masks = self.action_masks and self.action_masks()
        for position, row in enumerate(np.flatnonzero(chosen).tolist()):
            at = row if is_whole else position
            method = None if masks is None else partial(row_of, masks, row)
            one = row_of(observations, at)
            layout.write(fields, self.offset + row, one, mask_info(info, at), method, is_final)

    def step(self, shared: Exchange, actions: Actions, layout: Observations, infos: Infos) -> None:
        rows = self.rows
        result = self.environment.step(actions.batch(shared.actions[rows]))
        observations, rewards, shared.terminated[rows], shared.truncated[rows], info = result
        if np.shape(rewards) != (self.count,):
            raise ValueError(f"its rewards have the shape {np.shape(rewards)}, not ({self.count},)")
        shared.rewards[rows] = rewards
        self.totals += rewards
        self.lengths += 1
        shared.returns[rows], shared.lengths[rows] = 0, 0
        ended = shared.terminated[rows] | shared.truncated[rows]
        if not ended.any():
            infos.add_rows(info, self.all)
            self.write(layout, shared.observations, self.all, observations, info)
            return

        last_info = info.get("final_info", info)
        infos.add_rows(info, ~ended)
        infos.add_rows(last_info, ended)
        for row in np.flatnonzero(ended).tolist():
            self.report_episode(shared, row, info_of(last_info, "episode", row))
        if self.mode == "SameStep":
            if "final_obs" not in info:
                raise ValueError('it resets in the same step, but its info has no "final_obs"')
            final_info = info.get("final_info", {})
            self.write(layout, shared.finals, ended, info["final_obs"], final_info, is_final=True)
            self.write(layout, shared.observations, self.all, observations, info)
        else:
            self.write(layout, shared.finals, ended, observations, info, is_final=True)
            self.write(layout, shared.observations, ~ended, observations, info)
            self.write(layout, shared.observations, ended, *self.reset_rows(ended, observations))

    def report_episode(self, shared: Exchange, row: int, recorded: Any) -> None:
        total, length = self.totals[row], self.lengths[row]
        if isinstance(recorded, Mapping) and "r" in recorded:
            self.has_reported = True
            total, length = recorded["r"], recorded.get("l", length)
        elif self.has_reported and not shared.truncated[self.offset + row]:
            return  # The recorded episode goes on, as after a lost life.
        shared.returns[self.offset + row], shared.lengths[self.offset + row] = total, max(length, 1)
        self.totals[row], self.lengths[row] = 0, 0


class VectorEnvironments:
    """`closing` closes what it makes."""

    def __init__(self, open_one: Open, count: int, closing: ExitStack) -> None:
        def group(size: int, offset: int, owner: ExitStack) -> Group:
            environment = open_one(size, owner)
            if environment.num_envs != size:
                raise ValueError(f"it has {environment.num_envs} environments, not {size}")
            return Group(environment, offset)

        trial = closing.enter_context(ExitStack())
        self.groups = [whole := group(count, 0, trial)]
        if count > 1 and whole.mode != "SameStep" and not whole.can_reset_rows():
            trial.close()
            self.groups = [group(1, offset, closing) for offset in range(count)]
        self.first = self.groups[0].environment
        self.observation_space = self.first.single_observation_space
        self.action_space = self.first.single_action_space
        self.has_mask_method = callable(self.groups[0].action_masks)

    def reset(self, seed: int, prepare: Prepare) -> None:
        for group in self.groups:
            group.totals[:], group.lengths[:] = 0, 0
            observations, info = group.environment.reset(seed=(seed + group.offset) % MAX_SEED)
            if not isinstance(info, Mapping):
                raise ValueError("its info is not a dict. Leave out the wrapper DictInfoToList")
            if (given := len(arrays_in(observations)[0])) != group.count:
                raise ValueError(
                    f"it gives {given} observations for {group.count} environments. "
                    "An asynchronous batch_size is not supported"
                )
            shared, layout = prepare(info)
            group.write(layout, shared.observations, group.all, observations, info)

    def step(self, shared: Exchange, actions: Actions, layout: Observations, infos: Infos) -> None:
        for group in self.groups:
            group.step(shared, actions, layout, infos)

    def render(self) -> Any:
        frames = self.first.render()
        return None if frames is None else frames[0]
