"""Steps ordinary environments, one after another."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Env

from .actions import Actions
from .exchange import Exchange, Prepare
from .infos import Infos
from .observations import MASK, Observations


def as_number(value: Any) -> float:
    """The value of a scalar, or of an array with one element."""
    return float(value if isinstance(value, (float, int)) else np.asarray(value).item())


class EpisodeTracker:
    """Resets one environment, and finds its returns as they were before a wrapper changed them."""

    def __init__(self, environment: Env[Any, Any]) -> None:
        self.environment = environment
        self.total, self.length = 0.0, 0
        self.has_reported = False
        self.recorder: Any = None
        layers = [environment]
        while isinstance(layer := layers[-1], gymnasium.Wrapper):
            if isinstance(layer, gymnasium.wrappers.RecordEpisodeStatistics):
                self.recorder = self.recorder or layer
            layers.append(layer.env)
        methods = (getattr(layer, "action_masks", None) for layer in layers)
        self.action_masks = next(filter(callable, methods), None)

    def start(self, seed: int) -> tuple[Any, Any]:
        self.total, self.length = 0.0, 0
        return self.environment.reset(seed=seed)

    def restart(self, info: Any, is_cut: bool) -> tuple[Any, float, int]:
        """Resets. Gives what that gives, and the return and length of the ended episode.

        The length is 0 if the recorded episode goes on, as a game does when a wrapper reports an
        end at each lost life.
        """
        total, length, recorder = self.total, self.length, self.recorder
        report = info.get("episode") if isinstance(info, Mapping) else None
        started = None
        if isinstance(report, Mapping) and "r" in report:
            self.has_reported = True
            total, length = report["r"], report.get("l", length)
        elif recorder is not None:  # A wrapper around the recorder ended it, such as a time limit.
            total, length = recorder.episode_returns, recorder.episode_lengths
            started = recorder.episode_start_time
        elif self.has_reported and not is_cut:
            return self.environment.reset(), 0.0, 0
        total, length = as_number(total), int(as_number(length))
        self.total, self.length = 0.0, 0
        first = self.environment.reset()
        goes_on = started is not None and started == recorder.episode_start_time
        return first, total, 0 if goes_on else max(length, 1)


class SingleEnvironments:
    """Results are copied at once, so the environments may reuse their buffers."""

    def __init__(self, environments: Sequence[Env[Any, Any]]) -> None:
        self.trackers = [EpisodeTracker(one) for one in environments]
        self.first = first = environments[0]
        self.observation_space, self.action_space = first.observation_space, first.action_space
        self.has_mask_method = self.trackers[0].action_masks is not None

    def reset(self, seed: int, prepare: Prepare) -> None:
        for i, one in enumerate(self.trackers):
            observation, info = one.start(seed + i)
            shared, layout = prepare(info)
            layout.write(shared.observations, i, observation, info, one.action_masks)

    def step(self, shared: Exchange, actions: Actions, layout: Observations, infos: Infos) -> None:
        chosen, shape, plain = (
            actions.each(shared.actions),
            layout.box_shape,
            shared.observations[0],
        )
        rewards, terminated, truncated = shared.outcomes
        has_any_ended = False
        for i, one in enumerate(self.trackers):
            observation, reward, has_ended, is_cut, info = one.environment.step(chosen[i])
            rewards[i] = reward = float(reward) if isinstance(reward, float) else as_number(reward)
            terminated[i], truncated[i] = has_ended, is_cut
            one.total += reward
            one.length += 1
            if info:
                infos.add(info)
            if has_ended or is_cut:
                method = None if has_ended else one.action_masks
                layout.write(shared.finals, i, observation, info, method, is_final=True)
                if not has_any_ended:
                    has_any_ended, shared.returns[:], shared.lengths[:] = True, 0, 0
                first, shared.returns[i], shared.lengths[i] = one.restart(info, bool(is_cut))
                layout.write(shared.observations, i, first[0], first[1], one.action_masks)
            elif (
                type(observation) is np.ndarray
                and observation.shape == shape
                and not (info and MASK in info)
            ):
                plain[i] = observation
            else:
                layout.write(shared.observations, i, observation, info, one.action_masks)

    def render(self) -> Any:
        return self.first.render()
